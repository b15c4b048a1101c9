// segment_multinomial without replacement. See Note [Race].
//
// A warp runs a short segment's race, and a block a longer one's. A hub, which has more than its
// share of all the long segments' weights, is cut into parts, and the block that finishes last
// merges their lists.
#include "cuda/multinomial/entrants.cuh"
#include "cuda/segments/queue.cuh"
#include "cuda/support/crew.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {
namespace {

// A warp's list for such a row fits shared memory.
constexpr int64_t kLongestForWarp = 512;

struct RaceTask {
  Checked<SegmentJob> job;
  SegmentQueue queue;
  ShortlistRoom<Arrival> room;

  template <class Value>
  __device__ WeightEntrants<Value> entrants(int64_t row, Segment segment) const {
    return {job.weights_of(segment), job.locate(row).stream};
  }
};

struct LongTask : RaceTask {
  // The queue's weights make at most this many shares, so its hubs have at most twice as many
  // parts.
  int64_t shares;
  PartialLists<Arrival> lists;
  // At the number of each hub's first list.
  Outcome* hubs;

  __device__ int64_t share() const {
    const int64_t even = divide_up(queue.totals->weights, shares);
    return round_up(greater(even, kEntrantsPerWinner * room.wanted), kScreenedAtOnce);
  }
};

struct SegmentPart {
  QueuedRow queued;
  int64_t number;
  int64_t parts;
  int64_t first_list;
};

// Calls use(part) for this block's turns among the parts of all the queued rows.
template <class Use>
__device__ void for_each_part(const SegmentQueue& queue, int64_t share, Use use) {
  __shared__ SegmentPart shared_part;
  const int64_t count = queue.totals->rows;
  int64_t turn = blockIdx.x;
  int64_t parts_before = 0;
  int64_t lists_before = 0;
  for (int64_t place = threadIdx.x; place - threadIdx.x < count; place += blockDim.x) {
    const QueuedRow queued = place < count ? queue.rows[place] : QueuedRow{};
    const int parts = divide_up(queued.segment.length, share);
    const Prefix<int> all = block_prefix(parts);
    const Prefix<int> lists = block_prefix(parts > 1 ? parts : 0);
    for (; turn < parts_before + all.total; turn += gridDim.x) {
      const int64_t number = turn - parts_before - all.before;
      __syncthreads();
      if (number >= 0 && number < parts) {
        shared_part = {queued, number, parts, lists_before + lists.before};
      }
      __syncthreads();
      use(shared_part);
    }
    parts_before += all.total;
    lists_before += lists.total;
  }
}

template <class Value>
__global__ void __launch_bounds__(kWarp)
    race_short_segments(const __grid_constant__ RaceTask task) {
  await_earlier_kernels();
  by_blocks(task.job.rows.count, 1, [&](int64_t row, int64_t) {
    const Segment segment = task.queue.sort(task.job, row);
    if (segment.length > 0) {
      WeightEntrants<Value> entrants = task.entrants<Value>(row, segment);
      Shortlist<Arrival> list(task.room);
      list.offer(segment.length, [&](int64_t index, Arrival& arrival) {
        return entrants.make(index, arrival);
      });
      list.cut();
      write_arrivals(task.job, row, entrants, list, segment.start);
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kThreads, sizeof(Value) == 4 ? 2 : 1)
    race_long_segments(const __grid_constant__ LongTask task) {
  await_earlier_kernels();
  const int64_t share = task.share();
  for_each_part(task.queue, share, [&](const SegmentPart& part) {
    const auto& [row, segment] = part.queued;
    WeightEntrants<Value> entrants = task.entrants<Value>(row, segment);
    Shortlist<Arrival> list(task.room);
    const int64_t begin = part.number * share;
    screen_range(entrants, begin, lesser(begin + share, segment.length), list);
    if (part.parts > 1) {
      Outcome& hub = task.hubs[part.first_list];
      task.lists.save(part.first_list + part.number, list);
      if (!hub.is_last_with(!entrants.is_valid, part.parts)) {
        return;
      }
      entrants.is_valid = !hub.worst;
      list = Shortlist<Arrival>(task.room);
      task.lists.merge(part.first_list, part.parts, list);
    }
    write_arrivals(task.job, row, entrants, list, segment.start);
  });
}

} // namespace

void race_in_segments(const Checked<SegmentJob>& job, Launcher& launcher) {
  const SegmentQueue queue(job, launcher, kLongestForWarp);
  const int64_t wanted = lesser(job.draws.count, job.length());
  const RaceTask for_short = {
      job, queue, {launcher, lesser(job.draws.count, kLongestForWarp), job.rows.count, kWarp}};
  with_value_type(job.rows, [&]<class Value>(Value) {
    launcher.launch<race_short_segments<Value>>(for_short.room.grid, for_short);
    if (!queue.rows) {
      return;
    }
    const int64_t shares = lesser(
        launcher.plan.crew_blocks,
        divide_up(job.length(), greater(kScreenedAtOnce, kEntrantsPerWinner * wanted)));
    const int64_t lists = shares > 1 ? 2 * shares : 0;
    const int64_t blocks = lesser(job.rows.count + shares, 2 * launcher.plan.crew_blocks);
    const LongTask task = {
        {job, queue, {launcher, wanted, blocks, kThreads}},
        shares,
        {launcher, lists, wanted},
        launcher.zeros<Outcome>(lists)};
    launcher.launch<race_long_segments<Value>>(task.room.grid, task);
  });
}

} // namespace mylib::cuda
