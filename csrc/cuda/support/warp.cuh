// What the threads of a warp do together.
#pragma once

#include "cuda/launch_policy.h"

namespace mylib::cuda {

constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int lane() {
  return threadIdx.x % kWarp;
}

// Calls use(number) for each bit that is set, from the lowest up.
template <class Use>
__device__ void for_each_bit(uint32_t bits, Use use) {
  for (; bits != 0; bits &= bits - 1) {
    use(__ffs(bits) - 1);
  }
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

// From Ampere on, one instruction reduces 32-bit integers.
#if __CUDA_ARCH__ >= 800
__device__ inline int warp_reduce(int value, Sum) {
  return __reduce_add_sync(kAllLanes, value);
}

__device__ inline unsigned warp_reduce(unsigned value, Least) {
  return __reduce_min_sync(kAllLanes, value);
}

__device__ inline unsigned warp_reduce(unsigned value, Greatest) {
  return __reduce_max_sync(kAllLanes, value);
}

__device__ inline unsigned long long warp_reduce(unsigned long long value, Greatest) {
  const unsigned high = __reduce_max_sync(kAllLanes, unsigned(value >> 32));
  return uint64_t{high} << 32 |
      __reduce_max_sync(kAllLanes, value >> 32 == high ? unsigned(value) : 0);
}

__device__ inline uint64_t warp_reduce(uint64_t value, Sum) {
  constexpr int kBits = 22;
  const auto sum_from = [&](int bit) -> uint64_t {
    return uint64_t{__reduce_add_sync(kAllLanes, unsigned(value >> bit) % (1 << kBits))} << bit;
  };
  return sum_from(0) + sum_from(kBits) + sum_from(2 * kBits);
}
#endif

// As integers, which a warp compares faster. No value may be NaN.
template <class Value>
__device__ Value warp_greatest(Value value) {
  return Ordered<Value>::value(warp_reduce(Ordered<Value>::of(value), Greatest{}));
}

// Bit b of lane l becomes bit l of lane b.
__device__ inline uint32_t transpose_bits(uint32_t word) {
  uint32_t low_halves = 0xffff;
#pragma unroll
  for (int half = kWarp / 2; half > 0; half /= 2, low_halves ^= low_halves << half) {
    const uint32_t other = __shfl_xor_sync(kAllLanes, word, half);
    word = lane() & half ? (word & ~low_halves) | (other >> half & low_halves)
                         : (word & low_halves) | (other << half & ~low_halves);
  }
  return word;
}

// Inclusive, in log steps. Sums of floats are then not those of Note [Tiles], and may decrease.
template <class T, class Combine>
__device__ T warp_scan(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = from_lane(value, lane() - distance);
    value = lane() >= distance ? combine(earlier, value) : value;
  }
  return value;
}

} // namespace mylib::cuda
