#include "cpu/logits/lane_filters.h"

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
  while (lanes != 0) {
    for_each_bit(lanes, [&](int lane) {
      const Search search = searches_[lane] = chains_[lane].next();
      if (search.kind == Search::kNone || search.kind == Search::kTie) {
        least[lane] = chains_[lane].threshold().value;
        ties[lane] = search.kind == Search::kTie ? lesser<double>(search.amount, kTile) : kTile;
        lanes ^= uint64_t{1} << lane;
      }
    });
    if (lanes != 0) {
      pose(lanes, totals);
      solve(lanes);
    }
  }
  remove(least, ties);
}

void LaneFilters::pose(uint64_t lanes, const double* totals) {
  Floats scales = {};
  Ints counts = {};
  least_ = broadcast(kInfinity<float>);
  units_ = broadcast(1.0f);
  uint32_t kinds = 0;
  for_each_bit(lanes, [&](int lane) {
    const Search& search = searches_[lane];
    kinds |= 1 << search.kind;
    least_[lane] = chains_[lane].least_searched();
    scales[lane] = search.tempering.scale;
    counts[lane] = -(search.kind == Search::kCount);
    units_[lane] = search.kind == Search::kCount ? 1 : masses_.unit;
  });
  if (kinds == 1 << Search::kCount) {
    std::fill_n(measures_, length_, broadcast(1.0f));
  } else if (kinds != 1 << Search::kMassOfRow) {
    columns_.weigh(scales, [&, measures = measures_](int index, Floats weight, Floats) {
      measures[index] = counts ? broadcast(1.0f) : weight;
    });
  }
  const MassSums kept = kinds & 1 << Search::kMass ? sum_exactly(least_) : MassSums{};
  for_each_bit(lanes, [&](int lane) {
    const Search& search = searches_[lane];
    if (search.kind == Search::kCount) {
      needed_[lane] = int64_t(search.amount);
    } else if (search.kind == Search::kMassOfRow) {
      needed_[lane] = Masses::needed(search.amount, totals[lane] * masses_.unit);
    } else {
      const uint64_t tied = chains_[lane].tied_measure(measure_of(lane));
      needed_[lane] = Masses::needed(search.amount, kept[lane] + tied);
    }
  });
}

template <class Reaches>
Floats LaneFilters::bisect(Reaches reaches) const {
  const Ints has_answer = reaches(least_);
  // The answer lies in [low, high], and `reaches` holds at `low`.
  Floats low = has_answer ? nearest(least_, has_answer) : least_;
  Floats high = has_answer ? columns_.tops() : least_;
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

void LaneFilters::solve(uint64_t lanes) {
  Floats needed = {};
  for_each_bit(lanes, [&](int lane) { needed[lane] = int64_t(needed_[lane]); });
  needed /= units_;
  lanes = answer(lanes, bisect([&](Floats pivot) { return sum_roughly(pivot) >= needed; }));
  if (lanes != 0) [[unlikely]] {
    answer(lanes, bisect([&](Floats pivot) {
             const MassSums sums = sum_exactly(pivot);
             Ints reaches = {};
             for_each_bit(lanes, [&](int lane) { reaches[lane] = -(sums[lane] >= needed_[lane]); });
             return reaches;
           }));
  }
}

uint64_t LaneFilters::answer(uint64_t lanes, Floats candidates) {
  MassSums above;
  Ints ties = {};
  for (int index = 0; index < length_; ++index) {
    above.add(logits_[index] > candidates ? measures_[index] * units_ : Floats{});
    ties -= logits_[index] == candidates;
  }
  for_each_bit(lanes, [&](int lane) {
    const Measure<float> measure = measure_of(lane);
    const float candidate = candidates[lane];
    const uint64_t needed = needed_[lane];
    const uint64_t from = above[lane] + (ties[lane] > 0 ? ties[lane] * measure(candidate) : 0);
    if (above[lane] < needed && needed <= from) {
      chains_[lane].answer(Crossing<float>::at(candidate, needed - above[lane]), measure);
    } else if (from < needed && candidate == least_[lane]) {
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

Measure<float> LaneFilters::measure_of(int lane) const {
  return {searches_[lane], length_, columns_.tops()[lane]};
}

Floats LaneFilters::sum_roughly(Floats least) const {
  return fold(
      length_, Floats{},
      [&](int index) { return Floats((logits_[index] >= least) & Ints(measures_[index])); },
      std::plus{});
}

MassSums LaneFilters::sum_exactly(Floats least) const {
  MassSums sums;
  for (int index = 0; index < length_; ++index) {
    sums.add(logits_[index] >= least ? measures_[index] * units_ : Floats{});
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
