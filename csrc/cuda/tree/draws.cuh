// Launches a Sampler's draws in the plan's shape.
#pragma once

#include "cuda/tree/buckets.cuh"

namespace mylib::cuda {

// Writes the leaves' nodes. A Sampler that has a better kernel for it overloads this.
template <class Sampler>
void launch_leaves(const Tree<Sampler>& tree, Launcher& launcher) {
  launcher.launch<sum_leaves<Sampler>>(
      launcher.warp_each_spread(tree.rows() * tree.levels.tiles(0)), tree);
}

template <class Sampler>
void launch_upper_levels(Tree<Sampler> tree, Launcher& launcher) {
  for (tree.level = 1; tree.level + 1 < tree.levels.count; ++tree.level) {
    launcher.launch<sum_upper_level<Sampler>>(
        launcher.warp_each_spread(tree.rows() * tree.levels.tiles(tree.level)), tree);
  }
}

// A tree with every node below its top tile written.
template <class Sampler>
Tree<Sampler> sum_levels(const Sampler& sampler, Launcher& launcher) {
  Tree<Sampler> tree(sampler);
  tree.nodes = launcher.array<Node>(tree.node_count());
  if (tree.levels.count > 1) {
    launch_leaves(tree, launcher);
  }
  launch_upper_levels(tree, launcher);
  return tree;
}

template <class Sampler>
void launch_warp_per_draw(const Tree<Sampler>& tree, Launcher& launcher) {
  const Grid grid = launcher.warp_each_spread(tree.rows() * tree.sampler.job.draws.count);
  launcher.launch<warp_per_draw<Sampler>>(grid, tree);
}

template <class Sampler>
void draw_from_tiles(const Sampler& sampler, Launcher& launcher) {
  const Plan& plan = launcher.plan;
  if (plan.shape == Shape::kStoredBuckets) {
    return draw_from_stored_buckets(sampler, launcher);
  }
  if (plan.shape == Shape::kBlockPerRow) {
    const Tree<Sampler> tree(sampler);
    const Grid grid = {tree.rows(), plan.row_threads, tree.levels.tiles(0) * sizeof(Node)};
    return launcher.launch<block_per_row<Sampler>>(grid, tree);
  }
  launch_warp_per_draw(sum_levels(sampler, launcher), launcher);
}

} // namespace mylib::cuda
