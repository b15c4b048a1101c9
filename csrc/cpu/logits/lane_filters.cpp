#include "cpu/logits/lane_filters.h"

#include <cassert>
#include <functional>

namespace mylib::cpu::MYLIB_ISA {

namespace {

// Folds term(index) over the columns, in four chains that do not wait for each other.
template <class Term, class Merge>
MYLIB_INLINE Floats fold(int length, Floats nothing, Term term, Merge merge) {
  Floats chains[] = {nothing, nothing, nothing, nothing};
  int index = 0;
  for (; index + 4 <= length; index += 4) {
    for (int chain = 0; chain < 4; ++chain) {
      chains[chain] = merge(chains[chain], term(index + chain));
    }
  }
  for (; index < length; ++index) {
    chains[0] = merge(chains[0], term(index));
  }
  return merge(merge(chains[0], chains[1]), merge(chains[2], chains[3]));
}

} // namespace

void LaneFilters::apply(const Filters* filters, uint64_t lanes, const double* totals) {
  Floats least = broadcast(-kInfinity<float>);
  Ints ties = broadcast<int32_t>(kTile);
  for_each_bit(lanes, [&](int lane) { chains_[lane] = {filters[lane], columns_.tops()[lane]}; });
  Search searches[kRowsInLanes];
  while (lanes != 0) {
    for_each_bit(lanes, [&](int lane) {
      switch (const Search search = searches[lane] = chains_[lane].next(); search.kind) {
        case Search::kTie:
          ties[lane] = lesser<double>(search.amount, kTile);
          [[fallthrough]];
        case Search::kNone:
          least[lane] = chains_[lane].threshold().value;
          lanes ^= uint64_t{1} << lane;
          break;
        case Search::kCount:
        case Search::kMass:
        case Search::kMassOfRow:
          break;
      }
    });
    if (lanes != 0) {
      solve(lanes, pose(lanes, searches, totals));
    }
  }
  remove(least, ties);
}

LaneFilters::Posed LaneFilters::pose(uint64_t lanes, const Search* searches, const double* totals) {
  Posed posed;
  posed.searches = searches;
  Floats scales = {};
  Ints counts = {};
  uint32_t kinds = 0;
  for_each_bit(lanes, [&](int lane) {
    const Search& search = searches[lane];
    kinds |= 1 << search.kind;
    posed.least[lane] = chains_[lane].least_searched();
    posed.units[lane] = search.needs_masses() ? masses_.unit : 1;
    scales[lane] = search.tempering.scale;
    counts[lane] = -!search.needs_masses();
  });
  if (kinds == 1 << Search::kCount) {
    std::fill_n(measures_, length_, broadcast(1.0f));
  } else if (kinds != 1 << Search::kMassOfRow) {
    columns_.weigh(scales, [&, measures = measures_](int index, Floats weight, Floats) {
      measures[index] = counts ? broadcast(1.0f) : weight;
    });
  }
  const MassSums kept =
      kinds & 1 << Search::kMass ? sum_exactly(posed.least, posed.units) : MassSums{};
  for_each_bit(lanes, [&](int lane) {
    uint64_t& needed = posed.needed[lane] = 0;
    switch (const Search& search = searches[lane]; search.kind) {
      case Search::kCount:
        needed = int64_t(search.amount);
        break;
      case Search::kMassOfRow:
        needed = Masses::needed(search.amount, totals[lane] * masses_.unit);
        break;
      case Search::kMass:
        needed = Masses::needed(
            search.amount, kept[lane] + chains_[lane].tied_measure(measure_of(posed, lane)));
        break;
      case Search::kTie:
      case Search::kNone:
        break;
    }
    assert(needed > 0);
  });
  return posed;
}

template <class Reaches>
Floats LaneFilters::bisect(Floats least, Reaches reaches) const {
  const Ints has_answer = reaches(least);
  // The answer lies in [low, high], and `reaches` holds at `low`.
  Floats low = has_answer ? nearest(least, has_answer) : least;
  Floats high = has_answer ? columns_.tops() : least;
  // Halving first brings the ends close. Then they move on to logits, until they meet at one.
  for (int halvings = length_ < 8 ? 0 : bit_width(length_) + 1; lane_bits(low < high) != 0;) {
    const Floats middle = low / 2 + high / 2;
    const Floats pivot = ((middle > low) & (middle <= high)) ? middle : high;
    const Ints is_open = low < high;
    const Ints is_reached = reaches(pivot);
    const Floats end = halvings-- > 0 ? pivot : nearest(pivot, is_reached);
    low = (is_open & is_reached) ? end : low;
    high = (is_open & ~is_reached) ? end : high;
  }
  return low;
}

void LaneFilters::solve(uint64_t lanes, const Posed& posed) {
  Floats needed = {};
  for_each_bit(lanes, [&](int lane) { needed[lane] = int64_t(posed.needed[lane]); });
  needed /= posed.units;
  const auto reaches_roughly = [&](Floats pivot) { return sum_roughly(pivot) >= needed; };
  const auto reaches_exactly = [&](Floats pivot) {
    const MassSums sums = sum_exactly(pivot, posed.units);
    Ints reaches = {};
    for_each_bit(lanes, [&](int lane) { reaches[lane] = -(sums[lane] >= posed.needed[lane]); });
    return reaches;
  };
  lanes = answer(lanes, posed, bisect(posed.least, reaches_roughly));
  if (lanes != 0) [[unlikely]] {
    lanes = answer(lanes, posed, bisect(posed.least, reaches_exactly));
  }
  assert(lanes == 0);
}

uint64_t LaneFilters::answer(uint64_t lanes, const Posed& posed, Floats candidates) {
  MassSums above;
  Ints ties = {};
  for (int index = 0; index < length_; ++index) {
    above.add(logits_[index] > candidates ? measures_[index] * posed.units : Floats{});
    ties -= logits_[index] == candidates;
  }
  for_each_bit(lanes, [&](int lane) {
    const Measure<float> measure = measure_of(posed, lane);
    const float candidate = candidates[lane];
    const uint64_t needed = posed.needed[lane];
    const uint64_t from = above[lane] + (ties[lane] > 0 ? ties[lane] * measure(candidate) : 0);
    if (above[lane] < needed && needed <= from) {
      chains_[lane].answer(Crossing<float>::at(candidate, needed - above[lane]), measure);
    } else if (from < needed && candidate == posed.least[lane]) {
      chains_[lane].answer(Crossing<float>::nowhere(needed - from), measure);
    } else {
      return;
    }
    lanes ^= uint64_t{1} << lane;
  });
  return lanes;
}

void LaneFilters::remove(Floats least, Ints ties) {
  Floats* logits = logits_;
  Ints last_ties = {};
  for (int index = 0, length = length_; index < length; ++index) {
    const Floats logit = logits[index];
    const Ints is_tied = logit == least;
    ties += is_tied;
    last_ties -= ties > 0;
    logits[index] =
        ((logit < least) | (is_tied & (ties < 0))) ? broadcast(-kInfinity<float>) : logit;
  }
  last_ties_ = last_ties;
}

Measure<float> LaneFilters::measure_of(const Posed& posed, int lane) const {
  return {posed.searches[lane], length_, columns_.tops()[lane]};
}

Floats LaneFilters::sum_roughly(Floats least) const {
  return fold(
      length_, Floats{},
      [&](int index) { return Floats((logits_[index] >= least) & Ints(measures_[index])); },
      std::plus{});
}

MassSums LaneFilters::sum_exactly(Floats least, Floats units) const {
  MassSums sums;
  for (int index = 0; index < length_; ++index) {
    sums.add(logits_[index] >= least ? measures_[index] * units : Floats{});
  }
  return sums;
}

Floats LaneFilters::nearest(Floats pivot, Ints looks_up) const {
  // With their signs flipped, the lanes that look down also want a least value.
  const Ints flip = ~looks_up & INT32_MIN;
  const auto term = [&](int index) {
    // All ones are NaN, which `lesser` passes over.
    return Floats((Ints(logits_[index]) ^ flip) | ((logits_[index] >= pivot) ^ looks_up));
  };
  return Floats(Ints(fold(length_, broadcast(kInfinity<float>), term, lesser<Floats>)) ^ flip);
}

} // namespace mylib::cpu::MYLIB_ISA
