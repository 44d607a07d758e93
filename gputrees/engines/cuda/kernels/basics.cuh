// Integer types, and sums over a warp or a block. NVRTC has no standard headers.

typedef unsigned char uint8;
typedef unsigned short uint16;
typedef long long int64;
typedef unsigned long long uint64;

constexpr unsigned ALL_LANES = 0xFFFFFFFFu;
constexpr int MAX_WARPS = 32;

template <class T>
__device__ __forceinline__ T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
__device__ __forceinline__ T greater(T a, T b) {
  return a < b ? b : a;
}

__device__ __forceinline__ int lane_number() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp_number() { return threadIdx.x / WARP; }
__device__ __forceinline__ int warps_in_block() { return blockDim.x / WARP; }
__device__ __forceinline__ int64 thread_in_grid() {
  return (int64)blockIdx.x * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64 threads_in_grid() { return (int64)gridDim.x * blockDim.x; }
__device__ __forceinline__ unsigned lanes_before() { return (1u << lane_number()) - 1; }

__device__ __forceinline__ int row_of(int64 draw) { return (int)(draw & LOW_WORD); }

__device__ __forceinline__ void atomic_add(int64* total, int64 value) {
  atomicAdd((uint64*)total, (uint64)value);
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Least {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return lesser(a, b);
  }
};
struct Greatest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return greater(a, b);
  }
};

// Every lane gets the result.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  for (int flip = WARP / 2; flip; flip /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, flip));
  return value;
}

// The sum up to and including this lane.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
  for (int distance = 1; distance < WARP; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_number() >= distance) value += earlier;
  }
  return value;
}

// Every thread gets the result.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[MAX_WARPS];
  value = warp_reduce(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (lane_number() == 0) of_warp[warp_number()] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < warps_in_block(); ++warp) value = combine(value, of_warp[warp]);
  return value;
}

// The sum of the last lanes' values over the warps before this one. `total` becomes that over all.
__device__ __forceinline__ int sum_of_earlier_warps(int value, int& total) {
  __shared__ int of_warp[MAX_WARPS];
  __syncthreads();  // An earlier call may still be reading.
  if (lane_number() == WARP - 1) of_warp[warp_number()] = value;
  __syncthreads();
  int before = total = 0;
  for (int warp = 0; warp < warps_in_block(); ++warp) {
    if (warp < warp_number()) before += of_warp[warp];
    total += of_warp[warp];
  }
  return before;
}

// The sum over the threads before this one. `total` becomes the sum over all.
__device__ __forceinline__ int block_sum_before(int value, int& total) {
  const int running = warp_running_sum(value);
  return sum_of_earlier_warps(running, total) + running - value;
}

// Adds to a 64-bit sum that is held as two words: shared memory has only 32-bit atomics.
__device__ __forceinline__ void add_in_halves(unsigned* low, unsigned* high, int64 amount) {
  const unsigned low_part = (unsigned)amount;
  const bool carries = atomicAdd(low, low_part) > ~low_part;
  const unsigned high_part = (unsigned)(amount >> 32) + carries;
  if (high_part) atomicAdd(high, high_part);
}

__device__ __forceinline__ int64 join_halves(unsigned low, unsigned high) {
  return (int64)((uint64)high << 32 | low);
}
