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

// In the default order.
enum Filter : int { kTemperature, kTopK, kTopP, kMinP, kFilterCount };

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

// One row's settings.
struct Filters {
  double values[kFilterCount];
  FilterRules rules;

  MYLIB_INLINE double operator[](Filter filter) const {
    return values[filter];
  }

  // The one check of each value, on the host and in the kernels. Its `index` is the Filter.
  MYLIB_INLINE Fault fault(int64_t row) const {
    const auto is_share = [&](Filter filter) { return values[filter] >= 0 && values[filter] <= 1; };
    const auto bad = [&](Cause cause, Filter filter) {
      return Fault{cause, row, filter, values[filter]};
    };
    if (!(values[kTemperature] >= 0 && values[kTemperature] < kInfinity<double>)) {
      return bad(Cause::kBadTemperature, kTemperature);
    }
    if (values[kTopK] < -1) {
      return {Cause::kBadTopK, row, kTopK, values[kTopK], int64_t(values[kTopK])};
    }
    if (!is_share(kTopP)) {
      return bad(Cause::kBadTopP, kTopP);
    }
    return is_share(kMinP) ? Fault{} : bad(Cause::kBadMinP, kMinP);
  }

  MYLIB_INLINE bool is_valid() const {
    return fault(0).cause == Cause::kNone;
  }

  // No filter removes the first best token, so then the others and their order do not matter.
  MYLIB_INLINE bool is_greedy() const {
    return values[kTemperature] == 0;
  }

  MYLIB_INLINE bool may_remove(Filter filter, int64_t length) const {
    switch (filter) {
      case kTopK:
        return values[kTopK] > 0 && values[kTopK] < length;
      case kTopP:
        return values[kTopP] < 1 && length > 1;
      case kMinP:
        // A smaller one would only remove tokens whose weight is already 0.
        return values[kMinP] > 0x1p-1000;
      case kTemperature:
      case kFilterCount:
        break;
    }
    return false;
  }

  // The first step from `step` on that may remove a token, or kFilterCount.
  MYLIB_INLINE int first_active(int step, int64_t length) const {
    while (step < kFilterCount && !may_remove(rules.at(step), length)) {
      ++step;
    }
    return step;
  }

  MYLIB_INLINE double temperature_at(int step) const {
    while (step > 0 && rules.at(step) != kTemperature) {
      --step;
    }
    return rules.at(step) == kTemperature ? values[kTemperature] : 1;
  }

  MYLIB_INLINE bool has_threshold(int64_t length) const {
    return is_greedy() || first_active(0, length) != kFilterCount;
  }

  // Whether the threshold's search starts from the sum of all the row's weights.
  MYLIB_INLINE bool needs_total(int64_t length) const {
    return !is_greedy() && rules.at(first_active(0, length)) == kTopP;
  }

  // What the first pass over the row weighs it at.
  MYLIB_INLINE double first_temperature(int64_t length) const {
    return needs_total(length) ? temperature_at(first_active(0, length)) : values[kTemperature];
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
  double temperature = 1;
};

// What each logit adds in a search: 1, or its integer mass.
template <class Value>
struct Measure {
  bool is_count;
  Tempering tempering;
  Masses masses;
  Value top;

  MYLIB_INLINE Measure(const Search& search, int64_t length, Value top)
      : is_count(search.kind == Search::kCount),
        tempering(search.temperature),
        masses(length),
        top(top) {}

  MYLIB_INLINE uint64_t operator()(Value logit) const {
    return is_count ? 1 : masses.of(tempering.exponent(logit, top));
  }
};

// Where a search's running measure gets to what it needs.
template <class Value>
struct Crossing {
  // -inf if it never does.
  Value value;
  // What the logits above that value leave to be found.
  uint64_t lacking;

  MYLIB_INLINE bool is_found() const {
    return value > -kInfinity<Value>;
  }
};

// Takes a valid row through its filters. A device answers each `next()`, until it gives kNone. The
// chain is plain data, so a kernel can put it aside between passes.
template <class Value>
class FilterChain {
 public:
  FilterChain() = default;

  MYLIB_INLINE FilterChain(const Filters& filters, int64_t length, Value top)
      : filters_(filters),
        length_(length),
        top_(top),
        threshold_{-kLargest<Value>},
        ties_(0),
        step_(0),
        is_bounded_(false) {
    if (filters.is_greedy()) {
      threshold_.value = top;
      ties_ = 1;
      step_ = kFilterCount;
    }
  }

  MYLIB_INLINE Search next() {
    while (true) {
      const bool is_first = step_ == 0;
      const int step = filters_.first_active(step_, length_);
      if (step == kFilterCount) {
        const Search last = {ties_ > 0 ? Search::kTie : Search::kNone, double(ties_)};
        step_ = step;
        ties_ = 0;
        return last;
      }
      step_ = step + 1;
      const double temperature = filters_.temperature_at(step);
      switch (filters_.rules.at(step)) {
        case kTopK:
          return {Search::kCount, filters_[kTopK]};
        case kTopP:
          return {is_first ? Search::kMassOfRow : Search::kMass, filters_[kTopP], temperature};
        case kMinP:
          keep_from(rounded_up(top_ + temperature * shared_log(filters_[kMinP])));
          break;
        case kTemperature:
        case kFilterCount:
          break;
      }
    }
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
    keep_from(crossing.value);
    const uint64_t each = measure(threshold_.value);
    if (filters_.rules.splits_ties && (crossing.is_found() || is_among_ties) && each > 0) {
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

  // The least finite Value at or above `exact`.
  static MYLIB_INLINE Value rounded_up(double exact) {
    const Value nearest = greater<double>(exact, -kLargest<Value>);
    return nearest < exact ? next_above(nearest) : nearest;
  }

  Filters filters_;
  int64_t length_;
  Value top_;
  Threshold<Value> threshold_;
  // How many logits that equal the threshold are kept, or 0 for all.
  int64_t ties_;
  int step_;
  bool is_bounded_;
};

} // namespace mylib
