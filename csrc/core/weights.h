// What makes a weight valid, and what to say of a row that is not.
#pragma once

#include "core/faults.h"
#include "core/rows.h"

namespace mylib {

template <class Value>
MYLIB_INLINE bool is_valid_weight(Value weight) {
  return (weight >= 0) & (weight <= kLargest<Value>);
}

MYLIB_INLINE Entry classify_weight(double weight) {
  return !is_valid_weight(weight) ? Entry::kBad
      : weight > 0                ? Entry::kDrawable
                                  : Entry::kUndrawable;
}

MYLIB_INLINE Fault explain_weights(const Row& weights, int64_t row, Inspection inspection) {
  if (inspection.first_bad == kNowhere) {
    return {inspection.drawable == 0 ? Cause::kNoPositiveWeight : Cause::kChanged, row};
  }
  const double weight = weights.widened(inspection.first_bad);
  const Cause cause = is_valid_weight(weight) ? Cause::kChanged
      : is_valid_weight(-weight)              ? Cause::kNegativeWeight
                                              : Cause::kNonFiniteWeight;
  return {cause, row, inspection.first_bad, weight};
}

} // namespace mylib
