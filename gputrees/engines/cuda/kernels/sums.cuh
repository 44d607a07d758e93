// The whole numbers that a search adds up. `programs.Variant` tells what the switches mean.
#include "rows.cuh"

typedef Whole<WIDE_WEIGHTS>::Type Weight;
typedef Whole<WIDE_TOTALS>::Type Total;  // a sum of one channel

// These are the sums over some rows. The compiler drops a member that a variant leaves at zero.
struct Sums {
  Weight weight;
  Total total;  // with ONE_CHANNEL
  int n_rows;   // those of positive weight, with COUNTS_ROWS

  template <class Change>
  __device__ __forceinline__ Sums each(Change change) const {
    return {change(weight), ONE_CHANNEL ? change(total) : 0, COUNTS_ROWS ? change(n_rows) : 0};
  }

  // Adds up the sums of the lanes up to and including this one.
  __device__ __forceinline__ Sums running() const {
    return each([](auto sum) { return warp_running_sum(sum); });
  }
  __device__ __forceinline__ Sums of_last_lane() const {
    return each([](auto sum) { return __shfl_sync(ALL_LANES, sum, WARP - 1); });
  }
};

__device__ __forceinline__ Sums operator+(const Sums& a, const Sums& b) {
  return {a.weight + b.weight, a.total + b.total, a.n_rows + b.n_rows};
}
__device__ __forceinline__ Sums operator-(const Sums& a, const Sums& b) {
  return {a.weight - b.weight, a.total - b.total, a.n_rows - b.n_rows};
}

__device__ __forceinline__ int channels_of(const Targets& targets) {
  return ONE_CHANNEL ? 1 : HAS_CLASSES ? targets.n_classes : targets.width - 1;
}

// This is what one draw adds to a bucket.
struct Row {
  Sums sums;
  int label;  // with HAS_CLASSES
};

// Reads the weights and weighted targets of one tree's draws.
struct Amounts {
  const int64* first;
  int width;

  __device__ __forceinline__ Amounts(const Targets& targets, int tree)
      : first(targets.amounts + tree * targets.set_size), width(targets.width) {}

  __device__ __forceinline__ Row of(Draw draw) const {
    if (CARRIES_LABELS) {
      const int times = times_in(draw), label = label_in(draw);
      return {{times, ONE_CHANNEL ? label * times : 0, COUNTS_ROWS}, label};
    }
    struct __align__(16) Pair {
      int64 weight, other;
    };
    const Pair pair = ONE_CHANNEL || HAS_CLASSES ? ((const Pair*)first)[(unsigned)draw.row]
                                                 : Pair{first[(int64)draw.row * width]};
    const unsigned times = IS_BOOSTING ? 1 : draw.times;
    const Weight weight = (Weight)pair.weight * times;
    const Total total = ONE_CHANNEL ? (Total)pair.other * times : 0;
    return {{weight, total, COUNTS_ROWS && weight != 0}, (int)pair.other};
  }

  // Returns one of a draw's several weighted targets.
  __device__ __forceinline__ Total target(Draw draw, int channel) const {
    return (Total)first[(int64)draw.row * width + 1 + channel] * draw.times;
  }

  // Calls `add(channel, amount)` for each of several classes or targets to which a row adds.
  template <class Add>
  __device__ __forceinline__ void spread(Draw draw, const Row& row, Add add) const {
    if (HAS_CLASSES) add(row.label, (Total)row.sums.weight);
    const int n_targets = HAS_CLASSES || ONE_CHANNEL ? 0 : width - 1;
#pragma unroll 1
    for (int channel = 0; channel < n_targets; ++channel) add(channel, target(draw, channel));
  }
};
