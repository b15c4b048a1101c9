// sample_logits by Note [Gumbel race].
#include "core/jobs/logit_race.h"
#include "cuda/logits/heats.cuh"
#include "cuda/multinomial/shortfall.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct FinalTask {
  Checked<LogitRaceJob> job;
  Heats<Value> heats;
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
__global__ void __launch_bounds__(kThreads)
    write_winners(const __grid_constant__ FinalTask<Value> task) {
  const Checked<LogitRaceJob>& job = task.job;
  Team::whole_grid(job.rows.count).by_blocks(1, [&](int64_t row, int64_t) {
    const Node root = task.heats.summary.roots[row];
    if (!is_valid_total(root.sum)) {
      if (root.sum == 0 && job.pads_empty_row(row)) {
        mask_columns(job, row, threadIdx.x, blockDim.x);
      } else if (warp_in_block() == 0) {
        reject_with_count(job, row, 0);
      }
      return;
    }
    const Shortlist<Contender> winners = task.heats.run_final(row);
    if (winners.count() < job.draws.count && job.on_shortfall == OnShortfall::kError) {
      if (warp_in_block() == 0) {
        reject_with_count(job, row, winners.count());
      }
      return;
    }
    const LogitSource<Value> source = task.heats.summary.source(row);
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
void race(
    const Summary<Value>& summary, const Checked<LogitRaceJob>& job, const Launcher& launcher) {
  FinalTask<Value> task{job, {summary, true, job.draws.count}};
  run_heats(task.heats, launcher, [&] {
    launcher.launch<write_winners<Value>>(task.heats.room.grid(job.rows.count), task);
  });
}

} // namespace

template <>
Fault run(const LogitRaceJob& job, const Context& context) {
  return run_on_summary(job, job, context, [](const auto&... arguments) { race(arguments...); });
}

} // namespace mylib::cuda
