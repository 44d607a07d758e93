// Keeps each boosted tree to its best splits, as training/best_first.py defines them.
#include "frontier.cuh"

// One of a tree's splits so far. Its numbers count among all the nodes below the roots.
struct __align__(16) Entry {
  double decrease;  // minus infinity if the entry is empty
  int node;
  int next_frontier;  // where the frontier of its children starts, or -1 if the entry is empty
};

// A node of this frontier whose parent is in the order.
struct __align__(16) Candidate {
  double decrease;
  int index;
  int before;  // the entry that it goes before, or NO_SPLIT
};
constexpr int NO_SPLIT = 1 << 30;

__device__ __forceinline__ double shrunk(double total, double l1) {
  return total - lesser(greater(total, -l1), l1);
}

// Repeats `newton_gains` of training/decreases.py.
__device__ __forceinline__ double decrease_of(const int64* node, const Note& note,
                                              const double* limits) {
  const double l1 = limits[L1], l2 = limits[L2], weight = (double)node[WEIGHT];
  const double left_weight = (double)note.left_weight + l2;
  const double right_weight = (double)(node[WEIGHT] - note.left_weight) + l2;
  const double left = shrunk((double)note.left_total, l1);
  const double right = shrunk((double)(node[TOTAL] - note.left_total), l1);
  const double gap = left * right_weight - right * left_weight;
  const double apart = left + right, together = shrunk((double)node[TOTAL], l1);
  const double squares = gap * gap / (left_weight * right_weight);
  const double gain = greater(squares + (apart - together) * (apart + together), 0.0);
  return (gain - together * together * (l2 / (weight + l2))) / (weight + 2.0 * l2);
}

__device__ __forceinline__ bool comes_before(const Candidate& one, const Candidate& other) {
  if (one.before != other.before) return one.before < other.before;
  return one.decrease != other.decrease ? one.decrease > other.decrease : one.index < other.index;
}

__device__ __forceinline__ void undo_split(int64* node) {
  node[TEST] = LEAF;
  node[THRESHOLD] = node[CHILD] = 0;
}

// One block owns one tree. It merges the frontier's splits, before their rows move, into the order
// `earlier` of `n_splits` entries, and writes that to `later`. Splits that fall out become leaves
// again, and any children that they had lose their rows.
//
// `between` holds the `start` nodes between the roots and the frontier. At the roots, that is -1.
extern "C" __global__ void keep_best_splits(Growth growth, Frontier frontier, int64* roots,
                                            int64* between, int start, int next_start, int n_splits,
                                            const int64* earlier, int64* later) {
  extern __shared__ Candidate candidates[];  // two for each entry
  const int tree = blockIdx.x;
  const bool is_root = start < 0;
  const auto entry_at = [&](int at) {
    const Entry empty{__longlong_as_double(-(1LL << 52)), 0, -1};
    return is_root ? empty : ((const Entry*)earlier)[tree * n_splits + at];
  };
  Entry* merged = (Entry*)later + tree * n_splits;

  for (int own = threadIdx.x; own < 2 * n_splits; own += blockDim.x) {
    const Entry parent = entry_at(own / 2);
    Candidate found{0.0, is_root && own == 0 ? tree : -1, NO_SPLIT};
    if (!is_root && parent.next_frontier == start) {
      const int64* record =  // The first entry is always the root.
          own < 2 ? roots + tree * N_NODE_FIELDS : between + parent.node * N_NODE_FIELDS;
      found.index = (int)record[CHILD] + own % 2;
    }
    if (found.index >= 0 && node_at(frontier, found.index)[TEST] >= 0) {
      found.decrease = decrease_of(node_at(frontier, found.index), note_at(frontier, found.index),
                                   growth.limits + tree * N_LIMITS);
      found.before = own / 2 + !is_root;
      while (found.before < n_splits && entry_at(found.before).decrease >= found.decrease)
        ++found.before;
    }
    candidates[own] = found;
  }
  __syncthreads();  // Every candidate is measured.

  for (int own = threadIdx.x; own < 2 * n_splits; own += blockDim.x) {
    const Candidate candidate = candidates[own];
    if (candidate.before == NO_SPLIT) continue;
    int rank = candidate.before;
    for (int other = 0; other < 2 * n_splits; ++other)
      rank += comes_before(candidates[other], candidate);
    if (rank < n_splits) {
      merged[rank] = {candidate.decrease, start + candidate.index, next_start};
    } else {
      undo_split(node_at(frontier, candidate.index));
      atomic_add(frontier.counters + split_counter(frontier, candidate.index), -1);
    }
  }
  for (int at = threadIdx.x; at < n_splits; at += blockDim.x) {
    const Entry entry = entry_at(at);
    int rank = at;
    for (int other = 0; other < 2 * n_splits; ++other) rank += candidates[other].before <= at;
    if (rank < n_splits) {
      merged[rank] = entry;
    } else if (entry.next_frontier >= 0) {
      int64* node = between + entry.node * N_NODE_FIELDS;
      const int child = entry.next_frontier + (int)node[CHILD];
      int64* left =
          child < start ? between + child * N_NODE_FIELDS : node_at(frontier, child - start);
      int64* right = left + N_NODE_FIELDS;
      left[SIZE] = left[WEIGHT] = right[SIZE] = right[WEIGHT] = 0;
      undo_split(node);
    }
  }
}
