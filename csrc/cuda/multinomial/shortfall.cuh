// Ends a race that had too few arrivals. A whole warp calls these.
#pragma once

#include "core/jobs/multinomial.h"
#include "cuda/support/checked.cuh"

namespace mylib::cuda {

// Calls write(column, index) for the columns from `winners` on, with the indices that cannot be
// drawn, ascending. The first k categories hold enough of those, unless the row was written to.
template <class Job, class IsUndrawable, class Write>
__device__ void fill_shortfall(
    const Checked<Job>& job,
    int64_t row,
    int64_t winners,
    IsUndrawable is_undrawable,
    Write write) {
  for (int64_t start = 0; start < job.draws.count && winners < job.draws.count; start += kWarp) {
    const int64_t index = start + lane();
    const bool is_filler = index < job.draws.count && is_undrawable(index);
    const unsigned fillers = __ballot_sync(kAllLanes, is_filler);
    const int64_t column = winners + __popc(fillers & ((1u << lane()) - 1));
    if (is_filler && column < job.draws.count) {
      write(column, index);
    }
    winners += __popc(fillers);
  }
  if (winners < job.draws.count) {
    __syncwarp();
    reject(job, row);
  }
}

// Indices count from `start`.
template <class Job>
__device__ void write_shortfall(
    const Checked<Job>& job, int64_t row, int64_t winners, const Row& weights, int64_t start = 0) {
  if (job.on_shortfall != OnShortfall::kFill) {
    return mask_columns(job, row, winners + lane(), kWarp);
  }
  fill_shortfall(
      job, row, winners, [&](int64_t index) { return weights.widened(index) == 0; },
      [&](int64_t column, int64_t index) { job.draws.of_row(row)[column] = start + index; });
}

} // namespace mylib::cuda
