// Writes the log-probabilities of every token, after the filters.
#pragma once

#include "core/jobs/sample_logits.h"

namespace mylib {

// It draws nothing: `draws.count` is the row's length, and `logprobs` the result.
struct LogSoftmaxJob : LogitsJob {
  MYLIB_INLINE void mask(int64_t row, int64_t column) const {
    logprobs[row * length() + column] = kNan;
  }
};

} // namespace mylib
