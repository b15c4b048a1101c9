// The part of CUDA that the kernels use, on the host. It is included ahead of each .cu file.
//
// A thread is a fiber, and blocks run one at a time. Fibers resume in a shuffled order, so a
// missing barrier shows as a wrong result. It says nothing about speed or the GPU's memory.
#pragma once

#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
// Includes every standard header that spells __noinline__, before that becomes a macro.
#include <memory>
#include <string>

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

struct Index {
  unsigned x;
};

inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Kernel {
  std::string_view name;
  std::function<void()> body;
};

void run(const Kernel& kernel, unsigned blocks, unsigned threads, size_t shared_bytes);
[[noreturn]] void fail(const char* problem);
char* dynamic_shared();
// Each waits for the whole block or warp, and returns the words that its threads brought.
const uint32_t* meet_block(uint32_t word);
const uint32_t* meet_warp(uint32_t word);
// Lets other threads run, as the device may at any time.
void yield();
// Each thread must call it.
void await_earlier_kernels();

template <class T, class Update>
T atomically(T* address, Update update) {
  yield();
  const T old = *address;
  *address = update(old);
  return old;
}

} // namespace emulator

inline void __nanosleep(unsigned) {
  emulator::fail("a block waits for another, which must not need to be running");
}

inline void __syncthreads() {
  emulator::meet_block(0);
}

inline int __syncthreads_count(int vote) {
  const uint32_t* votes = emulator::meet_block(vote != 0);
  int count = 0;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    count += votes[thread];
  }
  return count;
}

inline int __syncthreads_or(int vote) {
  return __syncthreads_count(vote) > 0;
}

inline void __syncwarp() {
  emulator::meet_warp(0);
}

inline uint32_t __shfl_sync(unsigned, uint32_t word, int lane) {
  return emulator::meet_warp(word)[lane & 31];
}

inline uint32_t __shfl_xor_sync(unsigned mask, uint32_t word, int flip) {
  return __shfl_sync(mask, word, threadIdx.x ^ flip);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint32_t* votes = emulator::meet_warp(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) {
    bits |= votes[lane] << lane;
  }
  return bits;
}

inline bool __any_sync(unsigned mask, bool vote) {
  return __ballot_sync(mask, vote) != 0;
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old + value; });
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old < value ? value : old; });
}

template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old > value ? value : old; });
}

inline uint32_t atomicOr(uint32_t* address, uint32_t bits) {
  return emulator::atomically(address, [&](uint32_t old) { return old | bits; });
}

inline uint32_t atomicAnd(uint32_t* address, uint32_t bits) {
  return emulator::atomically(address, [&](uint32_t old) { return old & bits; });
}

template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T) { return value; });
}

template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old == expected ? value : old; });
}

inline int __ffs(unsigned bits) {
  return __builtin_ffs(bits);
}

inline int __popc(unsigned bits) {
  return __builtin_popcount(bits);
}

using std::fmax;
