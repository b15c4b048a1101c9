// Chooses the shape in which a Sampler's draws run.
#pragma once

#include "cuda/tree/buckets.cuh"
#include "cuda/tree/wide_sums.cuh"

namespace mylib::cuda {

inline Shape shape_of_draws(const Levels& levels, int64_t draws) {
  const bool fits_block = levels.count == 2;
  if (forced_shape == Shape::kWideSums) {
    return Shape::kWarpPerDraw;
  }
  if (forced_shape == Shape::kWarpPerDraw || forced_shape == Shape::kStoredBuckets ||
      (forced_shape == Shape::kBlockPerRow && fits_block)) {
    return forced_shape;
  }
  if (fits_block && levels.tiles(0) <= kMaxTilesForBlockPerRow &&
      draws <= kMaxDrawsForBlockPerRow) {
    return Shape::kBlockPerRow;
  }
  return draws > kDrawsPerTileToStore * levels.tiles(0) ? Shape::kStoredBuckets
                                                        : Shape::kWarpPerDraw;
}

template <class Sampler>
void draw_from_tiles(const Sampler& sampler) {
  Tree<Sampler> tree(sampler);
  const int64_t draws = sampler.job.draws.count;
  const Shape shape = shape_of_draws(tree.levels, draws);
  if (shape == Shape::kStoredBuckets) {
    return draw_from_stored_buckets(sampler);
  }
  if (shape == Shape::kBlockPerRow) {
    const int64_t tiles = tree.levels.tiles(0);
    const int threads = lesser<int64_t>(kRowThreads, tiles * kWarp);
    return launch(block_per_row<Sampler>, {tree.rows(), threads, tiles * sizeof(Node)}, tree);
  }
  const int64_t nodes = tree.levels.count == 1 ? 0 : tree.rows() * tree.levels.all_tiles();
  const Workspace workspace(array_of(tree.nodes, nodes));
  int first_level = 0;
  if constexpr (Sampler::kHasPlainWeights) {
    first_level = nodes > 0 && sum_leaves_wide(tree) ? 1 : 0;
  }
  sum_levels(tree, first_level);
  launch(warp_per_draw<Sampler>, warp_each(tree.rows() * draws, kTileThreads), tree);
}

} // namespace mylib::cuda
