// These functions repeat those of keys.py. Float32 is handled by integer operations alone, as CuPy
// flushes its subnormals.
#include "arithmetic.cuh"

__device__ __forceinline__ int64 key_of_bits(int64 bits) {
  const int64 magnitude = bits & MISSING_KEY;
  if (magnitude > 0x7FF0000000000000LL) return MISSING_KEY;
  return bits < 0 ? -magnitude : magnitude;
}

__device__ __forceinline__ int64 key_of(double value) {
  return key_of_bits(__double_as_longlong(value));
}

__device__ __forceinline__ double float_of(int64 key) {
  return __longlong_as_double(key < 0 ? -key | LOWEST_KEY : key);
}

__device__ __forceinline__ int float32_code(int bits) {
  const int magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return MISSING_CODE;
  return bits < 0 ? -magnitude : magnitude;
}

__device__ __forceinline__ int64 key_of_code(int code) {
  if (code == MISSING_CODE) return MISSING_KEY;
  const int magnitude = code < 0 ? -code : code;
  const int64 key = magnitude >> 23 ? ((int64)magnitude << 29) + ((1023LL - 127) << 52)
                                    : __double_as_longlong((double)magnitude * 0x1p-149);
  return code < 0 ? -key : key;
}

__device__ __forceinline__ int64 midpoint(int64 low, int64 high, bool is_integer) {
  // Halve first: the sum of two large values overflows.
  const int64 middle = is_integer ? (low >> 1) + (high >> 1) + (low & high & 1)
                                  : key_of(float_of(low) * 0.5 + float_of(high) * 0.5);
  return low <= middle && middle < high ? middle : low;
}
