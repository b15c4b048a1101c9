// The entry to each algorithm.
#pragma once

#include "cuda/support/checked.cuh"

namespace mylib::cuda {

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job);
// Returns false, having done nothing, for a call that it does not serve.
bool race_in_blocks(const Checked<MultinomialJob>& job);
void race_in_bins(const Checked<MultinomialJob>& job);
Fault alias_setup(const AliasSetupJob& job);
Fault alias_draw(const AliasDrawJob& job);
Fault sample_logits(const LogitsJob& job);

// Ends a race that had only `winners` arrivals. Called by a whole warp.
__device__ inline void write_shortfall(const MultinomialJob& job, int64_t row, int64_t winners) {
  if (job.on_shortfall != OnShortfall::kFill) {
    return job.mask(row, winners + lane(), kWarp);
  }
  // The first k categories hold enough zeros, since at most `winners` of them are positive.
  const Row weights = job.rows[row];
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
}

} // namespace mylib::cuda
