// These functions repeat those of arithmetic.py, operation for operation.
#include "basics.cuh"

template <class... Terms>
__device__ __forceinline__ double polynomial(double x, double total, Terms... terms) {
  ((total = total * x + terms), ...);
  return total;
}

__device__ __forceinline__ double power_of_two(int64 exponent) {
  return __longlong_as_double((exponent + 1023) << 52);
}

__device__ __forceinline__ int64 exponent_above(double magnitude) {
  return greater((__double_as_longlong(magnitude) >> 52) - 1022, -900LL);
}

__device__ __forceinline__ double quantum(double largest, int64 n_terms) {
  return power_of_two(exponent_above(largest) + (64 - __clzll(n_terms) - SUM_BITS));
}

__device__ __forceinline__ double portable_exp(double x) {
  x = lesser(greater(x, -EXP_LIMIT), EXP_LIMIT);
  const double doublings = rint(x * LOG2_E);
  const double rest = (x - doublings * LN2_HIGH) - doublings * LN2_LOW;
  return polynomial(rest, EXP_TERMS) * power_of_two((int64)doublings);
}

__device__ __forceinline__ double portable_log(double x) {
  const int64 bits = __double_as_longlong(x);
  const int64 doublings = (bits - SQRT_HALF_BITS) >> 52;
  const double near_one = __longlong_as_double(bits - doublings * (1LL << 52));
  const double ratio = (near_one - 1.0) / (near_one + 1.0);
  return (double)doublings * LN2 + ratio * polynomial(ratio * ratio, LOG_TERMS);
}
