// Finds where the running measure of a list of logits gets to what is needed, without sorting.
#pragma once

#include <numeric>

#include "core/filters.h"
#include "cpu/logits/load.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/memory.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

// The exact sum of the masses of some weights, which are followed by zeros up to a whole vector.
// Each mass is cut into two halves, and many of those fit in a lane of 32 bits before it can carry.
inline uint64_t sum_masses(const float* weights, int count, Masses masses) {
  const int bits = std::ilogb(masses.unit);
  const int low_bits = bits - bits / 2;
  const float high_unit = 1u << bits / 2;
  const float low_unit = 1u << low_bits;
  const int most_at_once = kLanes<float> << (31 - low_bits);
  Vector<uint64_t> sums = {};
  const auto in_pairs = [](Vector<uint32_t> halves) {
    return (Vector<uint64_t>(halves) >> 32) + (Vector<uint64_t>(halves) & 0xffffffff);
  };
  for (int start = 0; start < count;) {
    Vector<uint32_t> highs = {};
    Vector<uint32_t> lows = {};
    for (const int end = lesser(count, start + most_at_once); start < end; start += kLanes<float>) {
      const Floats own = load(weights + start) * high_unit;
      const Ints high = __builtin_convertvector(own, Ints);
      const Floats rest = own - __builtin_convertvector(high, Floats);
      highs += Vector<uint32_t>(high);
      lows += Vector<uint32_t>(__builtin_convertvector(rest * low_unit, Ints));
    }
    sums += (in_pairs(highs) << low_bits) + in_pairs(lows);
  }
  uint64_t sum = 0;
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) {
    sum += sums[lane];
  }
  return sum;
}

// The measure of the listed logits in [low, high].
template <class Value>
uint64_t measure_within(
    const Value* logits, int64_t count, Value low, Value high, Measure<Value> measure) {
  if (measure.is_count) {
    return count_matches(
        logits, count, [=](auto logit) { return (logit >= low) & (logit <= high); });
  }
  // A logit above the top was written since. See Note [Other writers].
  const auto is_within = [=, most = lesser(high, measure.top)](auto logit) {
    return (logit >= low) & (logit <= most);
  };
  uint64_t sum = 0;
  // Two short loops overlap more of their steps than one long one.
  alignas(64) float weights[kTile];
  for (int64_t first = 0; first < count; first += kTile) {
    const int size = lesser<int64_t>(kTile, count - first);
    with_exponents(measure.tempering, measure.top, [&](auto exponents_of) {
      for_each_block(logits + first, size, [&](int start, const Value* own) {
        prefetch_ahead(own, kBlock * sizeof(Value));
        MYLIB_UNROLL
        for (int lane = 0; lane < kBlock; lane += kLanes<float>) {
          const auto kept = kept_if(load_logits(own + lane), is_within);
          store(weights + start + lane, exp2_of_lanes(exponents_of(kept)));
        }
      });
    });
    sum += sum_masses(weights, size, measure.masses);
  }
  return sum;
}

template <class Value>
uint64_t measure_from(const Value* logits, int64_t count, Value least, Measure<Value> measure) {
  return measure_within(logits, count, least, kInfinity<Value>, measure);
}

// A value in (low, high]. Halving the bits bounds the steps, and halving the gap mostly needs
// fewer.
template <class Value>
Value between(Value low, Value high, bool halves_gap) {
  const Value middle = low / 2 + high / 2;
  if (halves_gap && middle > low && middle <= high) {
    return middle;
  }
  const auto bits = Ordered<Value>::of(high);
  return Ordered<Value>::value(bits - (bits - Ordered<Value>::of(low)) / 2);
}

template <class Value>
class ListSelector {
 public:
  // Among the logits in [low, high]. It bisects the values, and every few steps drops the logits
  // that lie outside what is left.
  Crossing<Value> select(
      const Value* logits,
      int64_t count,
      Value low,
      Value high,
      uint64_t needed,
      Measure<Value> measure) {
    Value* members = members_.reserve(count + kLanes<Value>);
    count = copy_within(logits, count, low, high, members) - members;
    for (int round = 0;; ++round) {
      const uint64_t* masses = measure.is_count ? nullptr : weigh(members, count, measure);
      const auto at_or_above = [&](Value least) {
        if (!masses) {
          return measure_from(members, count, least, measure);
        }
        uint64_t sum = 0;
        for (int64_t index = 0; index < count; ++index) {
          sum += masses[index] & -uint64_t{members[index] >= least};
        }
        return sum;
      };
      if (round == 0) {
        if (const uint64_t total = at_or_above(low); total < needed) {
          return Crossing<Value>::nowhere(needed - total);
        }
      }
      find_range(members, count, low, high);
      uint64_t above = 0;
      for (int step = 0; step < kStepsPerRound && low < high; ++step) {
        const Value pivot = between(low, high, round < 2 || step % 2 == 0);
        if (const uint64_t reached = at_or_above(pivot); reached >= needed) {
          low = pivot;
        } else {
          high = next_below(pivot);
          above = reached;
        }
      }
      needed -= above;
      if (!(low < high)) {
        return Crossing<Value>::at(low, needed);
      }
      count = copy_within(members, count, low, high, members) - members;
    }
  }

 private:
  static constexpr int kStepsPerRound = 4;

  static void find_range(const Value* members, int64_t count, Value& low, Value& high) {
    Vector<Value> lows = broadcast(members[0]);
    Vector<Value> highs = lows;
    int64_t index = 0;
    for (; index + kLanes<Value> <= count; index += kLanes<Value>) {
      lows = lesser(lows, load(members + index));
      highs = greater(highs, load(members + index));
    }
    low = high = members[0];
    for (int lane = 0; index > 0 && lane < kLanes<Value>; ++lane) {
      low = lesser<Value>(low, lows[lane]);
      high = greater<Value>(high, highs[lane]);
    }
    for (; index < count; ++index) {
      low = lesser(low, members[index]);
      high = greater(high, members[index]);
    }
  }

  const uint64_t* weigh(const Value* members, int64_t count, Measure<Value> measure) {
    uint64_t* __restrict masses = masses_.reserve(count);
    with_exponent(measure.tempering, measure.top, [&](auto exponent_of) {
      for (int64_t index = 0; index < count; ++index) {
        masses[index] =
            truncated(measure.masses.unrounded(lesser(0.0f, exponent_of(members[index]))));
      }
    });
    return masses;
  }

  Buffer<Value> members_;
  Buffer<uint64_t> masses_;
};

} // namespace mylib::cpu::MYLIB_ISA
