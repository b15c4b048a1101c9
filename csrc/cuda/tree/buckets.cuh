// Many draws per row: the buckets are written out once, and a thread serves a draw.
#pragma once

#include "cuda/support/each_draw.cuh"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

// A guide cuts a tile's total into equal cells, and names the first bucket that reaches each. Most
// draws then need no bucket at all. `cell` never decreases, so the guide cannot mislead.
struct alignas(16) GuideScale {
  double total;
  double cells_per_unit;

  __device__ int cell(double point) const {
    return point * cells_per_unit;
  }
};

template <class Sampler>
struct StoredTree : Tree<Sampler> {
  using Tree<Sampler>::Tree;

  // One scale, and kTile ends and guide entries, for each node.
  GuideScale* scales = nullptr;
  double* ends = nullptr;
  uint16_t* guides = nullptr;
};

// Marks where each bucket's cells begin, then spreads the marks forward.
__device__ inline void write_guide(
    SharedBuckets& buckets, GuideScale scale, double base, uint16_t* to) {
  // Padded like the buckets, by one bank.
  __shared__ uint16_t all_marks[kTileThreads / kWarp][kTile + 2 * kStrands];
  uint16_t* marks = all_marks[warp_in_block()];
  const auto mark = [&](int cell) -> uint16_t& { return marks[cell + cell / kStrandLength * 2]; };
  const int first = lane() * kStrandLength;
  for (int cell = first; cell < first + kStrandLength; ++cell) {
    mark(cell) = 0;
  }
  __syncwarp();
  int reached = scale.cell(base);
#pragma unroll 8
  for (int bucket = first; bucket < first + kStrandLength; ++bucket) {
    const int cell = scale.cell(buckets[bucket]);
    if (cell > reached) {
      mark(reached + 1) = bucket;
    }
    reached = cell;
  }
  if (lane() == kWarp - 1) {
    mark(reached + 1) = kTile - 1;
  }
  __syncwarp();
  int latest = 0;
#pragma unroll
  for (int cell = 0; cell < kStrandLength; ++cell) {
    latest = greater<int>(latest, mark(first + cell));
    mark(first + cell) = latest;
  }
  const int through = warp_scan(latest, Greatest{});
  __syncwarp();
#pragma unroll 8
  for (int owner = 0; owner < kWarp; ++owner) {
    const int earlier = from_lane(through, greater(owner - 1, 0));
    const int cell = owner * kStrandLength + lane();
    to[cell] = greater<int>(owner == 0 ? 0 : earlier, mark(cell));
  }
}

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    store_tiles(const __grid_constant__ StoredTree<Sampler> tree) {
  await_earlier_kernels();
  __shared__ SharedBuckets all_buckets[kTileThreads / kWarp];
  SharedBuckets& buckets = all_buckets[warp_in_block()];
  by_warps(tree.rows(), tree.levels.tiles(tree.level), [&](int64_t row, int64_t tile) {
    const auto source = tree.sampler.source(row);
    double top;
    const auto fill = [&](const auto& strand) {
      const StrandSpan span(strand);
      buckets.fill(strand, span);
      return span;
    };
    const StrandSpan span = tree.level == 0
        ? fill(source.leaf(tile, top))
        : fill(upper_tile(source, tree.levels, tree.nodes_of(row), tree.level, tile, top));
    const double sum = warp_reduce(span.sum, Sum{});
    const GuideScale scale = {span.total, span.total > 0x1p-1010 ? (kTile - 2) / span.total : 0};
    const int64_t node = row * tree.levels.all_tiles() + tree.levels.first_tiles[tree.level] + tile;
    if (lane() == 0) {
      tree.nodes[node] = {sum, top};
      tree.scales[node] = scale;
    }
    if (is_valid_total(span.total)) {
#pragma unroll 8
      for (int bucket = lane(); bucket < kTile; bucket += kWarp) {
        tree.ends[node * kTile + bucket] = buckets[bucket];
      }
      write_guide(buckets, scale, span.base, tree.guides + node * kTile);
    }
  });
}

template <class Sampler>
__device__ int search_stored(const StoredTree<Sampler>& tree, int64_t node, double uniform) {
  const GuideScale scale = tree.scales[node];
  const double point = point_in_buckets(uniform, scale.total);
  const uint16_t* guide = tree.guides + node * kTile + scale.cell(point);
  const double* ends = tree.ends + node * kTile;
  const auto is_passed = [&](int bucket) { return ends[bucket] <= point; };
  return index_of_bucket(bisect<int>(guide[0], guide[1], is_passed));
}

template <class Sampler>
__global__ void __launch_bounds__(kThreads, 3)
    search_tiles(const __grid_constant__ StoredTree<Sampler> tree) {
  await_earlier_kernels();
  const auto& job = tree.sampler.job;
  const Levels& levels = tree.levels;
  const auto root_of = [&](int64_t row) {
    const int64_t node = (row + 1) * levels.all_tiles() - 1;
    return Node{tree.scales[node].total, tree.nodes[node].top};
  };
  const auto draw = [&](int64_t row, int64_t column, Stream stream) {
    const Node root = root_of(row);
    if (!is_valid_total(root.sum)) {
      return false;
    }
    int64_t index = 0;
    PhiloxBlock block = {};
    for (int level = levels.count - 1; level >= 0; --level) {
      if (level == levels.count - 1 || level == 1) {
        block = stream.block(purpose_of_level(level), job.draws.number(column));
      }
      const int64_t node = row * levels.all_tiles() + levels.first_tiles[level] + index;
      index = index * kTile + search_stored(tree, node, uniform_of_level(block, level));
    }
    tree.sampler.record(tree.sampler.source(row), row, column, index, root);
    return true;
  };
  for_each_draw(job, draw, [&](int64_t row) { return tree.sampler.treatment(root_of(row).sum); });
}

// For a row of one tile: a warp keeps the buckets in shared memory, for the draws [first, end).
template <class Sampler, class Source>
__device__ void draw_from_one_tile(
    const Sampler& sampler, const Source& source, int64_t row, int64_t first, int64_t end) {
  __shared__ SharedBuckets all_buckets[kTileThreads / kWarp];
  SharedBuckets& buckets = all_buckets[warp_in_block()];
  const auto& job = sampler.job;
  Node root;
  const auto strand = source.leaf(0, root.top);
  const StrandSpan span(strand);
  root.sum = span.total;
  if (!is_valid_total(root.sum)) {
    for (int64_t column = first + lane(); column < end; column += kWarp) {
      job.mask(row, column);
    }
    if (sampler.treatment(root.sum) != OnInvalid::kMask) {
      reject(job, row);
    }
    return;
  }
  buckets.fill(strand, span);
  const Stream stream = job.locate(row).stream;
#pragma unroll 2
  for (int64_t column = first + lane(); column < end; column += kWarp) {
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    const int index = buckets.search(
        point_in_buckets(uniform_of_level(block, 0), root.sum), strand.size <= kStrands);
    sampler.record(source, row, column, index, root);
  }
}

constexpr int64_t kDrawsPerWarpInOneTile = 1024;

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    search_one_tile(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  const int64_t draws = tree.sampler.job.draws.count;
  by_warps(tree.rows(), divide_up(draws, kDrawsPerWarpInOneTile), [&](int64_t row, int64_t share) {
    const int64_t first = share * kDrawsPerWarpInOneTile;
    const int64_t end = lesser(first + kDrawsPerWarpInOneTile, draws);
    draw_from_one_tile(tree.sampler, tree.sampler.source(row), row, first, end);
  });
}

template <class Sampler>
void draw_from_stored_buckets(const Sampler& sampler, Launcher& launcher) {
  StoredTree<Sampler> tree(sampler);
  const int64_t draws = sampler.job.draws.count;
  if (tree.levels.count == 1) {
    const int64_t warps = tree.rows() * divide_up(draws, kDrawsPerWarpInOneTile);
    return launcher.launch<search_one_tile<Sampler>>(warp_each(warps, kTileThreads), tree);
  }
  const int64_t nodes = tree.rows() * tree.levels.all_tiles();
  tree.nodes = launcher.array<Node>(nodes);
  tree.scales = launcher.array<GuideScale>(nodes);
  tree.ends = launcher.array<double>(nodes * kTile);
  tree.guides = launcher.array<uint16_t>(nodes * kTile);
  for (; tree.level < tree.levels.count; ++tree.level) {
    const int64_t tiles = tree.rows() * tree.levels.tiles(tree.level);
    launcher.launch<store_tiles<Sampler>>(warp_each(tiles, kTileThreads), tree);
  }
  launcher.launch<search_tiles<Sampler>>(launcher.thread_each_draw(tree.rows() * draws), tree);
}

} // namespace mylib::cuda
