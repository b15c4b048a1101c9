// The ways in which CUDA serves multinomial.
#pragma once

#include "core/jobs/multinomial.h"
#include "cuda/support/checked.cuh"

namespace mylib::cuda {

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job, const Launcher& launcher);
void race_in_blocks(const Checked<MultinomialJob>& job, const Launcher& launcher);
void race_in_bins(const Checked<MultinomialJob>& job, const Launcher& launcher);

// Ends a race that had only `winners` arrivals. Called by a whole warp.
__device__ inline void write_shortfall(
    const Checked<MultinomialJob>& job, int64_t row, int64_t winners) {
  if (job.on_shortfall != OnShortfall::kFill) {
    return mask_columns(job, row, winners + lane(), kWarp);
  }
  // The first k categories hold enough zeros, since at most `winners` of them are positive.
  const Row weights = job.locate(row).values;
  for (int64_t start = 0; start < job.draws.count && winners < job.draws.count; start += kWarp) {
    const int64_t index = start + lane();
    const bool is_zero = index < job.draws.count && weights.widened(index) == 0;
    const unsigned zeros = __ballot_sync(kAllLanes, is_zero);
    const int64_t column = winners + __popc(zeros & ((1u << lane()) - 1));
    if (is_zero && column < job.draws.count) {
      job.draws.of_row(row)[column] = index;
    }
    winners += __popc(zeros);
  }
  if (winners < job.draws.count) {
    // Zeros are only missing if the row was written to.
    reject(job, row);
  }
}

} // namespace mylib::cuda
