// The first pass over the logits: each tile's node, and each strand's top where rows are filtered.
//
// Most filters need no sum of the unfiltered weights. Their nodes then skip the exponentials, and
// hold a stand-in that is a valid total exactly when the true sum would be.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

__device__ inline bool needs_true_sums(const Filters& filters, int64_t length) {
  return !filters.is_valid() || !filters.has_threshold(length) || filters.needs_total(length);
}

// `top` is NaN if a logit is.
__device__ inline double stand_in_sum(double top) {
  return top < kInfinity<double> ? double(top > -kInfinity<double>) : kNan;
}

template <class Value>
__device__ void find_tops_by_warps(const LogitTree<Value>& tree, const Team& team) {
  team.by_warps(tree.levels.tiles(0), [&](int64_t row, int64_t tile) {
    const Filters filters = tree.sampler.job.filters(row);
    const LogitSource<Value> source = tree.sampler.unfiltered(row, filters);
    const Strand<Value> logits = load_strand(source.row, tile);
    const Value strand_top = logits.largest();
    tree.sampler.strand_tops_of(row)[tile * kStrands + lane()] = strand_top;
    const Value top = warp_reduce(strand_top, Greatest{});
    Node node = {0, top};
    if (needs_true_sums(filters, source.row.length())) {
      node.sum = fold_tile(source.weigh(logits, top));
    } else {
      bool has_nan = false;
      logits.for_each([&](int, Value logit) { has_nan |= logit != logit; });
      node.sum = stand_in_sum(__any_sync(kAllLanes, has_nan) ? kNan : node.top);
    }
    tree.write_node(row, 0, tile, node);
  });
}

// The same pass with wide loads, which plans choose only for 16-bit logits.
void launch_wide_first_pass(const LogitTree<float>& tree, const Launcher& launcher);
inline void launch_wide_first_pass(const LogitTree<double>&, const Launcher&) {}

} // namespace mylib::cuda
