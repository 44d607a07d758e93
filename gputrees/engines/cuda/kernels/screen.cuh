// Tells in float32 that a split cannot equal the best so far, so that few need their gain worked
// out in float64, which most cards are slow at. It never turns away a split that could win or tie.
//
// Let S be the two sides' weights together, each with its l2, and p the left side's share of S. For
// each channel let N be the node's sum, L the left side's, and d = L - N p. Then the gain of
// SQUARES is sum(d^2) / (p (1 - p)). With u = 2^-24 the error of one float32 operation:
//
// - `to_float` is off by 2u of its value, and p by 8u, as it is built from positive terms.
// - d cancels, so its error is not a share of d alone. As |L| <= |d| + |N|, it is 3u |d| + 13u |N|.
//   The float64 gain cancels too, by under 2^-49 |N|. Adding SLACK |N| covers both.
// - 1 - p cancels, by 8u. Taking SLACK off it covers that. Below zero, it passes the split.
// - All that remains are shares of the result: (n_channels + 32) u at most. `margin` is twice that.
// - Sums are at most 2^53, so a term is under 2^110. An overflow of their sum passes the split.
// - Nothing is subnormal, which -ftz would make zero: p is at least 2^-54, and a term is an exact
//   zero or at least SLACK^2. A `bar` that is flushed to zero only passes more.
//
// L1 never raises a gain, and the terms that it adds cancel by under 2^-49 N^2, which SLACK covers.
// So the plain sums screen those gains too. A split that is refused must not raise the bar.
#include "sums.cuh"

// A conversion from 64 bits is as slow as float64. The low part converts exactly, and so does the
// high part wherever the two could cancel.
__device__ __forceinline__ float to_float(int64 sum) {
  return (float)(int)(sum >> 24) * 0x1p24f + (float)((int)sum & 0xFFFFFF);
}
__device__ __forceinline__ float to_float(int sum) { return (float)sum; }

__device__ __forceinline__ float magnitude(float value) { return (float)fabs(value); }

struct Screen {
  static constexpr float SLACK = 0x1p-19f;
  float share_of_unit, share_of_l2, margin;
  float bar = 0;  // a little under the highest gain so far

  __device__ __forceinline__ Screen(Weight weight, double l2, int n_channels) {
    // From here on p is one half, to within 2^-47.
    const float held_l2 = IS_BOOSTING ? lesser((float)l2, 0x1p100f) : 0.0f;
    share_of_unit = 1.0f / (to_float(weight) + 2 * held_l2);
    share_of_l2 = held_l2 * share_of_unit;
    margin = 1.0f - (float)(n_channels + 32) * 0x1p-23f;
  }

  // `channels(take)` calls `take(L, N)` for each channel.
  template <class Channels>
  __device__ __forceinline__ bool passes(Weight left_weight, Channels channels) const {
    float share = to_float(left_weight) * share_of_unit, sum = -0.0f;
    if (IS_BOOSTING) share += share_of_l2;
    channels([&](Total left, Total all) {
      const float most =
          magnitude(to_float(left) - to_float(all) * share) + magnitude(to_float(all)) * SLACK;
      sum += most * most;
    });
    return sum >= bar * (share * (1.0f - SLACK - share));
  }

  // Each member of the lane group brings a gain, or zero.
  __device__ __forceinline__ void raise(LaneGroup lane_group, double gain) {
    const float under = lesser((float)gain, 0x1p127f) * margin;
    bar = lane_group.reduce(greater(bar, under), Greatest{});
  }
};
