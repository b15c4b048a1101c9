// Scores given tokens, and finds each row's entropy and best tokens.
#pragma once

#include "core/jobs/sample_logits.h"

namespace mylib {

struct IgnoredToken {
  bool is_set = false;
  int64_t token = 0;

  MYLIB_INLINE bool is(int64_t other) const {
    return is_set && other == token;
  }
};

// What Note [Gradient] needs of a row beside its logits. Python reads it too, from a row of a
// float64 tensor, or of one that holds the same bits as int64.
struct RowSummary {
  double top;
  // The kept weights' sum, or 0 for a row without a gradient.
  double total;
  // The entropy, less the logarithm of the total.
  double mean_depth;
  double temperature;
  double least_kept;
  double last_tie;

  MYLIB_INLINE bool has_gradient() const {
    return total > 0;
  }

  template <class Value>
  MYLIB_INLINE Threshold<Value> threshold() const {
    return {Value(least_kept), int64_t(lesser(0x1p62, greater(-1.0, last_tie)))};
  }
};

// A job on logits that is given some tokens of each row.
struct GivenTokensJob : LogitsJob {
  const int64_t* tokens;
  int64_t tokens_per_row;
  IgnoredToken ignored;

  MYLIB_INLINE int64_t stored_token(int64_t row, int64_t column) const {
    return Indices{tokens, 1}.at(row * tokens_per_row + column);
  }
};

// It draws nothing: `draws.count` is the widest result's width.
struct TokenLogprobsJob : GivenTokensJob {
  // Whether a token may be -1.
  bool allows_padding = true;
  float* entropies;
  // Each of these is null where it is not wanted.
  int64_t* ranks = nullptr;
  RowSummary* summaries = nullptr;
  int64_t top_n;
  int64_t* top_tokens = nullptr;
  float* top_logprobs = nullptr;
  // Whether a row that keeps more than `top_n` tokens is invalid.
  bool wants_all_kept = false;
  // What messages call each row, where the rows are a part of the caller's.
  const int64_t* row_numbers = nullptr;

  // One more shows that a row keeps too many.
  MYLIB_INLINE int64_t best_to_find() const {
    return top_n + wants_all_kept;
  }

  void take_tokens(const int64_t* given, int64_t per_row, int64_t best) {
    tokens = given;
    tokens_per_row = per_row;
    top_n = best;
    draws = {nullptr, greater<int64_t>(1, greater(per_row, best))};
  }

  // Read once, since it indexes the row. -1 if it is not to be scored, and less if it is invalid.
  MYLIB_INLINE int64_t token(int64_t row, int64_t column) const {
    const int64_t own = stored_token(row, column);
    return ignored.is(own) ? -1 : own < length() && own >= -int{allows_padding} ? own : -2;
  }

  // Whether it has tokens, and all are ignored. Such a row is never invalid.
  MYLIB_INLINE bool is_ignored(int64_t row) const {
    bool are_all = ignored.is_set && tokens_per_row > 0;
    for (int64_t column = 0; are_all && column < tokens_per_row; ++column) {
      are_all = ignored.is(stored_token(row, column));
    }
    return are_all;
  }

  MYLIB_INLINE void write_ignored(int64_t row) const {
    for (int64_t column = 0; column < tokens_per_row; ++column) {
      logprobs[row * tokens_per_row + column] = 0;
    }
    write_ignored_entropy(row);
  }

  MYLIB_INLINE void write_ignored_entropy(int64_t row) const {
    entropies[row] = 0;
    summaries[row] = {};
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
    logprobs[place] = token >= 0 ? logprob : ignored.is(stored_token(row, column)) ? 0 : kNan;
    if (ranks) {
      ranks[place] = token < 0 ? -1 : above + 1;
    }
  }

  // `depths` is the sum of the tiles' `depths_in_row`. See Note [Entropy].
  template <class Value>
  MYLIB_INLINE void write_entropy(
      int64_t row, Node root, double log_total, uint64_t depths, Threshold<Value> threshold) const {
    const double mean_depth = depths * kLn2 / (Masses(length()).unit * root.sum);
    entropies[row] = log_total + mean_depth;
    if (summaries) {
      const double temperature = settings[kTemperature].at(row);
      const double last_tie = threshold.last_tie;
      summaries[row] = {root.top, root.sum, mean_depth, temperature, threshold.value, last_tie};
      summaries[row].total *= temperature > 0;
    }
  }

  MYLIB_INLINE void write_top(int64_t row, int64_t column, int64_t token, float logprob) const {
    top_tokens[row * top_n + column] = token;
    if (top_logprobs) {
      top_logprobs[row * top_n + column] = logprob;
    }
  }

  MYLIB_INLINE void mask(int64_t row, int64_t column) const {
    if (column == 0) {
      entropies[row] = kNan;
    }
    if (column < tokens_per_row) {
      logprobs[row * tokens_per_row + column] = kNan;
    }
    if (column < tokens_per_row && ranks) {
      ranks[row * tokens_per_row + column] = -1;
    }
    if (column == 0 && summaries) {
      summaries[row] = {};
    }
    if (column < top_n) {
      write_top(row, column, -1, kNan);
    }
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    Fault fault = LogitsJob::explain(row, inspection);
    for (int64_t column = 0; fault.cause == Cause::kChanged && column < tokens_per_row; ++column) {
      if (token(row, column) < -1) {
        const Cause cause = allows_padding ? Cause::kBadToken : Cause::kBadCategory;
        fault = {cause, row, column, 0, stored_token(row, column), length()};
      }
    }
    if (fault.cause == Cause::kChanged && wants_all_kept) {
      fault = {Cause::kTooManyKeptTokens, row, 0, 0, 0, top_n};
    }
    fault.row = row_numbers ? row_numbers[row] : row;
    return fault;
  }
};

} // namespace mylib
