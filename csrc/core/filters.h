// The settings that shape a row of logits, and the order in which they apply.
//
// Note [One threshold]
// Each filter keeps the logits at or above some value, so in any order they are one threshold a
// row. Top-p adds masses as integers, which makes that threshold the same in any order of work.
// Ties at it are only counted, and the last one that is kept is looked up at the end. The draw is
// then Note [Tiles] over exp(logit - the tile's largest), less what the threshold removes.
#pragma once

#include "core/faults.h"
#include "core/logit_row.h"
#include "core/softmax.h"

namespace mylib {

// What all rows of a call share.
struct FilterRules {
  // Step s is the Filter in bits 4 s to 4 s + 3.
  uint32_t steps = 0x76543210;
  // Whether the lower index of two equal logits counts as the larger.
  bool splits_ties = false;

  MYLIB_INLINE Filter at(int step) const {
    return Filter(steps >> 4 * step & 15);
  }
};

// One row's settings, as they were given.
struct Settings {
  double values[kFilterCount];

  // By masks, since an index that is not a constant would move a GPU's copy to memory.
  MYLIB_INLINE double operator[](Filter filter) const {
    uint64_t bits = 0;
    for (int each = 0; each < kFilterCount; ++each) {
      bits |= bit_cast<uint64_t>(values[each]) & -uint64_t{filter == each};
    }
    return bit_cast<double>(bits);
  }

  static MYLIB_INLINE Settings all_off() {
    Settings settings;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      settings.values[filter] = facts_of(Filter(filter)).off;
    }
    return settings;
  }

  // The one check of each value, on the host and in the kernels.
  MYLIB_INLINE Fault fault(int64_t row) const {
    MYLIB_UNROLL
    for (int filter = 0; filter < kFilterCount; ++filter) {
      const FilterFacts facts = facts_of(Filter(filter));
      if (const double value = values[filter]; !(value >= facts.least && value <= facts.most)) {
        return {
            Cause::kBadFilter, row, filter, value,
            facts.keeps == Keeps::kCount ? int64_t(value) : 0};
      }
    }
    return {};
  }

  MYLIB_INLINE bool may_remove(Filter filter, int64_t length) const {
    switch (facts_of(filter).keeps) {
      case Keeps::kCount:
        return values[filter] > 0 && values[filter] < length;
      case Keeps::kMass:
        return values[filter] < 1 && length > 1;
      case Keeps::kRatio:
        // A smaller one would only remove tokens whose weight is already 0.
        return ratio_of(filter, values[filter]) > 0x1p-1000;
      case Keeps::kAll:
        break;
    }
    return false;
  }
};

// The filters that may remove a token from a row, in the order in which they apply.
class Steps {
 public:
  MYLIB_INLINE bool is_empty() const {
    return bits_ == 0;
  }

  MYLIB_INLINE Filter first() const {
    return Filter(bits_ & (kTempered - 1));
  }

  // Whether the first one comes after the temperature.
  MYLIB_INLINE bool is_first_tempered() const {
    return bits_ & kTempered;
  }

  MYLIB_INLINE void push_front(Filter filter, bool is_tempered) {
    bits_ = bits_ << 4 | filter | (is_tempered ? kTempered : 0);
  }

  MYLIB_INLINE void pop_front() {
    bits_ >>= 4;
  }

 private:
  static constexpr uint32_t kTempered = 8;
  static_assert(kFilterCount <= kTempered && kTemperature == 0);

  // Four bits a step, from the lowest up. The temperature is no step, so none is 0.
  uint32_t bits_ = 0;
};

// A row's settings, checked and worked out once.
struct Filters {
  Settings settings;
  // NaN for invalid settings, which poisons every weight, so that the row fails like any other.
  Tempering tempering;
  Steps steps;
  bool is_valid;
  // No filter removes the first best token, so then there are no steps.
  bool is_greedy;
  bool splits_ties;

  Filters() = default;

  MYLIB_INLINE Filters(const Settings& settings, FilterRules rules, int64_t length)
      : settings(settings),
        is_valid(settings.fault(0).cause == Cause::kNone),
        is_greedy(is_valid && settings[kTemperature] == 0),
        splits_ties(rules.splits_ties) {
    tempering = Tempering(is_valid ? settings[kTemperature] : kNan);
    uint32_t active = 0;
    MYLIB_UNROLL
    for (int filter = 0; filter < kFilterCount; ++filter) {
      active |= uint32_t{is_valid && !is_greedy && settings.may_remove(Filter(filter), length)}
          << filter;
    }
    bool is_tempered = true;
    for (int step = kFilterCount - 1; step >= 0; --step) {
      is_tempered &= rules.at(step) != kTemperature;
      if (active >> rules.at(step) & 1) {
        steps.push_front(rules.at(step), is_tempered);
      }
    }
  }

  MYLIB_INLINE bool has_threshold() const {
    return is_greedy || !steps.is_empty();
  }

  // Whether the threshold's search starts from the sum of all the row's weights.
  MYLIB_INLINE bool needs_total() const {
    switch (keeps_of(steps.first())) {
      case Keeps::kMass:
        return true;
      case Keeps::kAll:
      case Keeps::kCount:
      case Keeps::kRatio:
        break;
    }
    return false;
  }

  // How the first pass over the row weighs it.
  MYLIB_INLINE Tempering first_tempering() const {
    return needs_total() && !steps.is_first_tempered() ? Tempering(1) : tempering;
  }
};

// What a filter needs a device to find, among the logits that are still kept.
struct Search {
  enum Kind : int {
    kNone,
    // The index of logit number `amount`, from 1, among those that equal the threshold.
    kTie,
    // The largest logit with `amount` logits at or above it.
    kCount,
    // The largest logit with a share `amount` of the kept logits' integer masses at or above it.
    kMass,
    // The same, but as a share of the whole row's sum by Note [Tiles].
    kMassOfRow,
  };

  Kind kind;
  double amount = 0;
  Tempering tempering = Tempering(1);

  MYLIB_INLINE bool needs_masses() const {
    switch (kind) {
      case kMass:
      case kMassOfRow:
        return true;
      case kNone:
      case kTie:
      case kCount:
        break;
    }
    return false;
  }
};

// What each logit adds in a search: 1, or its integer mass.
template <class Value>
struct Measure {
  bool is_count;
  Tempering tempering;
  Masses masses;
  Value top;

  Measure() = default;

  MYLIB_INLINE Measure(const Search& search, int64_t length, Value top)
      : is_count(!search.needs_masses()), tempering(search.tempering), masses(length), top(top) {}

  MYLIB_INLINE uint64_t operator()(Value logit) const {
    return is_count ? 1 : masses.of(tempering.exponent(logit, top));
  }

  // For a mass at an ordinary temperature.
  MYLIB_INLINE uint64_t of_ordinary(Value logit) const {
    return masses.of(tempering.ordinary_exponent(logit, top));
  }
};

// Where a search's running measure gets to what it needs.
template <class Value>
struct Crossing {
  bool is_found;
  // Only if it is found.
  Value value;
  // What the logits above that value leave to be found, or else what all of them do.
  uint64_t lacking;

  static MYLIB_INLINE Crossing at(Value value, uint64_t lacking) {
    return {true, value, lacking};
  }

  static MYLIB_INLINE Crossing nowhere(uint64_t lacking) {
    return {false, 0, lacking};
  }
};

// Takes a valid row through its filters. A device answers each `next()`, until it gives kNone. The
// chain is plain data, so a kernel can put it aside between passes.
template <class Value>
class FilterChain {
 public:
  FilterChain() = default;

  MYLIB_INLINE FilterChain(const Filters& filters, Value top)
      : filters_(filters),
        top_(top),
        threshold_{filters.is_greedy ? top : -kLargest<Value>},
        ties_(filters.is_greedy),
        is_first_(true),
        is_bounded_(false) {}

  MYLIB_INLINE Search next() {
    while (!filters_.steps.is_empty()) {
      const Steps steps = filters_.steps;
      const Search::Kind mass = is_first_ ? Search::kMassOfRow : Search::kMass;
      const double setting = filters_.settings[steps.first()];
      filters_.steps.pop_front();
      is_first_ = false;
      switch (keeps_of(steps.first())) {
        case Keeps::kCount:
          return {Search::kCount, setting};
        case Keeps::kMass:
          return {mass, setting, steps.is_first_tempered() ? filters_.tempering : Tempering(1)};
        case Keeps::kRatio:
          keep_from(least_for(
              ratio_of(steps.first(), setting), top_,
              steps.is_first_tempered() ? filters_.settings[kTemperature] : 1));
          break;
        case Keeps::kAll:
          break;
      }
    }
    const Search last = {ties_ > 0 ? Search::kTie : Search::kNone, double(ties_)};
    ties_ = 0;
    return last;
  }

  // For kCount, a value that is known to have enough logits at or above it. Those equal to it then
  // need no search.
  MYLIB_INLINE void bound_count(Value least) {
    if (least >= threshold_.value) {
      keep_from(least);
      is_bounded_ = true;
    }
  }

  // A search takes the logits from here up, and `tied_measure` stands for the kept ones below.
  MYLIB_INLINE Value least_searched() const {
    return ties_ > 0 || is_bounded_ ? next_above(threshold_.value) : threshold_.value;
  }

  MYLIB_INLINE uint64_t tied_measure(const Measure<Value>& measure) const {
    return ties_ * measure(threshold_.value);
  }

  MYLIB_INLINE void answer(Crossing<Value> crossing, const Measure<Value>& measure) {
    const bool is_among_ties = ties_ > 0 || is_bounded_;
    is_bounded_ = false;
    if (crossing.is_found) {
      keep_from(crossing.value);
    }
    if (!filters_.splits_ties || !(crossing.is_found || is_among_ties)) {
      return;
    }
    if (const uint64_t each = measure(threshold_.value); each > 0) {
      const int64_t wanted = (crossing.lacking - 1) / each + 1;
      ties_ = ties_ > 0 ? lesser(ties_, wanted) : wanted;
    }
  }

  MYLIB_INLINE void keep_ties_through(int64_t index) {
    threshold_.last_tie = index;
  }

  MYLIB_INLINE Threshold<Value> threshold() const {
    return threshold_;
  }

 private:
  MYLIB_INLINE void keep_from(Value least) {
    if (least > threshold_.value) {
      threshold_.value = least;
      ties_ = 0;
    }
  }

  // The least logit whose weight is at least `ratio`.
  static MYLIB_RARE Value least_for(double ratio, Value top, double temperature) {
    const Tempering tempering(temperature);
    const double log_share = shared_log(ratio);
    const double gap = temperature * log_share;
    const Value least = rounded_up(
        gap > -kInfinity<double> ? top + gap : 2 * (top / 2 + temperature / 2 * log_share));
    // Where the gap is a few units in the last place, it or the sum may have been rounded down.
    const double widest_gap = temperature * tempering.stretch * log_share * (1 + 0x1p-40);
    return tempering.stretched_gap(least, top) < widest_gap ? next_above(least) : least;
  }

  // The least finite Value at or above `exact`.
  static MYLIB_INLINE Value rounded_up(double exact) {
    const Value nearest = greater<double>(exact, -kLargest<Value>);
    return nearest < exact ? next_above(nearest) : nearest;
  }

  // Its steps are those that are left.
  Filters filters_;
  Value top_;
  Threshold<Value> threshold_;
  // How many logits that equal the threshold are kept, or 0 for all.
  int64_t ties_;
  bool is_first_;
  bool is_bounded_;
};

} // namespace mylib
