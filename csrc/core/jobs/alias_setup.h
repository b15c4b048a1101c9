// Builds an alias table for each row of weights.
#pragma once

#include "core/jobs/job.h"
#include "core/weights.h"

namespace mylib {

// Column c of a table keeps its own category with probability shares[c], else gives aliases[c].
struct AliasSetupJob {
  Rows rows;
  // A table has no masked form.
  OnInvalid on_invalid;
  int64_t* aliases;
  double* shares;

  MYLIB_INLINE int64_t length() const {
    return rows.length();
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    return classify_weight(rows[row].widened(index));
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return explain_weights(rows[row], row, inspection);
  }
};

} // namespace mylib
