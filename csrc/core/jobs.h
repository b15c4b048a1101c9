// What an operator asks of a device: checked arguments on raw pointers, free of torch.
#pragma once

#include "core/faults.h"
#include "core/philox.h"
#include "core/rows.h"
#include "core/softmax.h"

namespace mylib {

enum class OnShortfall : int { kError, kPad, kFill };

template <class Value>
MYLIB_INLINE bool is_valid_weight(Value weight) {
  return (weight >= 0) & (weight <= kLargest<Value>);
}

// `count` indices a row. Column j holds draw number first + j * step of the row's stream.
struct Draws {
  int64_t* indices;
  int64_t count;
  int64_t first = 0;
  int64_t step = 1;

  MYLIB_INLINE int64_t* of_row(int64_t row) const {
    return indices + row * count;
  }

  MYLIB_INLINE uint64_t number(int64_t column) const {
    return first + column * step;
  }

  // Writes -1 to columns start, start + stride, ... of a row.
  MYLIB_INLINE void mask(int64_t row, int64_t start, int stride) const {
    for (int64_t column = start; column < count; column += stride) {
      of_row(row)[column] = -1;
    }
  }
};

// Every job has `on_invalid`, `mask`, and for Note [Detect, then explain] `length`, `classify` and
// `explain`.
struct WeightsJob {
  Rows rows;
  OnInvalid on_invalid;

  MYLIB_INLINE int64_t length() const {
    return rows.length();
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    const double weight = rows[row].widened(index);
    return !is_valid_weight(weight) ? Entry::kBad
        : weight > 0                ? Entry::kDrawable
                                    : Entry::kUndrawable;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    if (inspection.first_bad == kNowhere) {
      return {Cause::kNoPositiveWeight, row};
    }
    const double weight = rows[row].widened(inspection.first_bad);
    const bool is_finite = is_valid_weight(-weight);
    const Cause cause = is_finite ? Cause::kNegativeWeight : Cause::kNonFiniteWeight;
    return {cause, row, inspection.first_bad, weight};
  }
};

struct MultinomialJob : WeightsJob {
  Seeding seeding;
  Draws draws;
  bool replacement;
  OnShortfall on_shortfall;

  MYLIB_INLINE void mask(int64_t row, int64_t start, int stride) const {
    draws.mask(row, start, stride);
  }

  MYLIB_INLINE bool is_race() const {
    return !replacement && draws.count > 1;
  }

  // Whether a row of valid weights, `positives` of them positive, is served.
  MYLIB_INLINE bool accepts(int64_t positives) const {
    if (replacement || on_shortfall == OnShortfall::kFill) {
      return positives > 0;
    }
    return on_shortfall == OnShortfall::kPad || positives >= draws.count;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    if (inspection.first_bad == kNowhere && inspection.drawable > 0) {
      return {Cause::kTooFewPositiveWeights, row, 0, double(inspection.drawable), draws.count};
    }
    return WeightsJob::explain(row, inspection);
  }
};

// Column c of a table keeps its own category with probability shares[c], else gives aliases[c].
struct AliasSetupJob : WeightsJob {
  int64_t* aliases;
  double* shares;

  // A table has no masked form.
  MYLIB_INLINE void mask(int64_t, int64_t, int) const {}
};

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;

  MYLIB_INLINE const T& at(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

struct AliasDrawJob {
  Matrix<double> shares;
  Matrix<int64_t> aliases;
  int64_t rows;
  int64_t columns;
  OnInvalid on_invalid;
  Seeding seeding;
  Draws draws;

  MYLIB_INLINE int64_t length() const {
    return columns;
  }

  MYLIB_INLINE void mask(int64_t row, int64_t start, int stride) const {
    draws.mask(row, start, stride);
  }

  // A larger table is checked in the columns that are drawn, which keeps a draw's time constant.
  MYLIB_INLINE bool is_checked_whole() const {
    return rows * columns <= 1024;
  }

  MYLIB_INLINE bool is_valid_column(double share, int64_t alias) const {
    return (share >= 0) & (share <= 1) & (uint64_t(alias) < uint64_t(columns));
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t column) const {
    const bool is_valid = is_valid_column(shares.at(row, column), aliases.at(row, column));
    return is_valid ? Entry::kDrawable : Entry::kBad;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const int64_t column = lesser(inspection.first_bad, columns - 1);
    const int64_t alias = aliases.at(row, column);
    if (!is_valid_column(0, alias)) {
      return {Cause::kBadAlias, row, column, double(alias), columns};
    }
    return {Cause::kBadShare, row, column, shares.at(row, column)};
  }
};

// A number, or a tensor with one entry a row.
struct PerRowNumber {
  enum class Kind : int { kConstant, kFloats, kInt32, kInt64 };

  double constant = 0;
  Kind kind = Kind::kConstant;
  Row entries = {};

  // The constant, or `if_varying` for a tensor.
  double constant_or(double if_varying) const {
    return kind == Kind::kConstant ? constant : if_varying;
  }

  MYLIB_INLINE double at(int64_t row) const {
    switch (kind) {
      case Kind::kConstant:
        return constant;
      case Kind::kFloats:
        return entries.widened(row);
      case Kind::kInt32:
        return static_cast<const int32_t*>(entries.data)[row * entries.stride];
      default:
        return static_cast<const int64_t*>(entries.data)[row * entries.stride];
    }
  }
};

struct LogitsJob {
  Rows rows;
  OnInvalid on_invalid;
  PerRowNumber temperature;
  PerRowNumber top_k;
  PerRowNumber top_p;
  PerRowNumber min_p;
  Seeding seeding;
  Draws draws;
  // Shaped like the draws, or null.
  float* logprobs;

  MYLIB_INLINE int64_t length() const {
    return rows.length();
  }

  MYLIB_INLINE void mask(int64_t row, int64_t start, int stride) const {
    draws.mask(row, start, stride);
    for (int64_t column = start; logprobs && column < draws.count; column += stride) {
      logprobs[row * draws.count + column] = kNan;
    }
  }

  // These two say what some row may need, without reading a tensor.
  bool may_filter() const {
    const Filters worst = {
        temperature.constant_or(1), top_k.constant_or(1), top_p.constant_or(0),
        min_p.constant_or(1)};
    return worst.has_filter(length());
  }

  bool may_have_top_p_alone() const {
    const Filters worst = {1, top_k.constant_or(0), top_p.constant_or(0), 0};
    return worst.has_top_p() && !worst.has_top_k(length());
  }

  MYLIB_INLINE Filters settings(int64_t row) const {
    return {temperature.at(row), top_k.at(row), top_p.at(row), min_p.at(row)};
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    const double logit = rows[row].widened(index);
    return !(logit < kInfinity<double>) ? Entry::kBad
        : logit > -kInfinity<double>    ? Entry::kDrawable
                                        : Entry::kUndrawable;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const Fault fault = settings(row).fault(row);
    if (fault.cause != Cause::kNone) {
      return fault;
    }
    if (inspection.first_bad == kNowhere) {
      return {Cause::kAllLogitsMasked, row};
    }
    return {Cause::kBadLogit, row, inspection.first_bad, rows[row].widened(inspection.first_bad)};
  }
};

// One device's kernels. Each returns the first bad row's fault, if the host is to raise it.
struct Kernels {
  Fault (*multinomial)(const MultinomialJob&);
  Fault (*alias_setup)(const AliasSetupJob&);
  Fault (*alias_draw)(const AliasDrawJob&);
  Fault (*sample_logits)(const LogitsJob&);
};

} // namespace mylib
