// Draws from logits, after a temperature and filters.
#pragma once

#include "core/filters.h"
#include "core/jobs/job.h"

namespace mylib {

// A number, or a tensor with one entry per row.
struct PerRowNumber {
  enum class Kind : int { kConstant, kFloats, kInt32, kInt64 };

  double constant = 0;
  Kind kind = Kind::kConstant;
  Row entries = {};

  MYLIB_INLINE double at(int64_t row) const {
    switch (kind) {
      case Kind::kConstant:
        return constant;
      case Kind::kFloats:
        return entries.widened(row);
      case Kind::kInt32:
        return static_cast<const int32_t*>(entries.data)[row * entries.stride];
      case Kind::kInt64:
        break;
    }
    return static_cast<const int64_t*>(entries.data)[row * entries.stride];
  }
};

struct LogitsJob : SamplingJob {
  PerRowNumber settings[kFilterCount];
  FilterRules rules;
  // Where the host knows every row's settings.
  bool has_shared_filters = false;
  Filters shared_filters = {};
  // Its first row has no data in a call without a mask.
  Rows masks = {};
  bool are_masks_packed = false;
  // Shaped like the draws, or null.
  float* logprobs = nullptr;

  MYLIB_INLINE TokenMask token_mask(int64_t row) const {
    if (!masks.first.data) {
      return {};
    }
    const int64_t covered = masks.length() * (are_masks_packed ? 32 : 1);
    return {masks[row].data, masks.first.stride, are_masks_packed, lesser(covered, length())};
  }

  MYLIB_INLINE Settings settings_of(int64_t row) const {
    Settings own;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      own.values[filter] = settings[filter].at(row);
    }
    return own;
  }

  MYLIB_INLINE Filters filters(int64_t row) const {
    return has_shared_filters ? shared_filters : Filters(settings_of(row), rules, length());
  }

  // Works the filters out once, if the rows share them. The rows and the settings must be final.
  void derive_shared_filters() {
    for (const PerRowNumber& setting : settings) {
      if (setting.kind != PerRowNumber::Kind::kConstant) {
        return;
      }
    }
    shared_filters = filters(0);
    has_shared_filters = true;
  }

  // Whether some row may need a threshold, without reading a tensor.
  bool may_filter() const {
    return !has_shared_filters || shared_filters.has_threshold();
  }

  // `root` holds the row's largest logit, and the kept weights' sum relative to it.
  template <class Value>
  MYLIB_INLINE void write_logprob(
      const LogitRow<Value>& logits, Tempering tempering, Node root, int64_t row, int64_t column)
      const {
    const Value logit = logits.unfiltered(draws.of_row(row)[column]);
    logprobs[row * draws.count + column] = tempering.log_probability(logit, root);
  }

  MYLIB_INLINE void mask(int64_t row, int64_t column) const {
    SamplingJob::mask(row, column);
    if (logprobs) {
      logprobs[row * draws.count + column] = kNan;
    }
  }

  MYLIB_INLINE double logit_at(int64_t row, int64_t index) const {
    return token_mask(row).allows(index) ? rows[row].widened(index) : -kInfinity<double>;
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    const double logit = logit_at(row, index);
    return !(logit < kInfinity<double>) ? Entry::kBad
        : logit > -kInfinity<double>    ? Entry::kDrawable
                                        : Entry::kUndrawable;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const Fault fault = settings_of(row).fault(row);
    if (fault.cause != Cause::kNone) {
      return fault;
    }
    if (inspection.first_bad == kNowhere) {
      return {inspection.drawable == 0 ? Cause::kAllLogitsMasked : Cause::kChanged, row};
    }
    const double logit = logit_at(row, inspection.first_bad);
    const Cause cause = logit < kInfinity<double> ? Cause::kChanged : Cause::kBadLogit;
    return {cause, row, inspection.first_bad, logit};
  }
};

} // namespace mylib
