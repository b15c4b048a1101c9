// What most operators on logits start from: each row's threshold and root.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// The sampler that it returns has the `roots`.
template <class Value>
LogitSampler<Value> with_roots(const LogitsJob& logits, Launcher& launcher);

// For a plan that finds the roots. `results` is how many a thread would write, if it served a row
// alone.
inline Problem problem_of_roots(const LogitsJob& logits, int64_t results = 1) {
  return problem_of(Operation::kRoots, Operation::kFilteredRoots, logits, results);
}

} // namespace mylib::cuda
