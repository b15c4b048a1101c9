// A block finds the largest of some values that has enough mass at or above it, without sorting.
#pragma once

#include "cuda/support/threads.cuh"

namespace mylib::cuda {

template <class Value>
struct Interval {
  Value low;
  Value high;

  static __device__ Interval empty() {
    return {kInfinity<Value>, -kInfinity<Value>};
  }

  __device__ bool holds(Value value) const {
    return value >= low && value <= high;
  }

  __device__ Interval joined(Interval other) const {
    return {lesser(low, other.low), greater(high, other.high)};
  }

  __device__ Interval joined_across_block() const {
    return block_reduce(
        *this, empty(), [](Interval one, Interval other) { return one.joined(other); });
  }
};

// A 64-bit sum in shared memory, where only 32-bit atomic additions are native.
struct SharedSum {
  unsigned low;
  unsigned high;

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

struct Crossing {
  // The number of bins, if the mass never gets there.
  int bin;
  // What that bin must add to the mass before it.
  uint64_t needed;
};

// The first bin at which the running mass reaches `needed`. A thread takes kEach neighbouring bins.
template <int kEach, class MassOfBin>
__device__ Crossing find_crossing(uint64_t needed, MassOfBin mass_of_bin) {
  __shared__ Crossing crossing;
  uint64_t masses[kEach];
  uint64_t sum = 0;
#pragma unroll
  for (int next = 0; next < kEach; ++next) {
    masses[next] = mass_of_bin(threadIdx.x * kEach + next);
    sum += masses[next];
  }
  const Prefix<uint64_t> prefix = block_prefix(sum);
  if (prefix.total < needed) {
    return {int(blockDim.x) * kEach, needed - prefix.total};
  }
  uint64_t before = prefix.before;
#pragma unroll
  for (int next = 0; next < kEach; ++next) {
    if (before < needed && before + masses[next] >= needed) {
      crossing = {int(threadIdx.x) * kEach + next, needed - before};
    }
    before += masses[next];
  }
  __syncthreads();
  return crossing;
}

template <class Value, class Use>
__device__ void for_each_within(const Row& values, Interval<Value> interval, Use use) {
  values.visit<Value>([&](auto* stored) {
#pragma unroll 4
    for (int64_t index = threadIdx.x; index < values.length; index += blockDim.x) {
      const Value value = stored[index * values.stride];
      if (interval.holds(value)) {
        use(value);
      }
    }
  });
}

// Among the values in `interval`; `otherwise` if they have too little mass. Each round shrinks the
// interval to its members, cuts it into bins, and keeps the bin where the mass gets to `needed`.
template <class Value, class MassOf>
__device__ Value select(
    const Row& values, Interval<Value> interval, uint64_t needed, Value otherwise, MassOf mass_of) {
  using Bits = typename Ordered<Value>::Bits;
  constexpr int kBinsPerThread = 2;
  __shared__ SharedSum bins[kThresholdThreads * kBinsPerThread];
  const int bin_count = blockDim.x * kBinsPerThread;
  for (bool is_first = true;; is_first = false) {
    Interval<Value> members = Interval<Value>::empty();
    for_each_within(
        values, interval, [&](Value value) { members = members.joined({value, value}); });
    for (int bin = threadIdx.x; bin < bin_count; bin += blockDim.x) {
      bins[bin] = {0, 0};
    }
    members = members.joined_across_block();
    if (members.low > members.high) {
      return otherwise;
    }
    if (members.low == members.high && !is_first) {
      return members.low;
    }
    const Bits high = Ordered<Value>::of(members.high);
    const Bits range = high - Ordered<Value>::of(members.low);
    const int shift = greater(0, bit_width(range) - bit_width(bin_count - 1));
    for_each_within(values, members, [&](Value value) {
      bins[(high - Ordered<Value>::of(value)) >> shift].add(mass_of(value));
    });
    __syncthreads();
    const Crossing crossing =
        find_crossing<kBinsPerThread>(needed, [&](int bin) { return bins[bin].total(); });
    if (crossing.bin == bin_count) {
      return otherwise;
    }
    needed = crossing.needed;
    const Bits nearest = Bits(crossing.bin) << shift;
    const Bits farthest = lesser<Bits>(range, nearest + ((Bits{1} << shift) - 1));
    interval = {Ordered<Value>::value(high - farthest), Ordered<Value>::value(high - nearest)};
    if (shift == 0) {
      return interval.high;
    }
  }
}

} // namespace mylib::cuda
