// The logits that a block lists in shared memory while it looks for a row's threshold.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// Both ends are Ordered integers, in which neighbours are one apart and the two zeros are one.
template <class Value>
struct Interval {
  using Bits = typename Ordered<Value>::Bits;

  Bits low;
  Bits high;

  static __device__ Interval between(Value low, Value high) {
    return {Ordered<Value>::of(low), Ordered<Value>::of(high)};
  }

  static __device__ Interval empty() {
    return {~Bits{0}, 0};
  }

  __device__ bool is_empty() const {
    return low > high;
  }

  __device__ bool holds(Bits bits) const {
    return bits >= low && bits <= high;
  }

  __device__ Interval joined(Interval other) const {
    return {lesser(low, other.low), greater(high, other.high)};
  }

  __device__ Interval within(Interval other) const {
    return {greater(low, other.low), lesser(high, other.high)};
  }

  // Joins the intervals of a whole warp to this one, which is in shared memory.
  __device__ void join_from_warp(Interval own) {
    own = {warp_reduce(own.low, Least{}), warp_reduce(own.high, Greatest{})};
    if (lane() == 0) {
      atomicMin(&low, own.low);
      atomicMax(&high, own.high);
    }
  }
};

// A 64-bit sum in shared memory, where only 32-bit atomic additions are native.
struct alignas(8) SharedSum {
  unsigned low;
  unsigned high;

  static __device__ SharedSum of(uint64_t total) {
    return {unsigned(total), unsigned(total >> 32)};
  }

  __device__ void add(uint64_t mass) {
    const unsigned mass_low = mass;
    const unsigned mass_high = (mass >> 32) + (atomicAdd(&low, mass_low) + mass_low < mass_low);
    if (mass_high != 0) {
      atomicAdd(&high, mass_high);
    }
  }

  __device__ uint64_t total() const {
    return uint64_t{high} << 32 | low;
  }
};

constexpr int kBinsPerThread = 2;

// A block's dynamic shared memory: a list of logits with their indices, and bins.
template <class Value>
struct Candidates {
  // What fits the 48 KB that a block gets without asking.
  static constexpr int kMostRoom = (16 << 10) / sizeof(Value);

  static MYLIB_INLINE int room_for(int threads) {
    return lesser(kMostRoom, threads * kCandidatesPerThread);
  }

  static size_t bytes(int threads) {
    return threads * kBinsPerThread * sizeof(SharedSum) +
        room_for(threads) * (sizeof(Value) + sizeof(uint32_t) + sizeof(uint8_t));
  }

  static __device__ int room() {
    return room_for(blockDim.x);
  }

  static __device__ int bin_count() {
    return blockDim.x * kBinsPerThread;
  }

  // A step without bins of measure keeps a list or counts of its own in their place.
  template <class T = SharedSum>
  static __device__ T* bins() {
    return reinterpret_cast<T*>(dynamic_shared());
  }

  static __device__ void clear_bins() {
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      bins()[turn * blockDim.x + threadIdx.x] = {0, 0};
    }
  }

  static __device__ Value* logits() {
    return reinterpret_cast<Value*>(bins() + bin_count());
  }

  static __device__ int64_t index(int place) {
    return int64_t{high_bytes()[place]} << 32 | low_words()[place];
  }

  static __device__ void set(int place, Value logit, int64_t index) {
    logits()[place] = logit;
    set_index(place, index);
  }

  static __device__ void set_index(int place, int64_t index) {
    low_words()[place] = index;
    high_bytes()[place] = index >> 32;
  }

  // For indices under 2^32.
  static __device__ void move(int from, int to) {
    logits()[to] = logits()[from];
    low_words()[to] = low_words()[from];
  }

  // The first of a place for each of the bits. If they do not fit, it clears the bits, and `count`
  // passes the room.
  static __device__ int reserve(int& count, uint32_t& bits) {
    const int first = bits != 0 ? atomicAdd(&count, __popc(bits)) : 0;
    bits = first + __popc(bits) <= room() ? bits : 0;
    return first;
  }

 private:
  static_assert(kMaxCategories <= int64_t{1} << 40);

  static __device__ uint32_t* low_words() {
    return reinterpret_cast<uint32_t*>(logits() + room());
  }

  static __device__ uint8_t* high_bytes() {
    return reinterpret_cast<uint8_t*>(low_words() + room());
  }
};

constexpr int kPlacesAtOnce = 4;

// Calls use(place, prepare(place)) for this thread's places below `count`. It prepares several side
// by side, since each would wait long for its own loads and arithmetic.
template <int kAtOnce = kPlacesAtOnce, class Prepare, class Use>
__device__ void for_own_places(int count, Prepare prepare, Use use) {
  const int threads = blockDim.x;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kAtOnce * threads) {
    decltype(prepare(0)) prepared[kAtOnce];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      prepared[turn] = prepare(lesser(first + turn * threads, count - 1));
    }
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      if (const int place = first + turn * threads; place < count) {
        use(place, prepared[turn]);
      }
    }
  }
}

// Calls use(prepare(logit)) for each listed logit in the interval, a thread each.
template <class Value, class Prepare, class Use>
__device__ void for_each_listed(int count, Interval<Value> interval, Prepare prepare, Use use) {
  for_own_places(
      count,
      [&](int place) {
        const Value logit = Candidates<Value>::logits()[place];
        return std::pair(interval.holds(Ordered<Value>::of(logit)), prepare(logit));
      },
      [&](int, const auto& own) {
        if (own.first) {
          use(own.second);
        }
      });
}

} // namespace mylib::cuda
