// sample_logits. See Note [One threshold].
#include "cuda/logits/short_logits.cuh"
#include "cuda/logits/thresholds.cuh"
#include "cuda/tree/draws.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    draw_from_short_logits(const __grid_constant__ Checked<LogitsJob> job) {
  await_earlier_kernels();
  serve_short_logits<Value>(job, [&](int64_t row, const ShortLogits<Value>& logits) {
    const auto tile = logits.weigh();
    const Node root = {tile.total(), logits.top()};
    draw_in_thread(job, row, tile, root.sum, [&](int64_t column, int index) {
      job.draws.of_row(row)[column] = index;
      if (job.logprobs) {
        job.write_logprob(LogitRow<Value>{job.rows[row]}, logits.tempering(), root, row, column);
      }
    });
    return true;
  });
}

template <class Value>
void draw_tokens(const Checked<LogitsJob>& job, Launcher& launcher) {
  const Plan& plan = launcher.plan;
  const LogitSampler<Value> sampler{job};
  if (plan.shape == Shape::kThreadPerRow) {
    launcher.launch<draw_from_short_logits<Value>>(short_logits_grid<Value>(job), job);
  } else if (!job.may_filter()) {
    draw_from_tiles(sampler, launcher);
  } else if (plan.shape == Shape::kStoredBuckets) {
    draw_from_stored_buckets(filter_rows(sampler, Wanted::kThresholds, launcher).sampler, launcher);
  } else if (job.draws.count * kWarp > 2 * plan.row_threads && job.length() > kTile) {
    // The row's own block would take longer over so many draws than another launch does.
    launch_warp_per_draw(filter_rows(sampler, Wanted::kNodes, launcher), launcher);
  } else {
    filter_rows(sampler, Wanted::kDraws, launcher);
  }
}

} // namespace

template <>
Fault run(const LogitsJob& job, const Context& context) {
  const Problem problem =
      problem_of(Operation::kLogits, Operation::kFilteredLogits, job, job.draws.count);
  const auto serve = job.rows.are_double() ? draw_tokens<double> : draw_tokens<float>;
  return run_checked(job, context, problem, serve, Key::kReadByEachDraw);
}

} // namespace mylib::cuda
