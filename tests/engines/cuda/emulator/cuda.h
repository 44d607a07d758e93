// The part of CUDA that the kernels use, for g++. Only overloads that CUDA has are declared.
#pragma once

#include <utility>

#define __global__
#define __device__
// Hidden, or the loader gives all libraries one copy of a shared variable, whatever its size.
#define __forceinline__ __attribute__((visibility("hidden"))) inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __shared__ static

struct Dimensions {
  unsigned x;
};
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Word = unsigned long long;
enum class Meeting { SHUFFLE, BALLOT, MATCH };

extern char* dynamic_shared;

// Waits for the whole block, and tells whether any thread voted.
bool wait_for_block(int line, bool vote);
// Waits for the lanes of `mask`, and returns this lane's share of what they brought.
Word meet(Meeting kind, unsigned mask, Word value, int source_lane);
// Lets another thread run first, now and then.
void maybe_yield();
// Fills a shared variable with rubbish, the first time that each block declares it.
void poison_once(void* start, unsigned long bytes, long* last_block);

template <class To, class From>
To reinterpret(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  return reinterpret<T>(meet(Meeting::SHUFFLE, mask, reinterpret<Word>(value), source_lane));
}

inline int lane() { return threadIdx.x % 32; }

template <class... Parameters, unsigned long... Indices>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Indices...>) {
  kernel(*static_cast<Parameters*>(arguments[Indices])...);
}
template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

// The bytes of each parameter, and then a zero.
template <class... Parameters>
const int* parameter_sizes(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}

}  // namespace emulator

#define __syncthreads() emulator::wait_for_block(__LINE__, false)
#define __syncthreads_or(vote) emulator::wait_for_block(__LINE__, vote)

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return emulator::meet(emulator::Meeting::BALLOT, mask, vote, 0);
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, false); }
inline unsigned __match_any_sync(unsigned mask, int value) {
  return emulator::meet(emulator::Meeting::MATCH, mask, value, 0);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emulator::lane(), source = lane ^ flip;
  return emulator::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned word = 0;
  for (int at = 0; at < 4; ++at)
    word |= ((emulator::Word(high) << 32 | low) >> 8 * (picks >> 4 * at & 7) & 255) << 8 * at;
  return word;
}
extern "C" double fabs(double) noexcept;
extern "C" double rint(double) noexcept;
extern "C" double floor(double) noexcept;
extern "C" double ceil(double) noexcept;
inline int __float_as_int(float value) { return emulator::reinterpret<int>(value); }
inline float __int_as_float(int bits) { return emulator::reinterpret<float>(bits); }
inline long long __double_as_longlong(double value) {
  return emulator::reinterpret<long long>(value);
}
inline double __hiloint2double(int high, int low) {
  return emulator::reinterpret<double>(emulator::Word(high) << 32 | unsigned(low));
}
inline double __longlong_as_double(long long bits) { return emulator::reinterpret<double>(bits); }

#define ATOMIC(name, T, result)                                                    \
  __attribute__((no_sanitize("thread"), noinline)) inline T name(T* at, T value) { \
    emulator::maybe_yield();                                                       \
    const T old = *at;                                                             \
    *at = result;                                                                  \
    return old;                                                                    \
  }
#define EXTREMES(T)                               \
  ATOMIC(atomicMin, T, value < old ? value : old) \
  ATOMIC(atomicMax, T, value > old ? value : old)

ATOMIC(atomicAdd, int, old + value)
ATOMIC(atomicAdd, unsigned, old + value)
ATOMIC(atomicAdd, unsigned long long, old + value)
ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicOr, int, old | value)
ATOMIC(atomicOr, unsigned, old | value)
EXTREMES(int)
EXTREMES(unsigned)
EXTREMES(long long)
EXTREMES(unsigned long long)
