// Scores given tokens, and finds each row's entropy and best tokens.
#pragma once

#include "core/jobs/sample_logits.h"

namespace mylib {

// It draws nothing: `draws.count` is the widest result's width.
struct TokenLogprobsJob : LogitsJob {
  const int64_t* tokens;
  int64_t tokens_per_row;
  int64_t* ranks;
  float* entropies;
  int64_t top_n;
  int64_t* top_tokens;
  float* top_logprobs;

  // Read once, since it indexes the row. Below -1 if it is out of range.
  MYLIB_INLINE int64_t token(int64_t row, int64_t column) const {
    const int64_t own =
        *static_cast<const volatile int64_t*>(tokens + row * tokens_per_row + column);
    return own < length() ? own : -2;
  }

  // `above` counts the kept logits above the token's.
  template <class Value>
  MYLIB_INLINE void write_score(
      const LogitRow<Value>& logits,
      Tempering tempering,
      Node root,
      int64_t row,
      int64_t column,
      int64_t token,
      int64_t above) const {
    const float logprob = token < 0 ? 0 : tempering.log_probability(logits.filtered(token), root);
    write_score(row, column, token, logprob, above);
  }

  MYLIB_INLINE void write_score(
      int64_t row, int64_t column, int64_t token, float logprob, int64_t above) const {
    const int64_t place = row * tokens_per_row + column;
    logprobs[place] = token < 0 ? kNan : logprob;
    ranks[place] = token < 0 ? -1 : above + 1;
  }

  // See Note [Entropy].
  MYLIB_INLINE void write_entropy(int64_t row, Node root, uint64_t depths) const {
    entropies[row] = entropy_of(root.sum, shared_log(root.sum), depths, Masses(length()));
  }

  MYLIB_INLINE void write_top(int64_t row, int64_t column, int64_t token, float logprob) const {
    top_tokens[row * top_n + column] = token;
    top_logprobs[row * top_n + column] = logprob;
  }

  MYLIB_INLINE void mask(int64_t row, int64_t column) const {
    if (column == 0) {
      entropies[row] = kNan;
    }
    if (column < tokens_per_row) {
      logprobs[row * tokens_per_row + column] = kNan;
      ranks[row * tokens_per_row + column] = -1;
    }
    if (column < top_n) {
      write_top(row, column, -1, kNan);
    }
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const Fault fault = LogitsJob::explain(row, inspection);
    for (int64_t column = 0; fault.cause == Cause::kChanged && column < tokens_per_row; ++column) {
      if (token(row, column) < -1) {
        return {Cause::kBadToken, row, column, 0, tokens[row * tokens_per_row + column], length()};
      }
    }
    return fault;
  }
};

} // namespace mylib
