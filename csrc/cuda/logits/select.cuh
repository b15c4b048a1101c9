// A block finds the largest listed logit with enough measure at or above it, without sorting.
#pragma once

#include "cuda/logits/candidates.cuh"

namespace mylib::cuda {

// Cuts an interval into equal bins, from its high end down.
template <class Value>
struct Binning {
  using Bits = typename Ordered<Value>::Bits;

  Interval<Value> whole;
  int shift;

  __device__ explicit Binning(Interval<Value> whole)
      : whole(whole),
        shift(greater(
            0, bit_width(whole.high - whole.low) - bit_width(Candidates<Value>::bin_count() - 1))) {
  }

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
  // -1 if the measure never gets there.
  int bin;
  // What that bin must add to the measure before it, or else what is lacking.
  uint64_t needed;
};

// Called by a whole block. The first bin at which the measure reaches `needed`, which is positive.
template <class Value>
__device__ BinCrossing crossing_in_bins(uint64_t needed) {
  static_assert(kBinsPerThread == 2);
  __shared__ BinCrossing found;
  const int bin = 2 * threadIdx.x;
  const uint64_t first = Candidates<Value>::bins()[bin].total();
  const uint64_t both = first + Candidates<Value>::bins()[bin + 1].total();
  const auto [before, total] = block_prefix(both);
  if (total < needed) {
    return {-1, needed - total};
  }
  if (const uint64_t left = needed - before; before < needed && left <= both) {
    found = left <= first ? BinCrossing{bin, left} : BinCrossing{bin + 1, left - first};
  }
  __syncthreads();
  return found;
}

// So few logits that a thread for each can measure what lies at or above its own.
template <class Value>
struct Few {
  using Bits = typename Ordered<Value>::Bits;

  static __device__ int room() {
    return lesser<int>(kMostRoom, blockDim.x);
  }

  static constexpr int kMostRoom = kSearchThreads / 2;

  // It passes the room if they are too many. `members` spans them all even then.
  int count;
  Interval<Value> members;
  alignas(16) Bits bits[kMostRoom];
  alignas(16) uint64_t masses[kMostRoom];

  // Returns whether there was room.
  __device__ bool add(Bits own) {
    const int place = atomicAdd(&count, 1);
    if (place < room()) {
      bits[place] = own;
    }
    return place < room();
  }

  // An Amount is an unsigned for a count, and an Atomic64 for a mass.
  template <class Amount>
  __device__ Crossing<Value> select(uint64_t needed, const Measure<Value>& measure) {
    if (const Value tie = Ordered<Value>::value(members.low);
        members.low == members.high && count * measure(tie) >= needed) {
      return Crossing<Value>::at(tie, needed);
    }
    // No logit has the bits 0, so they mark a gap.
    const Bits own = int(threadIdx.x) < count ? bits[threadIdx.x] : 0;
    const int size = own != 0 ? count : 0;
    if constexpr (sizeof(Amount) == 8) {
      if (size > 0) {
        masses[threadIdx.x] = measure(Ordered<Value>::value(own));
      }
      __syncthreads();
    }
    Amount through = 0;
#pragma unroll 8
    for (int other = 0; other < size; ++other) {
      const Amount amount = sizeof(Amount) == 4 ? 1 : masses[other];
      through += bits[other] >= own ? amount : 0;
    }
    const Bits best = block_reduce<Bits>(through >= needed ? own : 0, 0, Greatest{});
    const Amount above = block_reduce<Amount>(through < needed ? through : 0, 0, Greatest{});
    return {best != 0, Ordered<Value>::value(best), needed - above};
  }
};

// Bins of bits are finest near 0. Adding this first moves the logits of an interval to where the
// bins are about even. It may make neighbours equal, but keeps their order.
template <class Value>
__device__ Value evening_offset(Interval<Value> interval) {
  const Value low = Ordered<Value>::value(interval.low);
  const Value high = Ordered<Value>::value(interval.high);
  const Value offset = 2 * (high - low) - low;
  return high + offset < kInfinity<Value> ? offset : 0;
}

// Called by a whole block. Among the first `count` listed logits, it takes those in `interval`. It
// cuts their range into bins and keeps the bin where the measure gets to `needed`, until the
// members are few. With `is_filled`, they are known to span the interval.
template <class Value>
__device__ __noinline__ Crossing<Value> select(
    int count,
    Interval<Value> interval,
    uint64_t needed,
    bool is_filled,
    const Measure<Value>& shared_measure) {
  const Measure<Value> measure = shared_measure;
  Few<Value>& few = shared_object<Few<Value>>();
  Value offset = 0;
  const auto key_of = [&](Value logit) { return Ordered<Value>::of(logit + offset); };
  Interval<Value> keys = interval;
  is_filled &= count > few.room();
  for (bool is_first = true;; is_first = false) {
    __syncthreads();
    Candidates<Value>::clear_bins();
    const bool are_all_few = count <= few.room();
    if (threadIdx.x == 0) {
      few.count = are_all_few ? count : 0;
      few.members = Interval<Value>::empty();
    }
    if (are_all_few && int(threadIdx.x) < count) {
      const auto bits = Ordered<Value>::of(Candidates<Value>::logits()[threadIdx.x]);
      few.bits[threadIdx.x] = interval.holds(bits) ? bits : 0;
    }
    __syncthreads();
    if (!are_all_few && !(is_first && is_filled)) {
      Interval<Value> own = Interval<Value>::empty();
      bool has_room = true;
      for_each_listed(
          count, interval,
          [&](Value logit) { return keys.holds(key_of(logit)) ? Ordered<Value>::of(logit) : 0; },
          [&](auto bits) {
            if (bits != 0) {
              own = own.joined({bits, bits});
              has_room = has_room && few.add(bits);
            }
          });
      few.members.join_from_warp(own);
      __syncthreads();
      interval = few.members;
      // The bin's ties are known to get there.
      if (!is_first && interval.low == interval.high) {
        return Crossing<Value>::at(Ordered<Value>::value(interval.low), needed);
      }
    }
    if (!(is_first && is_filled) && few.count <= few.room()) {
      return measure.is_count ? few.template select<unsigned>(needed, measure)
                              : few.template select<Atomic64>(needed, measure);
    }
    // Plain bits are sure to come apart in a few rounds.
    offset = is_first ? evening_offset(interval) : 0;
    const Value low = Ordered<Value>::value(interval.low);
    const Binning<Value> binning({key_of(low), key_of(Ordered<Value>::value(interval.high))});
    const auto fill_bins = [&](auto measure_of) {
      for_each_listed(
          count, interval,
          [&](Value logit) { return std::pair(binning.of(key_of(logit)), measure_of(logit)); },
          [&](auto own) { Candidates<Value>::bins()[own.first].add(own.second); });
    };
    !measure.is_count&& measure.tempering.is_ordinary()
        ? fill_bins([&](Value logit) { return measure.of_ordinary(logit); })
        : fill_bins(measure);
    __syncthreads();
    const BinCrossing in_bins = crossing_in_bins<Value>(needed);
    if (in_bins.bin < 0 || interval.low == interval.high) {
      return {in_bins.bin >= 0, low, in_bins.needed};
    }
    needed = in_bins.needed;
    keys = binning.interval(in_bins.bin);
  }
}

} // namespace mylib::cuda
