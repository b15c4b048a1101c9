// Draws from alias tables.
#include "core/alias.h"
#include "cuda/multinomial/paths.cuh"

namespace mylib::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 3)
    draw_columns(const __grid_constant__ Checked<AliasDrawJob> job) {
  if (job.is_checked_whole()) {
    for (int64_t row = warp_in_grid(); row < job.rows; row += warps_in_grid()) {
      Inspection inspection;
      inspect_entries(job, row, lane(), job.columns, kWarp, inspection);
      if (__any_sync(kAllLanes, inspection.first_bad != kNowhere)) {
        reject(job, row);
      }
    }
  }
  const auto draw = [&](int64_t row, int64_t column, Stream stream) {
    const ColumnDraw drawn(stream.block(Purpose::kAlias, column), job.columns);
    const double share = __ldg(&job.shares.at(row, drawn.column));
    const int64_t alias = __ldg(&job.aliases.at(row, drawn.column));
    job.draws.of_row(row)[column] = drawn.coin < share ? drawn.column : alias;
    return job.is_valid_column(share, alias);
  };
  for_each_draw(job, job.rows, draw, [&](int64_t row) { reject(job, row); });
}

} // namespace

Fault alias_draw(const AliasDrawJob& job) {
  return run_checked(job, [](const Checked<AliasDrawJob>& checked) {
    launch(draw_columns, thread_each_draw(checked.rows * checked.draws.count), checked);
  });
}

} // namespace mylib::cuda
