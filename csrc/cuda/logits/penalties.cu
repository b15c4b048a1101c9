// The kernels of apply_penalties_, with a thread for each token. See Note [Tallies].
#include "core/jobs/penalties.h"
#include "cuda/support/checked.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {
namespace {

struct PenaltiesTask {
  Checked<PenaltiesJob> job;
  Tally* tables;

  // A row without a history still has its settings checked.
  MYLIB_INLINE int64_t warps_per_row() const {
    return greater<int64_t>(1, divide_up(job.history, kWarp));
  }

  __device__ Tally* table(int64_t row) const {
    return tables + (row << job.table_bits());
  }
};

__global__ void __launch_bounds__(kThreads)
    tally_tokens(const __grid_constant__ PenaltiesTask task) {
  await_earlier_kernels();
  const auto& job = task.job;
  by_warps(job.rows.count, task.warps_per_row(), [&](int64_t row, int64_t part) {
    const Penalties penalties = job.penalties(row);
    bool is_valid = penalties.fault(row).cause == Cause::kNone;
    if (const int64_t column = part * kWarp + lane(); column < job.history) {
      const int64_t token = job.token(row, column);
      is_valid &= job.is_valid(token);
      const bool is_counted = is_valid && token >= 0;
      Tally* table = task.table(row);
      const int64_t slot = job.find(
          table, job.table_bits(), is_counted ? token : 0,
          [](auto* key, auto own) { return atomicCAS(key, 0ull, own); });
      if (is_counted) {
        atomicAdd(&table[slot].in_history, 1u);
        atomicAdd(&table[slot].after_prompt, unsigned{column >= penalties.prompt_length});
      }
      job.indices[row * job.history + column] = slot;
    }
    if (__any_sync(kAllLanes, !is_valid)) {
      reject(job, row);
    }
  });
}

__global__ void __launch_bounds__(kThreads) penalise(const __grid_constant__ PenaltiesTask task) {
  await_earlier_kernels();
  const auto& job = task.job;
  by_warps(job.rows.count, task.warps_per_row(), [&](int64_t row, int64_t part) {
    if (const int64_t column = part * kWarp + lane(); column < job.history) {
      job.rows[row].visit_any([&](auto* logits) {
        job.write(logits, job.penalties(row), task.table(row), row * job.history + column);
      });
    }
  });
}

} // namespace

template <>
Fault run(const PenaltiesJob& job, const Context& context) {
  const Problem problem = {Operation::kOther, job.rows.count, job.history};
  return run_checked(job, context, problem, [&](const auto& checked, Launcher& launcher) {
    const PenaltiesTask task = {checked, launcher.zeros<Tally>(job.rows.count << job.table_bits())};
    const Grid grid = warp_each(job.rows.count * task.warps_per_row(), kThreads);
    launcher.launch<tally_tokens>(grid, task);
    launcher.launch<penalise>(grid, task);
  });
}

} // namespace mylib::cuda
