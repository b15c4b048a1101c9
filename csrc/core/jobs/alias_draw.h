// Draws from alias tables.
#pragma once

#include "core/jobs/job.h"

namespace mylib {

// One row's table.
struct AliasColumns {
  const double* shares;
  int64_t share_stride;
  const int64_t* aliases;
  int64_t alias_stride;

  MYLIB_INLINE const double& share(int64_t column) const {
    return shares[column * share_stride];
  }

  MYLIB_INLINE const int64_t& alias(int64_t column) const {
    return aliases[column * alias_stride];
  }
};

// Its rows are the tables' float64 shares.
struct AliasDrawJob : SamplingJob {
  const int64_t* aliases;
  int64_t alias_row_stride;
  int64_t alias_stride;

  MYLIB_INLINE AliasColumns table(int64_t row) const {
    const Row shares = locate(row).values;
    return {
        static_cast<const double*>(shares.data), shares.stride, aliases + row * alias_row_stride,
        alias_stride};
  }

  // A larger table is checked in the columns that are drawn, which keeps a draw's time constant.
  MYLIB_INLINE bool is_checked_whole() const {
    return rows.count <= 1024 && rows.count * length() <= 1024;
  }

  MYLIB_INLINE bool is_valid_column(double share, int64_t alias) const {
    return (share >= 0) & (share <= 1) & (uint64_t(alias) < uint64_t(length()));
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t column) const {
    const AliasColumns own = table(row);
    return is_valid_column(own.share(column), own.alias(column)) ? Entry::kDrawable : Entry::kBad;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const int64_t column = lesser(inspection.first_bad, length() - 1);
    const int64_t alias = table(row).alias(column);
    const double share = table(row).share(column);
    if (!is_valid_column(0, alias)) {
      return {Cause::kBadAlias, row, column, 0, alias, length()};
    }
    return {is_valid_column(share, 0) ? Cause::kChanged : Cause::kBadShare, row, column, share};
  }
};

} // namespace mylib
