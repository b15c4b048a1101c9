// Draws from weights, with or without replacement.
#pragma once

#include "core/jobs/job.h"
#include "core/weights.h"

namespace mylib {

enum class OnShortfall : int { kError, kPad, kFill };

struct MultinomialJob : SamplingJob {
  bool replacement;
  // With replacement only an all-zero row falls short, and only segments pad that.
  OnShortfall on_shortfall;

  MYLIB_INLINE bool is_race() const {
    return !replacement && draws.count > 1;
  }

  // Whether a row of valid weights, `positives` of them positive, is served.
  MYLIB_INLINE bool accepts(int64_t positives) const {
    const bool needs_one = replacement || on_shortfall == OnShortfall::kFill;
    return on_shortfall == OnShortfall::kPad || positives >= (needs_one ? 1 : draws.count);
  }

  // What becomes of a row without a valid total. Padding an all-zero row is masking it.
  MYLIB_INLINE OnInvalid treatment(double total) const {
    return total == 0 && accepts(0) ? OnInvalid::kMask : on_invalid;
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    return classify_weight(locate(row).values.widened(index));
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return explain(locate(row).values, row, inspection);
  }

  MYLIB_INLINE Fault explain(const Row& weights, int64_t row, Inspection inspection) const {
    const int64_t positives = inspection.drawable;
    if (inspection.first_bad == kNowhere && positives > 0 && !accepts(positives)) {
      return {Cause::kTooFewPositiveWeights, row, 0, 0, positives, draws.count};
    }
    return explain_weights(weights, row, inspection);
  }
};

} // namespace mylib
