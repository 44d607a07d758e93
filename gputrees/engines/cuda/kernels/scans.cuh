// The histogram of a few features of one node, and the scan of their cuts.
//
// Most of a node's buckets are empty, so a warp first lists the filled ones, and then scans only
// those. A feature of few bins gets several buckets for each, so that the lanes that fill them do
// not queue at one address. They lie side by side, and no cut falls between them.
#include "buckets.cuh"
#include "gains.cuh"

// A strip is the buckets of one feature. Those of its bins come first, and the last of its span is
// for missing values. Of SPARE_BUCKETS after that, one stays empty and one takes the node's sums.
struct Strip {
  int start, span;
  int shift;  // a bin has 2^shift buckets: at most as many as leave the span at 32

  __device__ __forceinline__ static Strip of(int n_bins) {
    return {0, (n_bins | (WARP - 1)) + 1, greater(__clz(n_bins) - 27, 0)};
  }

  __device__ __forceinline__ int size() const { return span + SPARE_BUCKETS; }
  __device__ __forceinline__ int missing() const { return start + span - 1; }
  __device__ __forceinline__ int empty() const { return start + span; }
  __device__ __forceinline__ int whole() const { return start + span + 1; }

  __device__ __forceinline__ Strip of_lane(int lane) const {
    const LaneGroup warp{WARP};
    return {warp.from(lane, start), warp.from(lane, span), warp.from(lane, shift)};
  }
};

// A cut is what a lane finds at one entry of a strip's list.
struct Cut {
  int bucket;  // past the end of the list, the empty one
  int bin, next_bin;

  __device__ __forceinline__ bool exists() const { return bin != next_bin; }
};

// A bucket's words lie side by side, and an odd number of them spreads the buckets over all banks.
// After the last bucket comes a byte for each, for the lists.
struct Histogram {
  unsigned* words;
  int n_buckets, n_channels;

  __device__ __forceinline__ static int words_for(int n_channels) {
    const int n_words = words_in_bucket(n_channels);
    return HOLDS_REST ? n_words : n_words | 1;  // Rows take either word of two.
  }

  __device__ __forceinline__ int n_words() const { return words_for(n_channels) * n_buckets; }
  __device__ __forceinline__ Bucket operator[](unsigned bucket) const {
    return {words + (uint64)bucket * words_for(n_channels), 1};
  }
  __device__ __forceinline__ uint8& entry_of(const Strip& strip, int entry) const {
    return *bytes_after((uint8*)words, pinned<unsigned>(4 * n_words() + strip.start + entry));
  }

  // One warp lists a strip's filled buckets, and returns their number.
  __device__ __forceinline__ int list_filled(const Strip& strip) const {
    unsigned* own = (*this)[strip.start + lane_number()].words;
    int n_filled = 0;
#pragma unroll
    for (int first = 0; first <= MISSING_BIN; first += WARP) {
      const bool is_filled = Bucket{own + first * words_for(n_channels), 1}.sums().weight;
      const unsigned filled = __ballot_sync(ALL_LANES, is_filled);
      if (is_filled)
        entry_of(strip, n_filled + __popc(filled & lanes_before())) = first + lane_number();
      n_filled += __popc(filled);
      if (first + WARP == strip.span) break;
    }
    __syncwarp();  // The list is written.
    // Missing values are not among the cuts.
    return n_filled - ((*this)[strip.missing()].sums().weight != 0);
  }

  __device__ __forceinline__ Cut cut_at(const Strip& strip, int n_filled, int entry) const {
    if (entry >= n_filled) return {strip.empty(), MISSING_CODE, MISSING_CODE};
    const uint8* own = &entry_of(strip, entry);
    return {strip.start + own[0], own[0] >> strip.shift,
            entry + 1 < n_filled ? own[1] >> strip.shift : MISSING_CODE};
  }
};

// Scans histograms. The judge keeps the best cut that one lane has seen, and this its next bin.
struct Scan {
  Judge judge;
  int next_bin = 0;

  // With ONE_CHANNEL, one warp owns one feature. Lane k holds the strip of position `start` + k.
  __device__ __forceinline__ void over_features(const Histogram& histogram, Strip own_strip,
                                                int start, int width) {
    for (int feature = warp_number(); feature < width; feature += warps_in_block()) {
      const Strip strip = own_strip.of_lane(feature);
      const int n_filled = pinned(histogram.list_filled(strip));
      const Sums missing = histogram[strip.missing()].sums();
      Sums before{};
#pragma unroll 1
      for (int first = 0; first < n_filled; first += WARP) {
        const Cut cut = histogram.cut_at(strip, n_filled, first + lane_number());
        const Sums below = before + histogram[cut.bucket].sums().running();
        before = below.of_last_lane();
        if (judge.consider(cut.exists(), start + feature, cut.bin, below, missing))
          next_bin = cut.next_bin;
      }
    }
  }

  // One warp turns one field of a strip's filled buckets into running sums.
  template <class T>
  __device__ __forceinline__ static void accumulate(const Histogram& histogram, const Strip& strip,
                                                    int n_filled, Field<T> field) {
    T before = 0;
#pragma unroll 1
    for (int first = 0; first < n_filled; first += WARP) {
      const int entry = first + lane_number();
      const bool is_filled = entry < n_filled;
      const Bucket bucket =
          histogram[is_filled ? strip.start + histogram.entry_of(strip, entry) : strip.empty()];
      const T below = before + warp_running_sum(bucket.get(field));
      if (is_filled) bucket.set(field, below);
      before = __shfl_sync(ALL_LANES, below, WARP - 1);
    }
    if (lane_number() == 0)
      histogram[strip.whole()].set(field, before + histogram[strip.missing()].get(field));
  }

  // With several channels a histogram may hold a single feature, so the warps take turns at smaller
  // tasks: the list of a feature, then one of its sums, then 32 of its cuts.
  __device__ __forceinline__ void over_channels(const Histogram& histogram, Strip own_strip,
                                                int start, int width) {
    __shared__ int lengths[WARP];
    for (int feature = warp_number(); feature < width; feature += warps_in_block()) {
      const Strip strip = own_strip.of_lane(feature);
      const int n_filled = histogram.list_filled(strip);
      const uint8* list = &histogram.entry_of(strip, 0);
      const bool varies = n_filled && ((list[0] ^ list[n_filled - 1]) >> strip.shift ||
                                       histogram[strip.missing()].get(weight_field()));
      if (lane_number() == 0) lengths[feature] = varies ? n_filled : 0;
    }
    __syncthreads();  // The lists are ready.
    const unsigned varying =
        __ballot_sync(ALL_LANES, lane_number() < width && lengths[lane_number()]);

    int task = warp_number();
    for (unsigned rest = varying; rest; rest &= rest - 1) {
      const int feature = __ffs(rest) - 1, n_filled = lengths[feature];
      const Strip strip = own_strip.of_lane(feature);
      for (; task < histogram.n_channels; task += warps_in_block())
        accumulate(histogram, strip, n_filled, channel_field(task));
      if (task == histogram.n_channels) {
        accumulate(histogram, strip, n_filled, weight_field());
        if (COUNTS_ROWS) accumulate(histogram, strip, n_filled, rows_field());
        task += warps_in_block();
      }
      task -= histogram.n_channels + 1;
    }
    __syncthreads();  // The running sums are ready.

    int first = warp_number() * WARP;
    for (unsigned rest = varying; rest; rest &= rest - 1) {
      const int feature = __ffs(rest) - 1, n_filled = lengths[feature];
      const Strip strip = own_strip.of_lane(feature);
      const Bucket missing = histogram[strip.missing()], whole = histogram[strip.whole()];
      for (; first < n_filled; first += blockDim.x) {
        const Cut cut = histogram.cut_at(strip, n_filled, first + lane_number());
        const Bucket below = histogram[cut.bucket];
        const auto channels = [&](bool with_missing, auto take) {
#pragma unroll 1
          for (int channel = 0; channel < histogram.n_channels; ++channel) {
            const Field<Total> field = channel_field(channel);
            take(below.get(field) + (with_missing ? missing.get(field) : 0), whole.get(field));
          }
        };
        const Sums missing_sums = missing.sums();
        if (judge.consider(cut.exists(), start + feature, cut.bin, below.sums(), missing_sums,
                           missing_sums.weight != 0, channels))
          next_bin = cut.next_bin;
      }
      first -= (n_filled + WARP - 1) & -WARP;
    }
  }
};
