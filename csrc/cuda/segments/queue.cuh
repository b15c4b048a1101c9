// Only the device knows the segments' lengths. So a warp looks at each row, and serves it if it is
// short. The others wait in a queue for the next launch.
#pragma once

#include "core/jobs/segments.h"
#include "cuda/support/checked.cuh"

namespace mylib::cuda {

struct QueuedRow {
  int64_t row;
  Segment segment;
};

struct SegmentQueue {
  struct Totals {
    Atomic64 rows;
    Atomic64 weights;
  };

  int64_t longest_short_row;
  // Null where the weights are too few for a long row.
  Totals* totals;
  QueuedRow* rows;

  SegmentQueue(const SegmentJob& job, Launcher& launcher, int64_t longest_short_row)
      : longest_short_row(longest_short_row),
        totals(launcher.zeros<Totals>(job.length() > longest_short_row)),
        rows(launcher.array<QueuedRow>(totals ? job.rows.count : 0)) {}

  // Called by a whole warp. The length is positive if the warp is to serve the row.
  __device__ Segment sort(const Checked<SegmentJob>& job, int64_t row) const {
    const Segment segment = from_lane(lane() == 0 ? job.segment(row) : Segment{}, 0);
    if (segment.length < 0) {
      reject(job, row);
    } else if (segment.length == 0) {
      mask_columns(job, row, lane(), kWarp);
    } else if (segment.length > longest_short_row) {
      if (lane() == 0) {
        rows[atomicAdd(&totals->rows, 1)] = {row, segment};
        atomicAdd(&totals->weights, Atomic64(segment.length));
      }
      return {};
    }
    return segment;
  }
};

void race_in_segments(const Checked<SegmentJob>& job, Launcher& launcher);

} // namespace mylib::cuda
