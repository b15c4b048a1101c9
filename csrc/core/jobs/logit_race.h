// Draws distinct tokens by Note [Gumbel race].
#pragma once

#include "core/gumbel.h"
#include "core/jobs/multinomial.h"
#include "core/jobs/sample_logits.h"

namespace mylib {

struct LogitRaceJob : LogitsJob {
  OnShortfall on_shortfall;

  // As for weights, padding takes a row with nothing to draw.
  MYLIB_INLINE bool pads_empty_row(int64_t row) const {
    return on_shortfall == OnShortfall::kPad && filters(row).is_valid;
  }

  // The count takes a search that `explain` cannot repeat, so it waits in the unused result.
  MYLIB_INLINE void note_shortfall(int64_t row, int64_t kept) const {
    draws.of_row(row)[0] = kept;
  }

  MYLIB_INLINE void write_filler(int64_t row, int64_t column, int64_t token) const {
    draws.of_row(row)[column] = token;
    if (logprobs) {
      logprobs[row * draws.count + column] = -kInfinity<float>;
    }
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const Fault fault = LogitsJob::explain(row, inspection);
    const int64_t kept = draws.of_row(row)[0];
    if (fault.cause == Cause::kChanged && kept > 0 && kept < draws.count) {
      return {Cause::kTooFewKeptTokens, row, 0, 0, kept, draws.count};
    }
    return fault;
  }
};

} // namespace mylib
