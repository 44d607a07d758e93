// What CuPy's own kernels need beyond the emulator's header.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include <type_traits>

#include "cuda.h"

#define __host__
#define __constant__ static const

template <class A, class B>
using CommonNumber =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>;

// As on a card, a NaN loses to a number.
template <class A, class B, class T = CommonNumber<A, B>>
T max(A a, B b) {
  return T(a) < T(b) || a != a ? b : a;
}
template <class A, class B, class T = CommonNumber<A, B>>
T min(A a, B b) {
  return T(b) < T(a) || a != a ? b : a;
}

template <class T>
T atomicCAS(T* at, T expected, T value) {
  const T old = *at;
  if (old == expected) *at = value;
  return old;
}
ATOMIC(atomicAdd, float, old + value)

// Complex numbers only have to parse: CuPy's kernels name them in overloads.
template <class T>
struct complex {
  complex(T real = 0, T imaginary = 0);
  T real() const;
  T imag() const;
};

// A sign, five bits of exponent and ten of fraction. CuPy's `isnan` casts small integers to it.
class float16 {
  unsigned short bits;

 public:
  float16(float value = 0) {
    const int exponent = max(ilogbf(value), -14);
    const float rounded = (exponent + 14.0f) * 1024 + rintf(ldexpf(fabsf(value), 10 - exponent));
    bits = (signbit(value) ? 0x8000 : 0) | (isnan(value) ? 0x7e00 : int(min(rounded, 0x7c00)));
  }
  operator float() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = ldexpf(exponent ? fraction + 1024 : fraction, max(exponent, 1) - 25);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }
};

#include <cupy/atomics.cuh>
#include <cupy/carray.cuh>
#include <cupy/math_constants.h>

// The two pieces of CUB that CuPy's reductions use.
namespace cub {

enum { BLOCK_LOAD_DIRECT };

template <class T, int N_THREADS, int N_ITEMS, int ALGORITHM>
struct BlockLoad {
  struct TempStorage {};
  explicit BlockLoad(TempStorage&) {}

  template <class Input>
  void Load(const Input* input, T (&items)[N_ITEMS], int n_valid, T filler) {
    for (int item = 0, at = threadIdx.x * N_ITEMS; item < N_ITEMS; ++item, ++at) {
      items[item] = at < n_valid ? T(input[at]) : filler;
    }
  }
};

template <class T, int N_THREADS>
struct BlockReduce {
  struct TempStorage {
    alignas(T) char bytes[sizeof(T) * N_THREADS];
  };
  T* partials;
  explicit BlockReduce(TempStorage& storage) : partials(reinterpret_cast<T*>(storage.bytes)) {}

  // Only thread 0 gets the block's result.
  template <int N_ITEMS, class Operation>
  T Reduce(T (&items)[N_ITEMS], Operation combine) {
    T total = items[0];
    for (int item = 1; item < N_ITEMS; ++item) total = combine(total, items[item]);
    partials[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int thread = 1; thread < N_THREADS; ++thread) total = combine(total, partials[thread]);
    }
    return total;
  }
};

}  // namespace cub
