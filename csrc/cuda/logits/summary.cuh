// What the operators on logits start from: each row's threshold and root.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

template <class Value>
struct Summary : LogitSampler<Value> {
  // A bad row's total is not valid. It is 0 if every logit is -inf.
  Node* roots = nullptr;
};

// Calls use(summary, checked job, launcher) while the summary of `logits` lives.
template <class Job, class Use>
Fault run_on_summary(const Job& job, const LogitsJob& logits, const Context& context, Use use) {
  const Problem problem = problem_of(Operation::kSummary, logits, 1);
  return run_checked(
      job, context, problem, [&](const Checked<Job>& checked, const Launcher& launcher) {
        with_value_type(logits.rows, [&]<class Value>(Value) {
          Summary<Value> summary{{{logits, nullptr}}};
          summary.job.draws.count = 1;
          const int64_t rows = logits.rows.count;
          const Workspace workspace(
              launcher, array_of(summary.thresholds, rows),
              array_of(summary.strand_tops, rows * summary.strands()),
              array_of(summary.roots, rows));
          filter_rows<Value>(summary, launcher, summary.roots);
          use(summary, checked, launcher);
        });
      });
}

} // namespace mylib::cuda
