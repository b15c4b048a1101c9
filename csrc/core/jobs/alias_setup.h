// Builds an alias table for each row of weights.
#pragma once

#include "core/jobs/job.h"
#include "core/weights.h"

namespace mylib {

// Column c of a table keeps its own category with probability shares[c], else gives aliases[c].
// A table has no masked form.
struct AliasSetupJob : JobOnRows {
  int64_t* aliases;
  double* shares;

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    return classify_weight(rows[row].widened(index));
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return explain_weights(rows[row], row, inspection);
  }
};

} // namespace mylib
