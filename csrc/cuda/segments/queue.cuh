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
  int64_t longest_short_row;
  // Null where the weights are too few for a long row.
  Atomic64* count = nullptr;
  QueuedRow* rows = nullptr;

  // Called by a whole warp. The length is positive if the warp is to serve the row.
  __device__ Segment sort(const Checked<SegmentJob>& job, int64_t row) const {
    const Segment segment = from_lane(lane() == 0 ? job.segment(row) : Segment{}, 0);
    if (segment.length < 0) {
      reject(job, row);
    } else if (segment.length == 0) {
      mask_columns(job, row, lane(), kWarp);
    } else if (segment.length > longest_short_row) {
      if (lane() == 0) {
        rows[atomicAdd(count, 1)] = {row, segment};
      }
      return {};
    }
    return segment;
  }

  // Calls launch() while the queue lives.
  template <class Launch>
  void open(const SegmentJob& job, const Launcher& launcher, Launch launch) {
    const bool is_needed = job.length() > longest_short_row;
    const Workspace workspace(
        launcher, array_of(count, is_needed), array_of(rows, is_needed * job.rows.count));
    if (is_needed) {
      launcher.zero_between(count, count + 1);
    }
    launch();
  }
};

void draw_from_segments(const Checked<SegmentJob>& job, const Launcher& launcher);
void race_in_segments(const Checked<SegmentJob>& job, const Launcher& launcher);

} // namespace mylib::cuda
