// These functions repeat those of hashing.py.
#include "basics.cuh"

__device__ __forceinline__ int64 derive(int64 seed, int64 counter) {
  uint64 mixed = (uint64)seed + (uint64)(counter + 1) * GOLDEN;
  mixed = (mixed ^ mixed >> 30) * MIX_1;
  mixed = (mixed ^ mixed >> 27) * MIX_2;
  return (int64)((mixed ^ mixed >> 31) >> 1);
}

__device__ __forceinline__ int below(int64 seed, int n) {
  return (int)(((seed >> 32) * n + ((seed & LOW_WORD) * n >> 32)) >> 31);
}

__device__ __forceinline__ double fraction(int64 seed) { return (double)(seed >> 10) * 0x1p-53; }
