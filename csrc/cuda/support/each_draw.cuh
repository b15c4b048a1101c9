// The shape in which a thread serves a draw.
#pragma once

#include "cuda/support/checked.cuh"
#include "cuda/support/team.cuh"

namespace mylib::cuda {

// Calls draw(row, column, stream) for each draw. It returns whether the draw was made, and if not
// treatment_of(row) says what follows.
template <class Job, class Draw, class TreatmentOf>
__device__ void for_each_draw(const Checked<Job>& job, Draw draw, TreatmentOf treatment_of) {
  const Team team = Team::whole_grid(job.rows.count);
  const int64_t total = team.rows * job.draws.count;
  int64_t row = -1;
  Stream stream = {};
  for (int64_t first = team.warp() * kWarp; first < total; first += team.warps() * kWarp) {
    const int64_t slot = first + lane();
    bool is_rejected = false;
    if (slot < total) {
      if (slot >= (row + 1) * job.draws.count) {
        row = team.item(slot, job.draws.count).row;
        stream = job.locate(row).stream;
      }
      const int64_t column = slot - row * job.draws.count;
      if (!draw(row, column, stream)) {
        job.mask(row, column);
        is_rejected = treatment_of(row) != OnInvalid::kMask;
      }
    }
    // The lowest such lane has the warp's first bad row, which is the only one that is reported.
    if (const unsigned lanes = __ballot_sync(kAllLanes, is_rejected)) {
      reject(job, from_lane(row, __ffs(lanes) - 1));
    }
  }
}

} // namespace mylib::cuda
