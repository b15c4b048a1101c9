// What the threads of a block do together.
#pragma once

#include "cuda/support/warp.cuh"

namespace mylib::cuda {

// The type that CUDA's 64-bit atomics take.
using Atomic64 = unsigned long long;

// Note [Early launches]
// From Hopper on, a kernel is launched before the one ahead of it on the stream has quite ended,
// which hides a part of the launch. So every kernel calls this, which waits for the earlier ones,
// before it touches memory. No kernel uses __ldg, which may be moved above the wait.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#elif !defined(__CUDACC__)
  emulator::await_earlier_kernels();
#endif
}

// Lets the next kernel start at once, and run up to its wait. That only pays if it has work there.
__device__ inline void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline char* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char memory[];
  return memory;
#else
  return emulator::dynamic_shared();
#endif
}

__device__ inline int warp_in_block() {
  return threadIdx.x / kWarp;
}

__device__ inline int warps_in_block() {
  return blockDim.x / kWarp;
}

// The block's one object of this type, which no constructor has run on.
template <class T>
__device__ T& shared_object() {
  __shared__ struct alignas(T) {
    char bytes[sizeof(T)];
  } storage;
  return reinterpret_cast<T&>(storage);
}

// For changes to what the block shares. Every thread calls it, and it is a barrier on both sides.
template <class Work>
__device__ void by_first_thread(Work work) {
  __syncthreads();
  if (threadIdx.x == 0) {
    work();
  }
  __syncthreads();
}

template <class T>
__device__ T from_first_thread(T value) {
  __shared__ T shared;
  by_first_thread([&] { shared = value; });
  return shared;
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
  const T before_warp = warp_reduce(lane() < warp_in_block() ? of_warp : 0, Sum{});
  return {before_warp + through - value, warp_reduce(of_warp, Sum{})};
}

} // namespace mylib::cuda
