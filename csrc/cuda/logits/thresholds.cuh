// What most operators on logits start from: each row's threshold, and the sums under it.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// Each includes those before it, but for the roots, which draws do not write.
enum class Wanted : int { kThresholds, kNodes, kRoots, kDraws };

// With room for what the first pass and the search write.
template <class Value>
LogitTree<Value> tree_for_search(const LogitSampler<Value>& sampler, Launcher& launcher) {
  LogitTree<Value> tree(sampler);
  const int64_t rows = tree.rows();
  tree.nodes = launcher.array<Node>(rows * tree.levels.all_tiles());
  tree.sampler.row_filters = launcher.array<RowFilter<Value>>(rows);
  tree.sampler.line_tops = launcher.array<Value>(sampler.first_line(rows));
  tree.sampler.samples = launcher.array<Value>(sampler.first_line(rows));
  tree.sampler.progress =
      launcher.array<SearchProgress>(launcher.plan.blocks_per_search > 1 ? rows : 0);
  return tree;
}

// It must follow the first pass.
template <class Value>
void launch_search(const LogitTree<Value>& tree, Wanted wanted, Launcher& launcher);

template <class Value>
LogitTree<Value> filter_rows(
    const LogitSampler<Value>& sampler, Wanted wanted, Launcher& launcher) {
  const LogitTree<Value> tree = tree_for_search(sampler, launcher);
  launch_leaves(tree, launcher);
  launch_search(tree, wanted, launcher);
  return tree;
}

// By any plan for `problem_of_roots`. The sampler that it returns has the `roots`.
template <class Value>
LogitSampler<Value> with_roots(const LogitsJob& logits, Launcher& launcher);

// `results` is how many a thread would write, if it served a row alone.
inline Problem problem_of_roots(const LogitsJob& logits, int64_t results = 1) {
  return problem_of(Operation::kRoots, Operation::kFilteredRoots, logits, results);
}

} // namespace mylib::cuda
