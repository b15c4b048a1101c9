// A short row of logits that one thread takes through its filters. See Note [One threshold].
#pragma once

#include "core/jobs/sample_logits.h"
#include "cuda/tree/short_rows.cuh"

namespace mylib::cuda {

// Quickselect among `count` logits, which it overwrites.
template <class Value>
__device__ Crossing<Value> select_in_thread(
    Value* logits, int count, uint64_t needed, const Measure<Value>& measure) {
  while (count > 0) {
    const Value pivot = logits[count / 2];
    uint64_t above = 0;
    uint64_t through = 0;
#pragma unroll 2
    for (int place = 0; place < count; ++place) {
      const uint64_t own = measure(logits[place]);
      above += logits[place] > pivot ? own : 0;
      through += logits[place] >= pivot ? own : 0;
    }
    if (above < needed && through >= needed) {
      return Crossing<Value>::at(pivot, needed - above);
    }
    const bool lies_above = above >= needed;
    needed -= lies_above ? 0 : through;
    int kept = 0;
#pragma unroll 2
    for (int place = 0; place < count; ++place) {
      const Value logit = logits[place];
      logits[kept] = logit;
      kept += lies_above ? logit > pivot : logit < pivot;
    }
    count = kept;
  }
  return Crossing<Value>::nowhere(needed);
}

template <class Value>
class ShortLogits {
 public:
  // Called by a whole warp. It loads the row, and makes the removed logits -inf.
  __device__ ShortLogits(const LogitsJob& job, int64_t row, const StagedRows<Value>& staged)
      : logits_(staged.own_row()), length_(job.length()) {
    staged.load(job.rows[row], job.token_mask(row));
    const Filters filters = job.filters(row);
    tempering_ = filters.tempering;
#pragma unroll 4
    for (int index = 0; index < length_; ++index) {
      top_ = greater_or_nan(top_, logits_[index]);
    }
    top_ = filters.is_valid ? top_ : Value(kNan);
    if (is_valid() && filters.has_threshold()) {
      threshold_ = apply_filters(filters, logits_, staged.own_scratch(), length_, top_);
    }
  }

  __device__ bool is_valid() const {
    return fabs(top_) < kInfinity<Value>;
  }

  __device__ Value& operator[](int index) const {
    return logits_[index];
  }

  __device__ Threshold<Value> threshold() const {
    return threshold_;
  }

  __device__ Tempering tempering() const {
    return tempering_;
  }

  __device__ float exponent(int index) const {
    return tempering_.exponent(logits_[index], top_);
  }

  // The total is not valid for a bad row, and 0 if every logit is -inf.
  __device__ Node root() const {
    if (!is_valid()) {
      return {top_ == -kInfinity<Value> ? 0 : kNan, top_};
    }
    return {total_of(logits_, length_, tempering_, top_), top_};
  }

  // For a valid row. The weights take the logits' place.
  __device__ auto weigh() const {
#pragma unroll 4
    for (int index = 0; index < length_; ++index) {
      logits_[index] = shared_exp2(exponent(index));
    }
    return ThreadTile(length_, [weights = logits_](int index) { return weights[index]; });
  }

  __device__ Value top() const {
    return top_;
  }

 private:
  static __device__ double total_of(
      const Value* logits, int length, Tempering tempering, Value top) {
    const auto weight_at = [=](int index) {
      return shared_exp2(tempering.exponent(logits[index], top));
    };
    return ThreadTile(length, weight_at).total();
  }

  static __device__ int find_tie(const Value* logits, int length, Value value, int number) {
    int index = 0;
    while (index < length && !(logits[index] == value && --number == 0)) {
      ++index;
    }
    return index;
  }

  static __device__ __noinline__ Threshold<Value> apply_filters(
      Filters filters, Value* logits, Value* scratch, int length, Value top) {
    FilterChain<Value> chain(filters, top);
    for (Search search = chain.next(); search.kind != Search::kNone; search = chain.next()) {
      const Measure<Value> measure(search, length, top);
      const Value least = chain.least_searched();
      int count = 0;
      for (int index = 0; index < length; ++index) {
        scratch[count] = logits[index];
        count += logits[index] >= least;
      }
      uint64_t needed = search.amount;
      switch (search.kind) {
        case Search::kTie:
          chain.keep_ties_through(find_tie(logits, length, chain.threshold().value, needed));
          continue;
        case Search::kMassOfRow:
          needed = Masses::needed(
              search.amount, total_of(logits, length, search.tempering, top) * measure.masses.unit);
          break;
        case Search::kMass: {
          uint64_t total = chain.tied_measure(measure);
          for (int place = 0; place < count; ++place) {
            total += measure(scratch[place]);
          }
          needed = Masses::needed(search.amount, total);
          break;
        }
        case Search::kCount:
        case Search::kNone:
          break;
      }
      chain.answer(select_in_thread(scratch, count, needed, measure), measure);
    }
    const auto threshold = chain.threshold().from(0);
    for (int index = 0; index < length; ++index) {
      logits[index] = threshold.applied(logits[index], index);
    }
    return chain.threshold();
  }

  Value* logits_;
  int length_;
  Value top_ = -kInfinity<Value>;
  Tempering tempering_;
  Threshold<Value> threshold_;
};

template <class Value>
Grid short_logits_grid(const LogitsJob& job) {
  return StagedRows<Value>::grid(job.rows.count, job.length(), job.may_filter());
}

// Calls serve(row, logits) with a thread for each row. A row that is bad, or for which that returns
// false, is masked and reported.
template <class Value, class Job, class Serve>
__device__ void serve_short_logits(const Checked<Job>& job, Serve serve) {
  const StagedRows<Value> staged(job.length());
  by_lanes(job.rows.count, [&](int64_t row, int rows) {
    const ShortLogits<Value> logits(job, row, staged);
    bool is_wanted = lane() < rows;
    if constexpr (requires { job.is_ignored(row); }) {
      if (is_wanted && job.is_ignored(row)) {
        job.write_ignored(row);
        is_wanted = false;
      }
    }
    const bool is_bad = is_wanted && !(logits.is_valid() && serve(row, logits));
    if (is_bad) {
      mask_columns(job, row, 0, 1);
    }
    report_first(job, row, is_bad && job.on_invalid != OnInvalid::kMask);
  });
}

} // namespace mylib::cuda
