// The gradient of tokens' log-probabilities and of the entropy, with respect to the logits.
//
// Note [Gradient]
// With p the filtered probabilities, H the entropy, T the temperature, and g and h the gradients
// that arrive, a kept logit i gets (g (1[i = token] - p_i) - h p_i (ln p_i + H)) / T. Any other
// gets 0. The terms in p_i are its weight times a line in its exponent, so a row needs two
// coefficients. Each token's g is then added in the tokens' order.
//
// A row's tokens are sorted if they are many, and their sums then have an order that a GPU can
// follow in parallel. A sum by strands adds every 32nd term in double, and folds those by halves.
//  - The sum of all g is by strands within each chunk of columns, and then over the chunks.
//  - The g of a token that is repeated more than 32 times are first summed by strands.
#pragma once

#include "core/jobs/token_logprobs.h"

namespace mylib {

template <class Value>
struct RowGradient {
  LogitRow<Value> logits;
  Tempering tempering;
  Value top;
  float intercept;
  float slope;
  float inverse_temperature;

  // Before the tokens' terms and `finished`.
  MYLIB_INLINE float of_exponent(float exponent) const {
    return shared_exp2(exponent) * fmaf(greater(exponent, -127.0f), slope, intercept);
  }

  // For a filtered logit. A removed one gets 0, even if the gradient that arrives is not finite.
  MYLIB_INLINE float finished(Value logit, float sum) const {
    return logit > -kInfinity<Value> ? sum * inverse_temperature : 0;
  }
};

// It checks no value, and takes its settings from the summaries.
struct LogitGradientJob : GivenTokensJob {
  static constexpr int64_t kMostUnsortedTokens = 8;
  static constexpr int64_t kColumnsPerChunk = 256;

  // Where each of the sorted tokens came from, or null if they are not sorted.
  const int64_t* order = nullptr;
  const RowSummary* summaries;
  // Either may be null for zeros.
  const float* logprob_gradients;
  const float* entropy_gradients;
  // Contiguous, in the logits' dtype.
  void* gradients;

  // -1 for one that adds nothing.
  MYLIB_INLINE int64_t token(int64_t row, int64_t column) const {
    const int64_t own = stored_token(row, column);
    return own >= 0 && own < length() && !ignored.is(own) ? own : -1;
  }

  MYLIB_INLINE float logprob_gradient(int64_t row, int64_t column) const {
    const int64_t first = row * tokens_per_row;
    return logprob_gradients[first + (order ? order[first + column] : column)];
  }

  // For sorted tokens: the first column from `start` on whose token is above this one.
  MYLIB_INLINE int64_t column_after(int64_t row, int64_t token, int64_t start = 0) const {
    return bisect(start, tokens_per_row, [&](auto own) { return stored_token(row, own) <= token; });
  }

  // A column's g, or 0 if its token is not kept. logit_of(token) gives a filtered logit.
  template <class LogitOf>
  MYLIB_INLINE float kept_gradient(int64_t row, int64_t column, LogitOf logit_of) const {
    const int64_t own = token(row, column);
    const float gradient = logprob_gradient(row, column);
    return own >= 0 && logit_of(own) > -kInfinity<double> ? gradient : 0;
  }

  // For unsorted tokens.
  template <class LogitOf>
  MYLIB_INLINE double token_sum(int64_t row, LogitOf logit_of) const {
    double sum = 0;
    for (int64_t column = 0; column < tokens_per_row; ++column) {
      sum += kept_gradient(row, column, logit_of);
    }
    return sum;
  }

  // The same. Calls add(token, g) for each that is scored.
  template <class Add>
  MYLIB_INLINE void add_token_terms(int64_t row, Add add) const {
    for (int64_t column = 0; column < tokens_per_row; ++column) {
      if (const int64_t own = token(row, column); own >= 0) {
        add(own, logprob_gradient(row, column));
      }
    }
  }

  // Under the threshold that the forward pass found.
  template <class Value>
  MYLIB_INLINE LogitRow<Value> logits_of(int64_t row) const {
    return {rows[row], token_mask(row), summaries[row].threshold<Value>()};
  }

  template <class Value>
  MYLIB_INLINE RowGradient<Value> gradient_of(
      int64_t row, const LogitRow<Value>& logits, double token_sum) const {
    const RowSummary& summary = summaries[row];
    const double of_entropy = entropy_gradients ? entropy_gradients[row] : 0;
    const double share = -1 / summary.total;
    return {
        logits,
        Tempering(summary.temperature),
        Value(summary.top),
        float((token_sum + of_entropy * summary.mean_depth) * share),
        float(of_entropy * kLn2 * share),
        float(lesser<double>(1 / summary.temperature, kLargest<float>))};
  }

  // Calls use(a pointer to the row's gradient, of the stored type).
  template <class Value, class Use>
  MYLIB_INLINE void visit_gradients(int64_t row, Use use) const {
    rows.first.visit<Value>([&]<class Stored>(const Stored*) {
      use(static_cast<Stored*>(gradients) + row * length());
    });
  }
};

} // namespace mylib
