// sample_logits by Note [Gumbel race].
#include "core/jobs/logit_race.h"
#include "cuda/logits/contenders.cuh"
#include "cuda/logits/thresholds.cuh"
#include "cuda/multinomial/shortfall.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct RaceTask {
  Checked<LogitRaceJob> job;
  Contenders<Value, true> contenders;
};

template <class Value>
__global__ void __launch_bounds__(kThreads, sizeof(Value) == 4 ? 2 : 1)
    race_tokens(const __grid_constant__ RaceTask<Value> task) {
  await_earlier_kernels();
  const Checked<LogitRaceJob>& job = task.job;
  task.contenders.for_each_row([&](int64_t row, const Shortlist<Contender>& winners) {
    const Node root = task.contenders.sampler().roots[row];
    if (root.sum == 0 && job.pads_empty_row(row)) {
      return mask_columns(job, row, threadIdx.x, blockDim.x);
    }
    const bool is_short = winners.count() < job.draws.count;
    if (!is_valid_total(root.sum) || (is_short && job.on_shortfall == OnShortfall::kError)) {
      by_first_thread([&] { job.note_shortfall(row, winners.count()); });
      return reject_by_block(job, row);
    }
    const LogitSource<Value> source = task.contenders.sampler().source(row);
    for (int64_t column = threadIdx.x; column < winners.count(); column += blockDim.x) {
      job.draws.of_row(row)[column] = winners[column].index;
      if (job.logprobs) {
        job.write_logprob(source.row, source.tempering, root, row, column);
      }
    }
    __syncthreads();
    if (job.on_shortfall != OnShortfall::kFill) {
      mask_columns(job, row, winners.count() + threadIdx.x, blockDim.x);
    } else if (warp_in_block() == 0) {
      fill_shortfall(
          job, row, winners.count(),
          [&](int64_t token) { return source.row.filtered(token) == -kInfinity<Value>; },
          [&](int64_t column, int64_t token) { job.write_filler(row, column, token); });
    }
  });
}

template <class Value>
void race(const Checked<LogitRaceJob>& job, Launcher& launcher) {
  Contenders<Value, true>::template launch<race_tokens<Value>>(
      RaceTask<Value>{
          job, {LogitTree<Value>(with_roots<Value>(job, launcher)), job.draws.count, launcher}},
      launcher);
}

} // namespace

template <>
Fault run(const LogitRaceJob& job, const Context& context) {
  const auto serve = job.rows.are_double() ? race<double> : race<float>;
  return run_checked(job, context, problem_of_roots(job), serve);
}

} // namespace mylib::cuda
