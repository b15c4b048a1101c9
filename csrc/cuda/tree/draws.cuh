// Launches a Sampler's draws in the plan's shape.
#pragma once

#include "cuda/tree/buckets.cuh"

namespace mylib::cuda {

// `sum_leaves_wide(tree)` launches the Sampler's kernel for a plan with wide loads.
template <class Sampler, class SumLeavesWide>
void draw_from_tiles(
    const Sampler& sampler, const Launcher& launcher, SumLeavesWide sum_leaves_wide) {
  Tree<Sampler> tree(sampler);
  const Plan& plan = launcher.plan;
  if (plan.shape == Shape::kStoredBuckets) {
    return draw_from_stored_buckets(sampler, launcher);
  }
  if (plan.shape == Shape::kBlockPerRow) {
    const Grid grid = {tree.rows(), plan.row_threads, tree.levels.tiles(0) * sizeof(Node)};
    return launcher.launch<block_per_row<Sampler>>(grid, tree);
  }
  const int64_t nodes = tree.levels.count == 1 ? 0 : tree.rows() * tree.levels.all_tiles();
  const Workspace workspace(launcher, array_of(tree.nodes, nodes));
  for (; tree.level + 1 < tree.levels.count; ++tree.level) {
    const Grid grid = warp_each(tree.rows() * tree.levels.tiles(tree.level), kTileThreads);
    if (tree.level > 0) {
      launcher.launch<sum_upper_level<Sampler>>(grid, tree);
    } else if (plan.has_wide_loads) {
      sum_leaves_wide(tree);
    } else {
      launcher.launch<sum_leaves<Sampler>>(grid, tree);
    }
  }
  const Grid grid = warp_each(tree.rows() * sampler.job.draws.count, kTileThreads);
  launcher.launch<warp_per_draw<Sampler>>(grid, tree);
}

} // namespace mylib::cuda
