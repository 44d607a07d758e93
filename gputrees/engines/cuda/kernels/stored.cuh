// Histograms in global memory, which many blocks fill: those of huge nodes, and those that boosting
// keeps for subtraction. The first hold a node's first group of features, the second every feature.
//
// A slot is (feature, sum, index) int64, and ends in the features' ranges. Of `n_buckets` the last
// holds missing values. Each lane of a warp scans a run of buckets, so the indices go across the
// runs: with runs of 8, they hold buckets 0, 8, ... 248, then 1, 9, ... 249, and so on.
#include "buckets.cuh"

struct Stored {
  int64* words;
  int n_sums, run;

  __device__ __forceinline__ Stored(const Targets& targets, const Growth& growth, int slot)
      : words(growth.histograms + slot * growth.slot_words),
        n_sums(FIRST_CHANNEL + channels_of(targets)),
        run((unsigned)(growth.n_buckets + WARP - 1) / WARP) {}

  __device__ __forceinline__ int n_indices() const { return run * WARP; }
  __device__ __forceinline__ int bucket_at(unsigned index) const {
    return index % WARP * run + index / WARP;
  }
  __device__ __forceinline__ int index_of(unsigned bucket) const {
    return bucket % run * WARP + bucket / run;
  }

  // Points to the weight at an index of a feature. Each further sum follows after `n_indices`.
  __device__ __forceinline__ int64* at(int feature, int index) const {
    return words + ((int64)feature * n_sums * n_indices() + index);
  }
};

__device__ __forceinline__ Range* stored_ranges(const Growth& growth, int slot) {
  return (Range*)(growth.histograms + (slot + 1) * growth.slot_words - growth.n_stored);
}
