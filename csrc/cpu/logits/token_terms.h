// The tokens' part of Note [Gradient], for few tokens or for sorted ones.
#pragma once

#include <utility>

#include "core/jobs/logit_gradient.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Term>
double sum_by_strands(int64_t begin, int64_t end, Term term) {
  double sums[kStrands] = {};
  for (int64_t place = begin; place < end; ++place) {
    sums[uint64_t(place - begin) % kStrands] += term(place);
  }
  return fold_by_halves(sums);
}

// The sum of g over a row's kept tokens. logit_of(token) gives a filtered logit.
template <class LogitOf>
MYLIB_INLINE double token_sum(const LogitGradientJob& job, int64_t row, LogitOf logit_of) {
  if (!job.order) {
    return job.token_sum(row, logit_of);
  }
  constexpr int64_t kChunk = LogitGradientJob::kColumnsPerChunk;
  return sum_by_strands(0, divide_up(job.tokens_per_row, kChunk), [&](int64_t chunk) {
    const int64_t end = lesser((chunk + 1) * kChunk, job.tokens_per_row);
    return sum_by_strands(chunk * kChunk, end, [&](int64_t column) {
      return job.kept_gradient(row, column, logit_of);
    });
  });
}

// Calls add(token - first, term) in order, for the tokens in [first, first + size).
template <class Add>
MYLIB_INLINE void add_token_terms(
    const LogitGradientJob& job, int64_t row, int64_t first, int size, Add add) {
  const auto add_own = [&](int64_t token, float term) {
    if (uint64_t(token - first) < uint64_t(size)) {
      add(token - first, term);
    }
  };
  if (!job.order) {
    return job.add_token_terms(row, add_own);
  }
  const auto gradient_at = [&](int64_t column) { return job.logprob_gradient(row, column); };
  const int64_t end = job.column_after(row, first + size - 1);
  for (int64_t column = job.column_after(row, first - 1); column < end;) {
    const int64_t token = job.token(row, column);
    if (column + kStrands < end && token >= 0 && job.token(row, column + kStrands) == token) {
      const int64_t begin = std::exchange(column, job.column_after(row, token, column + kStrands));
      add_own(token, sum_by_strands(begin, column, gradient_at));
    } else {
      add_own(token, gradient_at(column++));
    }
  }
}

} // namespace mylib::cpu::MYLIB_ISA
