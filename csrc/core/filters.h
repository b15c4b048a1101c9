// The settings that shape a row of logits, and the order in which they apply.
//
// Note [One threshold]
// Each filter keeps the logits at or above some value, so together they are one threshold a row.
// Top-p adds masses as integers, which makes that threshold the same in any order of work. The draw
// is then Note [Tiles] over exp(logit - the tile's largest), less those below it.
#pragma once

#include "core/faults.h"
#include "core/logit_row.h"
#include "core/softmax.h"

namespace mylib {

// In the order in which they apply.
enum Filter : int { kTemperature, kTopK, kTopP, kMinP, kFilterCount };

// One row's settings.
struct Filters {
  double values[kFilterCount];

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

  MYLIB_INLINE bool may_remove(Filter filter, int64_t length) const {
    switch (filter) {
      case kTemperature:
        return values[kTemperature] == 0;
      case kTopK:
        return values[kTopK] > 0 && values[kTopK] < length;
      case kTopP:
        return values[kTopP] < 1;
      case kMinP:
        // A smaller one would only remove tokens whose weight is already 0.
        return values[kMinP] > 0x1p-1000;
      case kFilterCount:
        break;
    }
    return false;
  }

  // The first filter from `filter` on that may remove a token, or kFilterCount.
  MYLIB_INLINE Filter first_active(int filter, int64_t length) const {
    while (filter < kFilterCount && !may_remove(Filter(filter), length)) {
      ++filter;
    }
    return Filter(filter);
  }

  MYLIB_INLINE bool has_threshold(int64_t length) const {
    return first_active(0, length) != kFilterCount;
  }

  // Whether the threshold's search starts from the sum of all the row's weights.
  MYLIB_INLINE bool needs_total(int64_t length) const {
    return first_active(0, length) == kTopP;
  }
};

// What a filter needs a device to find, among the logits that are still kept.
struct Search {
  enum Kind : int {
    kNone,
    // The first index of the largest logit.
    kFirstBest,
    // The largest logit with `amount` logits at or above it.
    kCount,
    // The largest logit with a share `amount` of the kept logits' integer masses at or above it.
    kMass,
    // The same, but as a share of the whole row's sum by Note [Tiles].
    kMassOfRow,
  };

  Kind kind;
  double amount = 0;
};

// Takes a valid row through its filters. A device answers each `next()`, until it gives kNone. The
// chain is plain data, so a kernel can put it aside between passes.
template <class Value>
class FilterChain {
 public:
  FilterChain() = default;

  MYLIB_INLINE FilterChain(const Filters& filters, int64_t length, Value top)
      : filters_(filters), length_(length), top_(top), threshold_{-kLargest<Value>}, next_(0) {}

  MYLIB_INLINE Search next() {
    while (true) {
      const Filter filter = filters_.first_active(next_, length_);
      const bool is_first = next_ == 0;
      next_ = filter + 1;
      switch (filter) {
        case kTemperature:
          keep_from(top_);
          next_ = kFilterCount;
          return {Search::kFirstBest};
        case kTopK:
          return {Search::kCount, filters_[kTopK]};
        case kTopP:
          return {is_first ? Search::kMassOfRow : Search::kMass, filters_[kTopP]};
        case kMinP:
          keep_from(rounded_up(top_ + filters_[kTemperature] * shared_log(filters_[kMinP])));
          break;
        case kFilterCount:
          next_ = kFilterCount;
          return {Search::kNone};
      }
    }
  }

  MYLIB_INLINE void keep_from(Value least) {
    threshold_.value = greater(threshold_.value, least);
  }

  MYLIB_INLINE void keep_ties_through(int64_t index) {
    threshold_.last_tie = index;
  }

  MYLIB_INLINE Threshold<Value> threshold() const {
    return threshold_;
  }

 private:
  // The least finite Value at or above `exact`.
  static MYLIB_INLINE Value rounded_up(double exact) {
    const Value nearest = greater<double>(exact, -kLargest<Value>);
    return nearest < exact ? nextafterf(nearest, kInfinity<float>) : nearest;
  }

  Filters filters_;
  int64_t length_;
  Value top_;
  Threshold<Value> threshold_;
  int next_;
};

} // namespace mylib
