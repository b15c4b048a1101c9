// What can be wrong with a row's values.
//
// Note [Detect, then explain]
// The pass that reads the data only learns that a row is bad, mostly from a poisoned sum. The cause
// and place come from a second look at the first bad row, which valid input never pays for.
#pragma once

#include "core/numeric.h"

namespace mylib {

enum class OnInvalid : int { kAssert, kRaise, kMask };

enum class Cause : int {
  kNone,
  kNegativeWeight,
  kNonFiniteWeight,
  kNoPositiveWeight,
  kTooFewPositiveWeights,
  kBadLogit,
  kAllLogitsMasked,
  kBadTemperature,
  kBadTopK,
  kBadTopP,
  kBadMinP,
  kBadAlias,
  kBadShare,
};

struct Fault {
  Cause cause = Cause::kNone;
  int64_t row = 0;
  int64_t index = 0;
  double value = 0;
  // What the value was measured against: the samples asked for, or a table's size.
  int64_t limit = 0;
};

// The start of each message. Callers match the wording of the first four, which is torch's.
MYLIB_INLINE const char* headline(Cause cause) {
  switch (cause) {
    case Cause::kNegativeWeight:
      return "invalid multinomial distribution (encountering probability entry < 0)";
    case Cause::kNonFiniteWeight:
      return "invalid multinomial distribution (encountering probability entry = infinity or NaN)";
    case Cause::kNoPositiveWeight:
      return "invalid multinomial distribution (sum of probabilities <= 0)";
    case Cause::kTooFewPositiveWeights:
      return "invalid multinomial distribution (with replacement=False, not enough non-negative "
             "category to sample)";
    case Cause::kBadLogit:
      return "invalid logits (a logit is NaN or +inf)";
    case Cause::kAllLogitsMasked:
      return "invalid logits (every logit is -inf)";
    case Cause::kBadTemperature:
      return "temperature must be finite and at least 0";
    case Cause::kBadTopK:
      return "top_k must be at least -1";
    case Cause::kBadTopP:
      return "top_p must lie in [0, 1]";
    case Cause::kBadMinP:
      return "min_p must lie in [0, 1]";
    case Cause::kBadAlias:
      return "invalid alias table (an alias is out of range)";
    case Cause::kBadShare:
      return "invalid alias table (an entry of q is outside [0, 1])";
    default:
      return "invalid input (it changed during the call)";
  }
}

// Torch's other wording for a negative, infinite or NaN weight.
#define MYLIB_BAD_WEIGHT "probability tensor contains either `inf`, `nan` or element < 0"

constexpr int64_t kNowhere = std::numeric_limits<int64_t>::max();

// What the second look found: the first bad entry, or else how many can be drawn.
struct Inspection {
  int64_t first_bad = kNowhere;
  int64_t drawable = 0;
};

enum class Entry { kBad, kUndrawable, kDrawable };

// Looks at entries first, first + step, ... below end.
template <class Job>
MYLIB_INLINE void inspect_entries(
    const Job& job, int64_t row, int64_t first, int64_t end, int step, Inspection& inspection) {
  for (int64_t index = first; index < end; index += step) {
    const Entry entry = job.classify(row, index);
    inspection.first_bad = lesser(inspection.first_bad, entry == Entry::kBad ? index : kNowhere);
    inspection.drawable += entry == Entry::kDrawable;
  }
}

} // namespace mylib
