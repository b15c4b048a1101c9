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

// The running sum over a block's bins, of which each thread has kPerThread neighbours.
template <int kPerThread>
class BinSums {
 public:
  template <class MeasureOfBin>
  __device__ explicit BinSums(MeasureOfBin measure_of_bin) {
    uint64_t sum = 0;
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      own_[next] = measure_of_bin(threadIdx.x * kPerThread + next);
      sum += own_[next];
    }
    prefix_ = block_prefix(sum);
  }

  __device__ uint64_t total() const {
    return prefix_.total;
  }

  // The first bin at which it reaches `needed`, which is positive.
  __device__ BinCrossing crossing(uint64_t needed) const {
    __shared__ BinCrossing found;
    if (total() < needed) {
      return {-1, needed - total()};
    }
    __syncthreads();
    uint64_t before = prefix_.before;
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      if (before < needed && before + own_[next] >= needed) {
        found = {int(threadIdx.x) * kPerThread + next, needed - before};
      }
      before += own_[next];
    }
    __syncthreads();
    return found;
  }

 private:
  uint64_t own_[kPerThread];
  Prefix<uint64_t> prefix_;
};

template <class Value>
__device__ BinCrossing crossing_in_bins(uint64_t needed) {
  const auto measure_of_bin = [](int bin) { return Candidates<Value>::bins()[bin].total(); };
  return BinSums<kBinsPerThread>(measure_of_bin).crossing(needed);
}

// So few logits that every warp can keep them all in registers, and try some as the answer.
template <class Value>
struct Few {
  using Bits = typename Ordered<Value>::Bits;

  static constexpr int kPerLane = 4;
  static constexpr int kRoom = kPerLane * kWarp;

  // Of all the members, also if they are too many.
  int count;
  Interval<Value> members;
  // 0, which no logit has, marks a gap.
  Bits bits[kRoom];
  uint64_t masses[kRoom];

  // An Amount is an int for a count, and a uint64_t for a mass.
  template <class Amount>
  __device__ Crossing<Value> select(int size, uint64_t needed) const {
    Bits own_bits[kPerLane];
    Amount amounts[kPerLane];
#pragma unroll
    for (int slot = 0; slot < kPerLane; ++slot) {
      const int place = slot * kWarp + lane();
      own_bits[slot] = place < size ? bits[place] : 0;
      amounts[slot] = std::is_same_v<Amount, int> || place >= size ? 1 : masses[place];
    }
    const auto measure_from = [&](Bits least) -> uint64_t {
      Amount sum = 0;
#pragma unroll
      for (int slot = 0; slot < kPerLane; ++slot) {
        sum += own_bits[slot] >= least ? amounts[slot] : 0;
      }
      return warp_reduce(sum, Sum{});
    };
    Bits best = 0;
#pragma unroll 4
    for (int place = warp_in_block(); place < size; place += warps_in_block()) {
      const Bits tried = bits[place];
      best = greater(best, measure_from(tried) >= needed ? tried : 0);
    }
    best = block_reduce(best, Bits{0}, Greatest{});
    const uint64_t lacking = needed - measure_from(best + 1);
    return best == 0 ? Crossing<Value>::nowhere(lacking)
                     : Crossing<Value>::at(Ordered<Value>::value(best), lacking);
  }
};

// Calls use(logit, its Ordered bits) for each listed logit in the interval, a thread each.
template <class Value, class Use>
__device__ void for_each_listed(int count, Interval<Value> interval, Use use) {
#pragma unroll 1
  for (int place = threadIdx.x; place < count; place += blockDim.x) {
    const Value logit = Candidates<Value>::logits()[place];
    if (const auto bits = Ordered<Value>::of(logit); interval.holds(bits)) {
      use(logit, bits);
    }
  }
}

// Called by a whole block, for an interval that holds too many of the listed logits to compare. It
// cuts their range into bins and keeps the bin where the measure gets to `needed`, until the
// members are few. Returns whether it has found the answer on the way.
template <class Value>
__device__ bool narrow_to_few(
    int count, Interval<Value> interval, const Measure<Value>& measure, Crossing<Value>& crossing) {
  Few<Value>& few = shared_object<Few<Value>>();
  while (true) {
    by_first_thread([&] {
      few.count = 0;
      few.members = Interval<Value>::empty();
    });
    Interval<Value> own = Interval<Value>::empty();
    for_each_listed(count, interval, [&](Value logit, auto bits) {
      own = own.joined({bits, bits});
      if (const int place = atomicAdd(&few.count, 1); place < few.kRoom) {
        few.bits[place] = bits;
        few.masses[place] = measure(logit);
      }
    });
    few.members.join_from_warp(own);
    Candidates<Value>::clear_bins();
    __syncthreads();
    if (few.count <= few.kRoom) {
      return false;
    }
    const Binning<Value> binning(few.members);
    for_each_listed(count, interval, [&](Value logit, auto bits) {
      Candidates<Value>::bins()[binning.of(bits)].add(measure(logit));
    });
    __syncthreads();
    const BinCrossing in_bins = crossing_in_bins<Value>(crossing.lacking);
    crossing.lacking = in_bins.needed;
    if (in_bins.bin < 0) {
      return true;
    }
    interval = binning.interval(in_bins.bin);
    if (interval.low == interval.high) {
      crossing = Crossing<Value>::at(Ordered<Value>::value(interval.low), in_bins.needed);
      return true;
    }
  }
}

// Called by a whole block. Among the first `count` listed logits, it takes those in `interval`.
template <class Value>
__device__ __noinline__ Crossing<Value> select(
    int count, Interval<Value> interval, uint64_t needed, const Measure<Value>& shared_measure) {
  const Measure<Value> measure = shared_measure;
  Few<Value>& few = shared_object<Few<Value>>();
  Crossing<Value> crossing = Crossing<Value>::nowhere(needed);
  if (count <= few.kRoom) {
    __syncthreads();
    for (int place = threadIdx.x; place < count; place += blockDim.x) {
      const Value logit = Candidates<Value>::logits()[place];
      const bool is_member = interval.holds(Ordered<Value>::of(logit));
      few.bits[place] = is_member ? Ordered<Value>::of(logit) : 0;
      few.masses[place] = is_member ? measure(logit) : 0;
    }
    __syncthreads();
  } else if (narrow_to_few(count, interval, measure, crossing)) {
    return crossing;
  } else {
    count = few.count;
  }
  return measure.is_count ? few.template select<int>(count, crossing.lacking)
                          : few.template select<uint64_t>(count, crossing.lacking);
}

} // namespace mylib::cuda
