// sample_logits. See Note [One threshold].
#include "cuda/logits/first_pass.cuh"
#include "cuda/tree/draws.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
void draw_tokens(const Checked<LogitsJob>& job, const Launcher& launcher) {
  LogitSampler<Value> sampler{job};
  if (launcher.plan.searchers == Searchers::kNobody) {
    return draw_from_tiles(
        sampler, launcher, [&](const auto& tree) { launch_wide_first_pass(tree, launcher); });
  }
  const int64_t rows = job.rows.count;
  const Workspace workspace(
      launcher, array_of(sampler.thresholds, rows),
      array_of(sampler.strand_tops, rows * sampler.strands()));
  filter_rows(sampler, launcher);
  if (launcher.plan.shape == Shape::kStoredBuckets) {
    draw_from_stored_buckets(sampler, launcher);
  }
}

} // namespace

template <>
Fault run(const LogitsJob& job, const Context& context) {
  const Operation operation = job.may_filter() ? Operation::kFilteredLogits : Operation::kLogits;
  const Problem problem = problem_of(operation, job, job.draws.count);
  return run_checked(job, context, problem, with_value_type(job.rows, []<class Value>(Value) {
                       return &draw_tokens<Value>;
                     }));
}

} // namespace mylib::cuda
