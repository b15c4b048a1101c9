// segment_multinomial with replacement, and any single draw. It hands a race to race.cu.
#include "cuda/segments/queue.cuh"
#include "cuda/support/crew.cuh"
#include "cuda/tree/buckets.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// The nodes of a row up to this long fit a block's shared memory.
constexpr int64_t kLongestForBlock = kTile * kTile;

template <class Value>
struct SegmentSource : WeightSource<Value> {
  int64_t start;
};

template <class Value>
struct SegmentSampler : WeightSampler<Value, SegmentJob> {
  SegmentQueue queue;
  // For one row that is too long for a block. Both are null if there can be none.
  Node* nodes;
  Progress* progress;

  __device__ SegmentSource<Value> source(Segment segment) const {
    return {{this->job.weights_of(segment)}, segment.start};
  }

  __device__ void record(
      const SegmentSource<Value>& source, int64_t row, int64_t column, int64_t index, Node) const {
    this->job.draws.of_row(row)[column] = source.start + index;
  }
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    draw_from_short_segments(const __grid_constant__ SegmentSampler<Value> sampler) {
  await_earlier_kernels();
  by_warps(sampler.job.rows.count, 1, [&](int64_t row, int64_t) {
    const Segment segment = sampler.queue.sort(sampler.job, row);
    if (segment.length > 0) {
      draw_from_one_tile(sampler, sampler.source(segment), row, 0, sampler.job.draws.count);
    }
  });
}

template <class Value>
__device__ void draw_as_crew(
    const SegmentSampler<Value>& sampler, Crew& crew, const QueuedRow& queued, Node* nodes) {
  const auto each_by_a_warp = [&](int64_t count, auto use) {
    crew.share(count * kWarp, [&](int64_t thread, int64_t threads) {
      for (int64_t item = thread / kWarp; item < count; item += threads / kWarp) {
        use(item);
      }
    });
  };
  const SegmentSource<Value> source = sampler.source(queued.segment);
  const Levels levels(queued.segment.length);
  for (int level = 0; level + 1 < levels.count; ++level) {
    each_by_a_warp(levels.tiles(level), [&](int64_t tile) {
      level == 0 ? write_node(nodes[tile], sum_leaf(source, tile))
                 : sum_upper_tile(source, levels, nodes, level, tile);
    });
  }
  each_by_a_warp(sampler.job.draws.count, [&](int64_t column) {
    descend(sampler, levels, source, nodes, queued.row, column);
  });
}

// Blocks take a row each, and then all together take the longest rows in turn.
template <class Value>
__global__ void __launch_bounds__(kThreads)
    draw_from_queue(const __grid_constant__ SegmentSampler<Value> sampler) {
  await_earlier_kernels();
  __shared__ Node own_nodes[kTile];
  const int64_t count = sampler.queue.totals->rows;
  Crew alone(nullptr);
  for (int64_t place = blockIdx.x; place < count; place += gridDim.x) {
    const QueuedRow queued = sampler.queue.rows[place];
    if (queued.segment.length <= kLongestForBlock) {
      draw_as_crew(sampler, alone, queued, own_nodes);
    }
  }
  if (sampler.queue.totals->weights <= kLongestForBlock || !sampler.nodes) {
    return;
  }
  Crew everyone(sampler.progress);
  for (int64_t first = 0; first < count; first += kWarp) {
    const int64_t own = first + lane();
    const bool is_longest =
        own < count && sampler.queue.rows[own].segment.length > kLongestForBlock;
    for_each_bit(__ballot_sync(kAllLanes, is_longest), [&](int place) {
      draw_as_crew(sampler, everyone, QueuedRow(sampler.queue.rows[first + place]), sampler.nodes);
    });
  }
}

template <class Value>
void draw_from_segments(const Checked<SegmentJob>& job, Launcher& launcher) {
  const bool needs_crew = job.length() > kLongestForBlock;
  const SegmentSampler<Value> sampler = {
      {job},
      {job, launcher, kTile},
      launcher.array<Node>(needs_crew * Levels(job.length()).all_tiles()),
      launcher.zeros<Progress>(needs_crew)};
  launcher.launch<draw_from_short_segments<Value>>(
      warp_each(job.rows.count, kTileThreads), sampler);
  if (sampler.queue.rows) {
    const Plan& plan = launcher.plan;
    const int64_t blocks =
        needs_crew ? plan.crew_blocks : lesser(job.rows.count, plan.max_draw_blocks);
    launcher.launch<draw_from_queue<Value>>({blocks, kThreads}, sampler);
  }
}

} // namespace

template <>
Fault run(const SegmentJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kOther, job.rows, job.draws.count);
  const auto draw = job.rows.are_double() ? draw_from_segments<double> : draw_from_segments<float>;
  return run_checked(job, context, problem, job.is_race() ? race_in_segments : draw);
}

} // namespace mylib::cuda
