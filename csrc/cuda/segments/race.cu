// segment_multinomial without replacement. See Note [Race].
#include "cuda/multinomial/key_bins.cuh"
#include "cuda/multinomial/shortfall.cuh"
#include "cuda/segments/queue.cuh"
#include "cuda/support/shortlist.cuh"

namespace mylib::cuda {
namespace {

// A warp's list for such a row fits shared memory.
constexpr int64_t kLongestForWarp = 512;

struct RaceTask {
  Checked<SegmentJob> job;
  ShortlistRoom<Arrival> room;
  SegmentQueue queue = {kLongestForWarp};
};

// A whole block runs one row's race, and each thread takes kWidth neighbours at a time.
template <class Value, int kWidth>
__device__ void race(const RaceTask& task, int64_t row, Segment segment) {
  const Checked<SegmentJob>& job = task.job;
  const Row weights = job.weights_of(segment);
  const Stream stream = job.locate(row).stream;
  Shortlist<Arrival> list(task.room);
  bool is_valid = true;
  for (int64_t start = 0; start < weights.length; start += blockDim.x * kWidth) {
    const int64_t first = start + threadIdx.x * kWidth;
    const PhiloxBlock block = stream.block(Purpose::kRaceCoarse, first / kCoarsePerBlock);
    const auto coarse = [&](int slot) {
      return coarse_bits(block, first % kCoarsePerBlock + slot);
    };
    const Bound bound = list.is_full() ? Bounding<Value>::latest(list.last().key) : kAnyArrival;
    Value own[kWidth];
    unsigned admitted = 0;
#pragma unroll
    for (int slot = 0; slot < kWidth; ++slot) {
      own[slot] = first + slot < weights.length ? weights.at<Value>(first + slot) : 0;
      is_valid &= is_valid_weight(own[slot]);
      const bool may_enter =
          own[slot] > 0 && Bounding<Value>::earliest(coarse(slot), own[slot]) <= bound;
      admitted |= unsigned(may_enter) << slot;
    }
    list.offer(admitted, [&](int slot) {
      const int64_t index = first + slot;
      return Arrival{key_of(stream, index, coarse(slot), in_register(own, slot)), index};
    });
  }
  list.cut();
  if (__syncthreads_or(!is_valid) || !job.accepts(list.count())) {
    if (warp_in_block() == 0) {
      reject(job, row);
    }
    return;
  }
  int64_t* indices = job.draws.of_row(row);
  for (int64_t column = threadIdx.x; column < list.count(); column += blockDim.x) {
    indices[column] = segment.start + list[column].index;
  }
  if (job.on_shortfall != OnShortfall::kFill) {
    return mask_columns(job, row, list.count() + threadIdx.x, blockDim.x);
  }
  __syncthreads();
  if (warp_in_block() == 0) {
    fill_shortfall(
        job, row, list.count(), [&](int64_t index) { return weights.at<Value>(index) == 0; },
        [&](int64_t column, int64_t index) { indices[column] = segment.start + index; });
  }
}

template <class Value>
__global__ void __launch_bounds__(kWarp)
    race_short_segments(const __grid_constant__ RaceTask task) {
  for (int64_t row = blockIdx.x; row < task.job.rows.count; row += gridDim.x) {
    const Segment segment = task.queue.sort(task.job, row);
    if (segment.length > 0) {
      race<Value, 1>(task, row, segment);
    }
  }
}

template <class Value>
__global__ void __launch_bounds__(kThreads) race_queue(const __grid_constant__ RaceTask task) {
  const int64_t count = *task.queue.count;
  for (int64_t place = blockIdx.x; place < count; place += gridDim.x) {
    const QueuedRow queued = task.queue.rows[place];
    race<Value, kCoarsePerBlock>(task, queued.row, queued.segment);
  }
}

} // namespace

void race_in_segments(const Checked<SegmentJob>& job, const Launcher& launcher) {
  RaceTask task{job, {lesser(job.draws.count, kLongestForWarp), kWarp}};
  task.queue.open(job, launcher, [&] {
    with_value_type(job.rows, [&]<class Value>(Value) {
      launcher.launch<race_short_segments<Value>>(task.room.grid(job.rows.count), task);
      if (task.queue.rows) {
        task.room = {lesser(job.draws.count, job.length()), kThreads};
        const Grid grid = task.room.grid(lesser(job.rows.count, launcher.plan.max_draw_blocks));
        const Workspace workspace(
            launcher, array_of(task.room.spilled, task.room.spilled_count(grid.blocks)));
        launcher.launch<race_queue<Value>>(grid, task);
      }
    });
  });
}

} // namespace mylib::cuda
