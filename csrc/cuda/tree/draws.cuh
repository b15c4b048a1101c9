// Launches a Sampler's draws in the plan's shape.
#pragma once

#include "cuda/tree/buckets.cuh"

namespace mylib::cuda {

// Writes every node below the top tile. `sum_leaves_wide(tree)` may launch a kernel for the leaves,
// and returns whether it did.
template <class Sampler, class SumLeavesWide>
void sum_levels(Tree<Sampler> tree, const Launcher& launcher, SumLeavesWide sum_leaves_wide) {
  for (; tree.level + 1 < tree.levels.count; ++tree.level) {
    const Grid grid = warp_each(tree.rows() * tree.levels.tiles(tree.level), kTileThreads);
    if (tree.level > 0) {
      launcher.launch<sum_upper_level<Sampler>>(grid, tree);
    } else if (!sum_leaves_wide(tree)) {
      launcher.launch<sum_leaves<Sampler>>(grid, tree);
    }
  }
}

template <class Sampler, class SumLeavesWide>
void draw_with_warp_per_draw(
    Tree<Sampler> tree, const Launcher& launcher, SumLeavesWide sum_leaves_wide) {
  const Workspace workspace(launcher, array_of(tree.nodes, tree.node_count()));
  sum_levels(tree, launcher, sum_leaves_wide);
  const Grid grid = warp_each(tree.rows() * tree.sampler.job.draws.count, kTileThreads);
  launcher.launch<warp_per_draw<Sampler>>(grid, tree);
}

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
  draw_with_warp_per_draw(tree, launcher, [&](const Tree<Sampler>& own) {
    if (plan.has_wide_loads) {
      sum_leaves_wide(own);
    }
    return plan.has_wide_loads;
  });
}

} // namespace mylib::cuda
