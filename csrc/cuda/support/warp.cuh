// What the threads of a warp do together.
#pragma once

#include "cuda/launch_policy.h"

namespace mylib::cuda {

constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int lane() {
  return threadIdx.x % kWarp;
}

// values[slot], without the indexing that would move the array to memory.
template <class T, int kCount>
__device__ T in_register(const T (&values)[kCount], int slot) {
  T value = values[0];
#pragma unroll
  for (int other = 1; other < kCount; ++other) {
    value = other == slot ? values[other] : value;
  }
  return value;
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

} // namespace mylib::cuda
