// sample_logits by Note [Gumbel race].
#include "core/jobs/logit_race.h"
#include "cuda/logits/contenders.cuh"
#include "cuda/logits/roots.cuh"
#include "cuda/multinomial/shortfall.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct RaceTask {
  Checked<LogitRaceJob> job;
  Contenders<Value, true> contenders;
};

// Called by a whole warp.
__device__ void reject_with_count(const Checked<LogitRaceJob>& job, int64_t row, int64_t kept) {
  if (lane() == 0) {
    job.note_shortfall(row, kept);
  }
  __syncwarp();
  reject(job, row);
}

template <class Value>
__global__ void __launch_bounds__(kThreads, sizeof(Value) == 4 ? 2 : 1)
    race_tokens(const __grid_constant__ RaceTask<Value> task) {
  const Checked<LogitRaceJob>& job = task.job;
  task.contenders.for_each_row([&](int64_t row, const Shortlist<Contender>& winners) {
    const Node root = task.contenders.sampler().roots[row];
    if (!is_valid_total(root.sum)) {
      if (root.sum == 0 && job.pads_empty_row(row)) {
        mask_columns(job, row, threadIdx.x, blockDim.x);
      } else if (warp_in_block() == 0) {
        reject_with_count(job, row, 0);
      }
      return;
    }
    if (winners.count() < job.draws.count && job.on_shortfall == OnShortfall::kError) {
      if (warp_in_block() == 0) {
        reject_with_count(job, row, winners.count());
      }
      return;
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
void race(Value, const Checked<LogitRaceJob>& job, Launcher& launcher) {
  Contenders<Value, true>::template launch<race_tokens<Value>>(
      RaceTask<Value>{job, {with_roots<Value>(job, launcher), job.draws.count, launcher}},
      launcher);
}

} // namespace

template <>
Fault run(const LogitRaceJob& job, const Context& context) {
  return run_on_logits(job, job, 1, context, [](auto&... arguments) { race(arguments...); });
}

} // namespace mylib::cuda
