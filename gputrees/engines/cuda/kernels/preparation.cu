// What comes before a batch grows: its bins, its bags, and the sums that order its categories.
#include "rows.cuh"

template <class Key>
__device__ __forceinline__ void assign_bins(const Key* keys, const Key* cuts, int64 n_rows,
                                            int n_shares, uint8* bins) {
  __shared__ Key held[MISSING_BIN];
  const int64 column = blockIdx.x / n_shares;
  for (int cut = threadIdx.x; cut < MISSING_BIN; cut += blockDim.x)
    held[cut] = cuts[column * MISSING_BIN + cut];
  __syncthreads();
  for (int64 row = blockIdx.x % n_shares * blockDim.x + threadIdx.x; row < n_rows;
       row += n_shares * blockDim.x) {
    const Key key = keys[column * n_rows + row];
    int bin = 0;
    for (int stride = (MISSING_BIN + 1) / 2; stride; stride /= 2)
      bin += held[bin + stride - 1] < key ? stride : 0;
    bins[column * n_rows + row] = bin;
  }
}

// One block owns a share of the rows of one column.
extern "C" __global__ void bin_codes(const int* codes, const int* cuts, int64 n_rows, int n_shares,
                                     uint8* bins) {
  assign_bins(codes, cuts, n_rows, n_shares, bins);
}

// One block owns a share of the rows of one column.
extern "C" __global__ void bin_keys(const int64* keys, const int64* cuts, int64 n_rows,
                                    int n_shares, uint8* bins) {
  assign_bins(keys, cuts, n_rows, n_shares, bins);
}

// One block owns a share of the draws of one tree.
extern "C" __global__ void count_draws(const int64* seeds, int n_rows, int64 n_draws, int n_shares,
                                       int* counts) {
  const int64 tree = blockIdx.x / n_shares, seed = seeds[tree];
  for (int64 draw = blockIdx.x % n_shares * blockDim.x + threadIdx.x; draw < n_draws;
       draw += n_shares * blockDim.x) {
    atomicAdd(counts + tree * n_rows + below(derive(seed, draw), n_rows), 1);
  }
}

// One block owns a share of the rows of one tree. It sums them in `n_copies` copies in shared
// memory, so that lanes do not queue at a common level; or, with none, straight into `sums`.
extern "C" __global__ void level_sums(Table table, Targets targets, const int64* draws,
                                      const int64* roots, int n_shares, int64 n_levels,
                                      int n_copies, double* sums) {
  extern __shared__ unsigned words[];
  const int tree = blockIdx.x / n_shares,
            n_sums = targets.n_classes ? 1 + targets.n_classes : targets.width;
  const int half_size = n_copies ? (int)n_levels * n_sums * n_copies : 0;
  sums += tree * n_levels * n_sums;
  for (int word = threadIdx.x; word < 2 * half_size; word += blockDim.x) words[word] = 0;
  __syncthreads();

  const auto add = [&](int64 bucket, int64 amount) {
    if (n_copies) {
      unsigned* low = words + bucket * n_copies + lane_number() % n_copies;
      add_in_halves(low, low + half_size, amount);
    } else {
      atomicAdd(sums + bucket, (double)amount);
    }
  };
  const int64* root = roots + (int64)tree * N_NODE_FIELDS;
  const int64 stop = root[START] + root[SIZE];
  for (int64 at = root[START] + blockIdx.x % n_shares * blockDim.x + threadIdx.x; at < stop;
       at += n_shares * blockDim.x) {
    const Draw draw = ((const Draw*)draws)[at];
    for (int feature = 0; feature < table.n_features; ++feature) {
      const int64 start = table.columns[(int64)feature * N_COLUMN_FIELDS + LEVEL_START];
      const int level = start < 0 ? MISSING_CODE
                                  : column_of(table, feature, nullptr).stored_code(table, draw.row);
      if (level == MISSING_CODE) continue;
      const int64 first = (start + level) * n_sums;
      const int64 weight = amount_of(targets, tree, draw, 0);
      add(first, weight);
      if (targets.n_classes) add(first + 1 + class_of(targets, draw), weight);
      for (int index = 1; !targets.n_classes && index < targets.width; ++index)
        add(first + index, amount_of(targets, tree, draw, index));
    }
  }
  __syncthreads();

  for (int bucket = threadIdx.x; n_copies && bucket * n_copies < half_size; bucket += blockDim.x) {
    int64 total = 0;
    for (int word = bucket * n_copies; word < (bucket + 1) * n_copies; ++word)
      total += join_halves(words[word], words[word + half_size]);
    if (total) atomicAdd(sums + bucket, (double)total);
  }
}
