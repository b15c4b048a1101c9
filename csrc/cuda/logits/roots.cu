#include "cuda/logits/short_logits.cuh"
#include "cuda/logits/thresholds.cuh"
#include "cuda/tree/draws.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    find_short_roots(const __grid_constant__ LogitSampler<Value> sampler) {
  await_earlier_kernels();
  const StagedRows<Value> staged(sampler.job.length());
  by_lanes(sampler.job.rows.count, [&](int64_t row, int rows) {
    const ShortLogits<Value> logits(sampler.job, row, staged);
    if (lane() < rows) {
      sampler.roots[row] = logits.root();
    }
    if (lane() < rows && sampler.row_filters) {
      sampler.row_filters[row] = {logits.threshold(), logits.tempering()};
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_roots(const __grid_constant__ LogitTree<Value> tree) {
  await_earlier_kernels();
  by_warps(tree.rows(), 1, [&](int64_t row, int64_t) {
    write_node(
        tree.sampler.roots[row],
        find_root(tree.sampler.source(row), tree.levels, tree.nodes_of(row)));
  });
}

} // namespace

template <class Value>
LogitSampler<Value> with_roots(const LogitsJob& logits, Launcher& launcher) {
  const int64_t rows = logits.rows.count;
  LogitSampler<Value> sampler{{logits, nullptr}};
  sampler.roots = launcher.array<Node>(rows);
  if (launcher.plan.shape == Shape::kThreadPerRow) {
    sampler.row_filters = launcher.array<RowFilter<Value>>(logits.may_filter() ? rows : 0);
    launcher.launch<find_short_roots<Value>>(short_logits_grid<Value>(logits), sampler);
  } else if (!logits.may_filter()) {
    launcher.launch<write_roots<Value>>(
        launcher.warp_each_spread(rows), sum_levels(sampler, launcher));
  } else {
    sampler = filter_rows(sampler, Wanted::kRoots, launcher).sampler;
  }
  return sampler;
}

template LogitSampler<float> with_roots(const LogitsJob&, Launcher&);
template LogitSampler<double> with_roots(const LogitsJob&, Launcher&);

} // namespace mylib::cuda
