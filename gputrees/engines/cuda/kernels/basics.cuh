// Integer types, and sums over a warp or a block. NVRTC has no standard headers.

typedef unsigned char uint8;
typedef unsigned short uint16;
typedef long long int64;
typedef unsigned long long uint64;

template <bool is_wide>
struct Whole {
  typedef int Type;
};
template <>
struct Whole<true> {
  typedef int64 Type;
};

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

// Returns a 32-bit number unchanged, but hides its origin from the compiler, which would otherwise
// work it out again inside a loop, to save a register, or widen its arithmetic to 64 bits.
template <class T>
__device__ __forceinline__ T pinned(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Returns the item that lies some bytes after `first`.
template <class T>
__device__ __forceinline__ T* bytes_after(T* first, uint64 n_bytes) {
  return (T*)((char*)first + n_bytes);
}

__device__ __forceinline__ int lane_number() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp_number() { return threadIdx.x / WARP; }
__device__ __forceinline__ int warps_in_block() { return blockDim.x / WARP; }
__device__ __forceinline__ int64 thread_in_grid() {
  return (int64)blockIdx.x * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64 threads_in_grid() { return (int64)gridDim.x * blockDim.x; }
__device__ __forceinline__ unsigned lanes_before() { return (1u << lane_number()) - 1; }

// These are the two halves of one of `Batch.draws`.
struct __align__(8) Draw {
  int row, times;
};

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

// A lane group is the 4, 8, 16 or 32 lanes that work on one node. All the lane groups of a warp run
// the same instructions together.
struct LaneGroup {
  int width;

  __device__ __forceinline__ int member() const { return lane_number() & (width - 1); }

  // Returns a bit for each member that votes.
  __device__ __forceinline__ unsigned ballot(bool vote) const {
    return __ballot_sync(ALL_LANES, vote) >> (lane_number() - member()) &
           ALL_LANES >> (WARP - width);
  }

  template <class T>
  __device__ __forceinline__ T from(int member, T value) const {
    return __shfl_sync(ALL_LANES, value, member, width);
  }

  // Calls `meet(flip)` for each round of exchanges by which every member hears from all the others.
  template <class Meet>
  __device__ __forceinline__ void exchange(Meet meet) const {
#pragma unroll
    for (int flip = 1; flip < WARP; flip *= 2) {
      if (flip > 2 && flip >= width) break;
      meet(flip);
    }
  }

  // Every member gets the result.
  template <class T, class Combine>
  __device__ __forceinline__ T reduce(T value, Combine combine) const {
    exchange([&](int flip) { value = combine(value, __shfl_xor_sync(ALL_LANES, value, flip)); });
    return value;
  }
};

template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  return LaneGroup{WARP}.reduce(value, combine);
}

// Returns the sum up to and including this lane.
template <class T>
__device__ __forceinline__ T warp_running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_number() >= distance) value += earlier;
  }
  return value;
}

// Every thread gets the result. Zero must change nothing in `combine`.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[MAX_WARPS];
  value = warp_reduce(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (lane_number() == 0) of_warp[warp_number()] = value;
  __syncthreads();
  return warp_reduce(lane_number() < warps_in_block() ? of_warp[lane_number()] : 0, combine);
}

// Adds up the last lane's value of each warp before this one. `total` becomes that sum over all.
__device__ __forceinline__ int sum_of_earlier_warps(int value, int& total) {
  __shared__ int of_warp[MAX_WARPS];
  __syncthreads();  // An earlier call may still be reading.
  if (lane_number() == WARP - 1) of_warp[warp_number()] = value;
  __syncthreads();
  const int running = warp_running_sum(of_warp[lesser(lane_number(), warps_in_block() - 1)]);
  total = __shfl_sync(ALL_LANES, running, warps_in_block() - 1);
  return __shfl_sync(ALL_LANES, running, warp_number()) - of_warp[warp_number()];
}

// Returns the sum over the threads before this one. `total` becomes the sum over all.
__device__ __forceinline__ int block_sum_before(int value, int& total) {
  const int running = warp_running_sum(value);
  return sum_of_earlier_warps(running, total) + running - value;
}

// Adds to a 64-bit sum that is held as two words: shared memory has only 32-bit atomics.
// `skips_zero` costs a test, and pays where lanes meet in a bank.
__device__ __forceinline__ void add_in_halves(unsigned* low, unsigned* high, int64 amount,
                                              bool skips_zero = true) {
  const unsigned low_part = (unsigned)amount;
  const bool carries = atomicAdd(low, low_part) > ~low_part;
  const unsigned high_part = (unsigned)(amount >> 32) + carries;
  if (high_part || !skips_zero) atomicAdd(high, high_part);
}

__device__ __forceinline__ int64 join_halves(unsigned low, unsigned high) {
  return __double_as_longlong(__hiloint2double(high, low));  // It only names a pair of registers.
}
