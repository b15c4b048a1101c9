// The levels of tiles over each row, and draws that a warp serves. See Note [Tiles].
//
// A Sampler says what is drawn from, and where it goes:
//   job                                         the checked job
//   Source source(row)
//   OnInvalid treatment(total)                  for a row without a valid total
//   void record(source, row, column, index, root)
// Its Source has `leaf(tile, top)`, which returns a Strand of weights, and what NodeStrand uses.
#pragma once

#include "cuda/support/checked.cuh"
#include "cuda/support/grid.cuh"
#include "cuda/tree/tile.cuh"

namespace mylib::cuda {

template <class Sampler>
struct Tree {
  Sampler sampler;
  Levels levels;
  // Each row's nodes, for its tiles numbered through all levels.
  Node* nodes = nullptr;
  // The level that a launch works on.
  int level = 0;

  explicit Tree(const Sampler& sampler) : sampler(sampler), levels(sampler.job.length()) {}

  MYLIB_INLINE int64_t rows() const {
    return sampler.job.rows.count;
  }

  int64_t node_count() const {
    return levels.count == 1 ? 0 : rows() * levels.all_tiles();
  }

  MYLIB_INLINE Node* nodes_of(int64_t row) const {
    return nodes + row * levels.all_tiles();
  }
};

// Called by a whole warp.
__device__ inline void write_node(Node& to, Node node) {
  if (lane() == 0) {
    to = node;
  }
}

template <class Source>
__device__ NodeStrand<Source> upper_tile(
    const Source& source,
    const Levels& levels,
    const Node* nodes,
    int level,
    int64_t tile,
    double& top) {
  const Node* first = nodes + levels.first_tiles[level - 1] + tile * kTile;
  return {source, first, tile_size(levels.lengths[level], tile), top};
}

// Calls use(this lane's strand of a tile of any level).
template <class Source, class Use>
__device__ void with_tile(
    const Source& source,
    const Levels& levels,
    const Node* nodes,
    int level,
    int64_t tile,
    Use use) {
  double top;
  level == 0 ? use(source.leaf(tile, top))
             : use(upper_tile(source, levels, nodes, level, tile, top));
}

template <class Source>
__device__ Node sum_leaf(const Source& source, int64_t tile) {
  Node node;
  node.sum = fold_tile(source.leaf(tile, node.top));
  return node;
}

// Called by a whole warp.
template <class Source>
__device__ void sum_upper_tile(
    const Source& source, const Levels& levels, Node* nodes, int level, int64_t tile) {
  Node node;
  node.sum = fold_tile(upper_tile(source, levels, nodes, level, tile, node.top));
  write_node(nodes[levels.first_tiles[level] + tile], node);
}

// Called by a whole block, or by one warp, that can see the leaves' nodes. Writes the others below
// the top tile.
template <bool kIsOneWarp = false, class Source>
__device__ void sum_upper_levels(const Source& source, const Levels& levels, Node* nodes) {
  for (int level = 1; level + 1 < levels.count; ++level) {
    for (int64_t tile = kIsOneWarp ? 0 : warp_in_block(); tile < levels.tiles(level);
         tile += kIsOneWarp ? 1 : warps_in_block()) {
      sum_upper_tile(source, levels, nodes, level, tile);
    }
    kIsOneWarp ? __syncwarp() : __syncthreads();
  }
}

// The top tile's total and scale. Called by a whole warp.
template <class Source>
__device__ Node find_root(const Source& source, const Levels& levels, const Node* nodes) {
  Node root;
  root.sum = levels.count == 1
      ? StrandSpan(source.leaf(0, root.top)).total
      : StrandSpan(upper_tile(source, levels, nodes, levels.count - 1, 0, root.top)).total;
  return root;
}

// Log-probabilities need the exact root. Other draws only need to know that it is valid.
template <class Job>
__device__ bool needs_root(const Job& job) {
  if constexpr (requires { job.logprobs; }) {
    return job.logprobs;
  }
  return false;
}

// One draw, by a whole warp.
template <class Sampler, class Source>
__device__ void descend(
    const Sampler& sampler,
    const Levels& levels,
    const Source& source,
    const Node* nodes,
    int64_t row,
    int64_t column) {
  const auto& job = sampler.job;
  const int top_level = levels.count - 1;
  // The lanes must agree on it. See `Key`.
  const Stream stream = from_lane(job.locate(row).stream, 0);
  PhiloxBlock block = stream.block(purpose_of_level(top_level), job.draws.number(column));
  Node root = {1, 0};
  int64_t index = 0;
  double top;
  const auto step = [&](const auto& strand, int level) {
    if (level == 1 && level < top_level) {
      block = stream.block(purpose_of_level(level), job.draws.number(column));
    }
    const double uniform = uniform_of_level(block, level);
    int place = needs_root(job) && level == top_level ? -1 : pick_in_any_order(strand, uniform);
    if (place < 0) {
      const StrandSpan span(strand);
      root = level == top_level ? Node{span.total, top} : root;
      place = is_valid_total(span.total) ? pick(strand, span, uniform) : -1;
    }
    index = index * kTile + place;
    return place >= 0;
  };
  bool is_valid = true;
#pragma unroll 1
  for (int level = top_level; level > 0 && is_valid; --level) {
    is_valid = step(upper_tile(source, levels, nodes, level, index, top), level);
  }
  if (is_valid && step(source.leaf(index, top), 0)) {
    if (lane() == 0) {
      sampler.record(source, row, column, index, root);
    }
  } else {
    reject_draw(job, row, column, sampler.treatment(root.sum));
  }
}

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    sum_leaves(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  by_warps(tree.rows(), tree.levels.tiles(0), [&](int64_t row, int64_t tile) {
    write_node(tree.nodes_of(row)[tile], sum_leaf(tree.sampler.source(row), tile));
  });
}

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    sum_upper_level(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  by_warps(tree.rows(), tree.levels.tiles(tree.level), [&](int64_t row, int64_t tile) {
    sum_upper_tile(tree.sampler.source(row), tree.levels, tree.nodes_of(row), tree.level, tile);
  });
}

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    warp_per_draw(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  by_warps(tree.rows(), tree.sampler.job.draws.count, [&](int64_t row, int64_t column) {
    descend(tree.sampler, tree.levels, tree.sampler.source(row), tree.nodes_of(row), row, column);
  });
}

// For rows of two levels: one launch, and no workspace.
template <class Sampler>
__global__ void __launch_bounds__(kRowThreads)
    block_per_row(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  Node* nodes = reinterpret_cast<Node*>(dynamic_shared());
  by_blocks(tree.rows(), 1, [&](int64_t row, int64_t) {
    const auto source = tree.sampler.source(row);
    for (int tile = warp_in_block(); tile < tree.levels.tiles(0); tile += warps_in_block()) {
      write_node(nodes[tile], sum_leaf(source, tile));
    }
    __syncthreads();
    const int64_t draws = tree.sampler.job.draws.count;
    for (int64_t column = warp_in_block(); column < draws; column += warps_in_block()) {
      descend(tree.sampler, tree.levels, source, nodes, row, column);
    }
    __syncthreads();
  });
}

} // namespace mylib::cuda
