// What most operators on logits start from: each row's threshold and root.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// The sampler that it returns has the `roots`.
template <class Value>
LogitSampler<Value> with_roots(const LogitsJob& logits, Launcher& launcher);

// Calls use(a zero of the logits' Value, checked job, launcher), with a plan that finds the roots.
// `results` is how many a thread would write, if it served a row alone.
template <class Job, class Use>
Fault run_on_logits(
    const Job& job, const LogitsJob& logits, int64_t results, const Context& context, Use use) {
  const Problem problem = problem_of(Operation::kRoots, Operation::kFilteredRoots, logits, results);
  return run_checked(job, context, problem, [&](const Checked<Job>& checked, Launcher& launcher) {
    with_value_type(logits.rows, [&](auto zero) { use(zero, checked, launcher); });
  });
}

} // namespace mylib::cuda
