// Answers a FilterChain for each lane. See Note [One threshold] and Note [Rows in lanes].
//
// A search bisects the values of all lanes at once, by sums in float. Integer sums then confirm
// each lane's candidate. Where rounding has misled one, the search is done again with integers.
#pragma once

#include "cpu/logits/columns.h"

namespace mylib::cpu::MYLIB_ISA {

// The exact sum of each lane's masses, while that stays within 2^62.
struct MassSums {
  Vector<uint32_t> highs = {};
  Vector<uint32_t> lows = {};

  // They are truncated as by Masses::of.
  MYLIB_INLINE void add(Floats masses) {
    const Ints high = __builtin_convertvector(masses * 0x1p-31f, Ints);
    const Floats rest = fused(__builtin_convertvector(high, Floats), broadcast(-0x1p31f), masses);
    lows += Vector<uint32_t>(__builtin_convertvector(rest, Ints));
    highs += Vector<uint32_t>(high) + (lows >> 31);
    lows &= 0x7fffffff;
  }

  uint64_t operator[](int lane) const {
    return uint64_t{highs[lane]} << 31 | lows[lane];
  }
};

class LaneFilters {
 public:
  explicit LaneFilters(const LogitColumns& columns)
      : columns_(columns),
        logits_(columns.data()),
        measures_(columns.scratch()),
        length_(columns.length()),
        masses_(length_) {}

  // Sets to -inf what the filters remove, in the lanes that `lanes` has bits for. For a lane whose
  // filters need it, `totals` has the sum of the weights, and the columns' scratch has the weights.
  void apply(const Filters* filters, uint64_t lanes, const double* totals);

  // For a lane that `apply` served.
  Threshold<float> threshold(int lane) const {
    return {chains_[lane].threshold().value, last_ties_[lane]};
  }

 private:
  // One search in each of some lanes: for the largest logit from `least` up that has `needed` at or
  // above it, in the lane's `units`. Idle lanes have no such logits.
  struct Posed {
    const Search* searches;
    Floats least = broadcast(kInfinity<float>);
    Floats units = broadcast(1.0f);
    uint64_t needed[kRowsInLanes];
  };

  // It also writes each logit's measure to the columns' scratch.
  Posed pose(uint64_t lanes, const Search* searches, const double* totals);

  void solve(uint64_t lanes, const Posed& posed);

  // Each lane's largest logit from `least` up for which `reaches` holds, or else `least`.
  template <class Reaches>
  Floats bisect(Floats least, Reaches reaches) const;

  // Tells each lane's chain its answer, if the candidate is that. Returns the other lanes.
  uint64_t answer(uint64_t lanes, const Posed& posed, Floats candidates);

  // Keeps the logits above `least`, and the first `ties` of those that equal it. NaN stays.
  void remove(Floats least, Ints ties);

  Measure<float> measure_of(const Posed& posed, int lane) const;

  Floats sum_roughly(Floats least) const;

  MassSums sum_exactly(Floats least, Floats units) const;

  // The least logit at or above the pivot in the lanes that look up, and else the largest below it.
  Floats nearest(Floats pivot, Ints looks_up) const;

  const LogitColumns& columns_;
  Floats* const logits_;
  Floats* const measures_;
  const int length_;
  const Masses masses_;
  Ints last_ties_;
  FilterChain<float> chains_[kRowsInLanes];
};

} // namespace mylib::cpu::MYLIB_ISA
