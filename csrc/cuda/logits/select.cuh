// A block finds the largest of some values that has enough mass at or above it, without sorting.
#pragma once

#include "core/filters.h"
#include "cuda/support/block.cuh"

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

  __device__ bool holds(Bits bits) const {
    return bits >= low && bits <= high;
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

constexpr int kBinsPerThread = 4;
constexpr int kMaxBins = kThreads * kBinsPerThread;

__device__ inline int bin_count() {
  return blockDim.x * kBinsPerThread;
}

// The block's bins, emptied. A barrier must come before their first use.
__device__ inline SharedSum* empty_bins() {
  __shared__ SharedSum bins[kMaxBins];
  for (int bin = threadIdx.x; bin < bin_count(); bin += blockDim.x) {
    bins[bin] = {0, 0};
  }
  return bins;
}

// Cuts an interval into equal bins, from its high end down.
template <class Value>
struct Binning {
  using Bits = typename Ordered<Value>::Bits;

  Interval<Value> whole;
  int shift;

  __device__ explicit Binning(Interval<Value> whole)
      : whole(whole),
        shift(greater(0, bit_width(whole.high - whole.low) - bit_width(bin_count() - 1))) {}

  __device__ int of(Bits bits) const {
    return (whole.high - bits) >> shift;
  }

  __device__ Interval<Value> interval(int bin) const {
    const Bits nearest = Bits(bin) << shift;
    const Bits farthest = lesser<Bits>(whole.high - whole.low, nearest + ((Bits{1} << shift) - 1));
    return {whole.high - farthest, whole.high - nearest};
  }
};

struct BinCrossing {
  // -1 if the mass never gets there.
  int bin;
  // What that bin must add to the mass before it, or else what is lacking.
  uint64_t needed;
};

// The first bin at which the running mass reaches needed_of(total).
template <class MassOfBin, class NeededOf>
__device__ BinCrossing find_crossing(MassOfBin mass_of_bin, NeededOf needed_of) {
  __shared__ BinCrossing crossing;
  uint64_t masses[kBinsPerThread];
  uint64_t sum = 0;
#pragma unroll
  for (int next = 0; next < kBinsPerThread; ++next) {
    masses[next] = mass_of_bin(threadIdx.x * kBinsPerThread + next);
    sum += masses[next];
  }
  const Prefix<uint64_t> prefix = block_prefix(sum);
  const uint64_t needed = needed_of(prefix.total);
  if (prefix.total < needed) {
    return {-1, needed - prefix.total};
  }
  uint64_t before = prefix.before;
#pragma unroll
  for (int next = 0; next < kBinsPerThread; ++next) {
    if (before < needed && before + masses[next] >= needed) {
      crossing = {int(threadIdx.x) * kBinsPerThread + next, needed - before};
    }
    before += masses[next];
  }
  __syncthreads();
  return crossing;
}

// Calls use(value, its Ordered bits) for each value in the interval, a thread each.
template <class Value, class Use>
__device__ void for_each_within(const Value* values, int count, Interval<Value> interval, Use use) {
  for (int index = threadIdx.x; index < count; index += blockDim.x) {
    const auto bits = Ordered<Value>::of(values[index]);
    if (interval.holds(bits)) {
      use(values[index], bits);
    }
  }
}

// Among the listed values in `interval`. Each round shrinks the interval to its members, cuts it
// into bins, and keeps the bin where the mass gets to `needed`.
template <class Value>
__device__ __noinline__ Crossing<Value> select(
    const Value* values,
    int count,
    Interval<Value> interval,
    uint64_t needed,
    Measure<Value> mass_of) {
  for (bool is_first = true;; is_first = false) {
    Interval<Value> members = Interval<Value>::empty();
    for_each_within(
        values, count, interval, [&](Value, auto bits) { members = members.joined({bits, bits}); });
    SharedSum* bins = empty_bins();
    members = members.joined_across_block();
    if (members.low > members.high) {
      return {-kInfinity<Value>, needed};
    }
    if (members.low == members.high && !is_first) {
      return {Ordered<Value>::value(members.low), needed};
    }
    const Binning<Value> binning(members);
    for_each_within(values, count, members, [&](Value value, auto bits) {
      bins[binning.of(bits)].add(mass_of(value));
    });
    __syncthreads();
    const BinCrossing crossing =
        find_crossing([&](int bin) { return bins[bin].total(); }, [&](uint64_t) { return needed; });
    if (crossing.bin < 0) {
      return {-kInfinity<Value>, crossing.needed};
    }
    needed = crossing.needed;
    interval = binning.interval(crossing.bin);
    if (interval.low == interval.high) {
      return {Ordered<Value>::value(interval.low), needed};
    }
  }
}

} // namespace mylib::cuda
