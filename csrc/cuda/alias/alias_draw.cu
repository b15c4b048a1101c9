// Draws from alias tables.
#include "core/alias.h"
#include "core/jobs/alias_draw.h"
#include "cuda/support/each_draw.cuh"

namespace mylib::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 4)
    draw_columns(const __grid_constant__ Checked<AliasDrawJob> job) {
  await_earlier_kernels();
  if (job.is_checked_whole()) {
    by_warps(job.rows.count, 1, [&](int64_t row, int64_t) {
      Inspection inspection;
      inspect_entries(job, row, lane(), job.length(), kWarp, inspection);
      if (__any_sync(kAllLanes, inspection.first_bad != kNowhere)) {
        reject(job, row);
      }
    });
  }
  const auto draw = [&](int64_t row, int64_t column, Stream stream) {
    const ColumnDraw drawn(stream.block(Purpose::kAlias, column), job.length());
    const AliasColumns table = job.table(row);
    const double share = table.share(drawn.column);
    const int64_t alias = table.alias(drawn.column);
    job.draws.of_row(row)[column] = drawn.coin < share ? drawn.column : alias;
    return job.is_valid_column(share, alias);
  };
  for_each_draw(job, draw, [&](int64_t) { return job.on_invalid; });
}

} // namespace

template <>
Fault run(const AliasDrawJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kOther, job.rows, job.draws.count);
  const auto serve = [](const auto& checked, Launcher& launcher) {
    launcher.launch<draw_columns>(
        launcher.thread_each_draw(checked.rows.count * checked.draws.count), checked);
  };
  return run_checked(job, context, problem, serve, Key::kReadByEachDraw);
}

} // namespace mylib::cuda
