// segment_multinomial with replacement, and any single draw.
#include "cuda/segments/queue.cuh"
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
  SegmentQueue queue = {kTile};
  // For one row that is too long for a block.
  Node* nodes = nullptr;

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
  Team::whole_grid(sampler.job.rows.count).by_warps(1, [&](int64_t row, int64_t) {
    const Segment segment = sampler.queue.sort(sampler.job, row);
    if (segment.length > 0) {
      draw_from_one_tile(sampler, sampler.source(segment), row, 0, sampler.job.draws.count);
    }
  });
}

template <class Value>
__device__ void draw_as_team(
    const SegmentSampler<Value>& sampler, const Team& team, const QueuedRow& queued, Node* nodes) {
  const SegmentSource<Value> source = sampler.source(queued.segment);
  const Levels levels(queued.segment.length);
  for (int level = 0; level + 1 < levels.count; ++level) {
    team.by_warps(levels.tiles(level), [&](int64_t, int64_t tile) {
      Node node;
      node.sum = level == 0 ? fold_tile(source.leaf(tile, node.top))
                            : fold_tile(upper_tile(source, levels, nodes, level, tile, node.top));
      if (lane() == 0) {
        nodes[levels.first_tiles[level] + tile] = node;
      }
    });
    team.wait();
  }
  team.by_warps(sampler.job.draws.count, [&](int64_t, int64_t column) {
    descend(sampler, levels, source, nodes, queued.row, column);
  });
  team.wait();
}

// Blocks take a row each, and then the whole grid takes the longest rows in turn.
template <class Value>
__global__ void __launch_bounds__(kThreads)
    draw_from_queue(const __grid_constant__ SegmentSampler<Value> sampler) {
  __shared__ Node own_nodes[kTile];
  const int64_t count = *sampler.queue.count;
  for (int64_t place = blockIdx.x; place < count; place += gridDim.x) {
    const QueuedRow queued = sampler.queue.rows[place];
    if (queued.segment.length <= kLongestForBlock) {
      draw_as_team(sampler, Team::one_block(0), queued, own_nodes);
    }
  }
  for (int64_t first = 0; sampler.nodes && first < count; first += kWarp) {
    const int64_t own = first + lane();
    unsigned longest = __ballot_sync(
        kAllLanes, own < count && sampler.queue.rows[own].segment.length > kLongestForBlock);
    for (; longest != 0; longest &= longest - 1) {
      const QueuedRow queued = sampler.queue.rows[first + __ffs(longest) - 1];
      draw_as_team(sampler, Team::whole_grid(1), queued, sampler.nodes);
    }
  }
}

} // namespace

void draw_from_segments(const Checked<SegmentJob>& job, const Launcher& launcher) {
  with_value_type(job.rows, [&]<class Value>(Value) {
    SegmentSampler<Value> sampler{{job}};
    const bool needs_grid = job.length() > kLongestForBlock;
    const Workspace workspace(
        launcher, array_of(sampler.nodes, needs_grid * Levels(job.length()).all_tiles()));
    sampler.queue.open(job, launcher, [&] {
      launcher.launch<draw_from_short_segments<Value>>(
          warp_each(job.rows.count, kTileThreads), sampler);
      if (sampler.queue.rows) {
        const int64_t most = launcher.plan.max_draw_blocks;
        const int64_t blocks = needs_grid ? most : lesser(job.rows.count, most);
        launcher.launch<draw_from_queue<Value>>({blocks, kThreads, 0, needs_grid}, sampler);
      }
    });
  });
}

} // namespace mylib::cuda
