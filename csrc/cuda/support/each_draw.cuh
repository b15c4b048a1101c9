// The shape in which a thread serves a draw.
#pragma once

#include "cuda/support/checked.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {

// Calls draw(row, column, stream) for each draw. It returns whether the draw was made, and if not
// treatment_of(row) says what follows.
template <class Job, class Draw, class TreatmentOf>
__device__ void for_each_draw(const Checked<Job>& job, Draw draw, TreatmentOf treatment_of) {
  const int64_t total = job.rows.count * job.draws.count;
  int64_t row = -1;
  Stream stream = {};
  for (int64_t first = warp_in_grid() * kWarp; first < total; first += warps_in_grid() * kWarp) {
    const int64_t slot = first + lane();
    bool is_rejected = false;
    if (slot < total) {
      if (slot >= (row + 1) * job.draws.count) {
        row = slot / job.draws.count;
        stream = job.locate(row).stream;
      }
      const int64_t column = slot - row * job.draws.count;
      if (!draw(row, column, stream)) {
        job.mask(row, column);
        is_rejected = treatment_of(row) != OnInvalid::kMask;
      }
    }
    report_first(job, row, is_rejected);
  }
}

} // namespace mylib::cuda
