// Launching, and what the threads of a warp or a block do together.
#pragma once

#include "cuda/launch_policy.h"
#include "cuda/support/runtime.h"

namespace mylib::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// The type that CUDA's 64-bit atomics take.
using Atomic64 = unsigned long long;

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

inline Grid warp_each(int64_t items, int threads) {
  return {divide_up(items, threads / kWarp), threads};
}

inline Grid thread_each_draw(int64_t draws) {
  return {lesser(divide_up(draws, kThreads), kMaxDrawBlocks), kThreads};
}

// The least power of two of threads, from a warp up to `most`, that covers the items.
inline int threads_for(int64_t items, int most) {
  return lesser<int64_t>(most, greater<int64_t>(kWarp, int64_t{1} << bit_width(items - 1)));
}

// Every kernel loops over its items, so a grid may be smaller than asked for.
template <class Task>
void launch(void (*kernel)(Task), Grid grid, const Task& task) {
  const unsigned blocks = lesser(grid.blocks, max_blocks);
#ifdef __CUDACC__
  kernel<<<blocks, grid.threads, grid.shared_bytes, current_stream()>>>(task);
#else
  emulator::run([&] { kernel(task); }, blocks, grid.threads, grid.shared_bytes);
#endif
  check_launch();
}

__device__ inline char* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char memory[];
  return memory;
#else
  return emulator::dynamic_shared();
#endif
}

__device__ inline int lane() {
  return threadIdx.x % kWarp;
}

__device__ inline int warp_in_block() {
  return threadIdx.x / kWarp;
}

__device__ inline int warps_in_block() {
  return blockDim.x / kWarp;
}

__device__ inline int64_t warp_in_grid() {
  return int64_t{blockIdx.x} * warps_in_block() + warp_in_block();
}

__device__ inline int64_t warps_in_grid() {
  return int64_t{gridDim.x} * warps_in_block();
}

// Applies a 32-bit shuffle to each word of a value.
template <class T, class Shuffle>
__device__ T shuffle_words(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % 4 == 0);
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (uint32_t& word : words) {
    word = shuffle(word);
  }
  memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

template <class T>
__device__ T from_lane(T value, int source) {
  return shuffle_words(value, [&](uint32_t word) { return __shfl_sync(kAllLanes, word, source); });
}

struct Sum {
  template <class T>
  __device__ T operator()(T first, T second) const {
    return first + second;
  }
};

struct Least {
  template <class T>
  __device__ T operator()(T first, T second) const {
    return lesser(first, second);
  }
};

struct Greatest {
  template <class T>
  __device__ T operator()(T first, T second) const {
    return greater(first, second);
  }
};

// Folds by halves, and gives every lane the result.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int half = kWarp / 2; half > 0; half /= 2) {
    const auto flip = [&](uint32_t word) { return __shfl_xor_sync(kAllLanes, word, half); };
    value = combine(value, shuffle_words(value, flip));
  }
  return value;
}

// Inclusive, in log steps: for integers only.
template <class T, class Combine>
__device__ T warp_scan(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = from_lane(value, lane() - distance);
    value = lane() >= distance ? combine(earlier, value) : value;
  }
  return value;
}

// Gives every thread the result. Like block_prefix, it is also a barrier.
template <class T, class Combine>
__device__ T block_reduce(T value, T identity, Combine combine) {
  __shared__ T of_warps[kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (blockDim.x == kWarp) {
    return value;
  }
  if (lane() == 0) {
    of_warps[warp_in_block()] = value;
  }
  __syncthreads();
  return warp_reduce(lane() < warps_in_block() ? of_warps[lane()] : identity, combine);
}

template <class T>
struct Prefix {
  T before;
  T total;
};

template <class T>
__device__ Prefix<T> block_prefix(T value) {
  __shared__ T of_warps[kWarp];
  const T through = warp_scan(value, Sum{});
  __syncthreads();
  if (blockDim.x == kWarp) {
    return {through - value, from_lane(through, kWarp - 1)};
  }
  if (lane() == kWarp - 1) {
    of_warps[warp_in_block()] = through;
  }
  __syncthreads();
  const T of_warp = lane() < warps_in_block() ? of_warps[lane()] : 0;
  const T through_warp = warp_scan(of_warp, Sum{});
  const T before_warp = from_lane(through_warp - of_warp, warp_in_block());
  return {before_warp + through - value, from_lane(through_warp, kWarp - 1)};
}

// Calls draw(row, column, stream) for each draw, a thread each. Where that returns false, the whole
// warp then calls fail(row).
template <class Job, class Draw, class Fail>
__device__ void for_each_draw(const Job& job, int64_t rows, Draw draw, Fail fail) {
  const int64_t total = rows * job.draws.count;
  int64_t row = -1;
  Stream stream = {};
  for (int64_t first = warp_in_grid() * kWarp; first < total; first += warps_in_grid() * kWarp) {
    const int64_t slot = first + lane();
    bool has_failed = false;
    if (slot < total) {
      if (slot >= (row + 1) * job.draws.count) {
        row = slot / job.draws.count;
        stream = job.seeding.stream(row);
      }
      has_failed = !draw(row, slot - row * job.draws.count, stream);
    }
    for (unsigned lanes = __ballot_sync(kAllLanes, has_failed); lanes != 0; lanes &= lanes - 1) {
      fail(from_lane(row, __ffs(lanes) - 1));
    }
  }
}

} // namespace mylib::cuda
