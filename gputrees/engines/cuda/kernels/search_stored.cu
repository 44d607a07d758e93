// Boosting's search, where every node has all its features stored. No block's work grows with the
// number of columns, as one warp takes one feature.
#include "picks.cuh"
#include "stored.cuh"

// Walks one lane along its run of the buckets of a feature.
struct Run {
  int64* weight;
  int n_indices;

  __device__ __forceinline__ Run(const Stored& stored, int feature, int index)
      : weight(stored.at(feature, index)), n_indices(stored.n_indices()) {}

  __device__ __forceinline__ void advance() { weight += WARP; }

  __device__ __forceinline__ Sums get() const {
    return {*weight, weight[FIRST_CHANNEL * n_indices], COUNTS_ROWS ? (int)weight[n_indices] : 0};
  }
  __device__ __forceinline__ void set(const Sums& sums) const {
    *weight = sums.weight;
    weight[FIRST_CHANNEL * n_indices] = sums.total;
    if (COUNTS_ROWS) weight[n_indices] = sums.n_rows;
  }
};

// One warp owns one feature of one node, and one lane a run of its buckets. The larger of two
// siblings holds their parent's sums, and takes the other's away first.
extern "C" __global__ void __launch_bounds__(MOST_SEARCH_THREADS)
    search_stored(Targets targets, Growth growth, Frontier frontier, int blocks_per_node,
                  int64* offers) {
  const int entry = blockIdx.x / blocks_per_node;
  const int position = (blockIdx.x - entry * blocks_per_node) * warps_in_block() + warp_number();
  if (entry >= length_of(frontier, LARGE_NODES) || position >= growth.order_length) return;
  const int index = list_of(frontier, LARGE_NODES)[entry];
  const int64* node = node_at(frontier, index);
  // A node too small to split is listed only for its sibling's sake.
  if (node[SIZE] < growth.least_rows) return;
  const Note& note = note_at(frontier, index);
  const int feature = FeatureOrder(growth, node[SEED]).at(position);
  const Stored stored(targets, growth, note.slot);
  const int other_slot = note.subtracts ? note_at(frontier, index ^ 1).slot : note.slot;
  Run own(stored, feature, lane_number());
  Run sibling(Stored(targets, growth, other_slot), feature, lane_number());
  Sums in_run{};
#pragma unroll
  for (int turn = 0; turn < (MISSING_BIN + 1) / WARP; ++turn, own.advance(), sibling.advance()) {
    if (turn == stored.run) break;
    Sums sums = own.get();
    if (note.subtracts) own.set(sums = sums - sibling.get());
    in_run = in_run + sums;
  }
  __syncwarp();  // The lane that has the missing values has written them.
  const int n_bins = growth.n_buckets - 1;
  const Sums missing = Run(stored, feature, stored.index_of(n_bins)).get();

  Judge judge(targets, growth, node, LaneGroup{WARP});
  Sums below = in_run.running();
  if (COUNTS_ROWS) judge.all.n_rows = below.of_last_lane().n_rows;
  below = below - in_run;
  own = Run(stored, feature, lane_number());
  int bin = pinned(lane_number() * stored.run);
#pragma unroll 1
  for (int turn = stored.run; turn; --turn, ++bin, own.advance()) {
    const Sums sums = own.get();
    below = below + sums;
    judge.consider(sums.weight && bin < n_bins, position, bin, below, missing);
  }
  make_offer(offer_at(offers, (int64)entry * growth.order_length + position), growth, judge);
}

// One warp owns one node.
extern "C" __global__ void pick_stored(Table table, Targets targets, Growth growth,
                                       Frontier frontier, int64* offers) {
  const int entry = blockIdx.x;
  if (entry >= length_of(frontier, LARGE_NODES)) return;
  const int index = list_of(frontier, LARGE_NODES)[entry];
  const int64* node = node_at(frontier, index);
  if (node[SIZE] < growth.least_rows) return;
  Judge judge(targets, growth, node, LaneGroup{WARP});
  if (!pick_offer(judge, offers, (int64)entry * growth.order_length, growth.order_length)) return;

  const Stored stored(targets, growth, note_at(frontier, index).slot);
  const int feature = FeatureOrder(growth, node[SEED]).at(judge.best.rank.position());
  int next_bin = MISSING_CODE;
  for (int at = lane_number(); at < stored.n_indices(); at += WARP) {
    const int bin = stored.bucket_at(at);
    if (*stored.at(feature, at) && bin > judge.best.rank.cut() && bin < growth.n_buckets - 1)
      next_bin = lesser(next_bin, bin);
  }
  next_bin = warp_reduce(next_bin, Least{});
  if (lane_number() == 0) judge.record_cut(table, growth, frontier, index, next_bin, true);
}
