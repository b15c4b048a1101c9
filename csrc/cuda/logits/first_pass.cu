#include "cuda/logits/first_pass.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
__global__ void __launch_bounds__(kTileThreads, sizeof(Value) == 4 ? 8 : 4)
    scan_logits(const __grid_constant__ LogitTree<Value> tree) {
  weigh_by_warps(tree, [&](int64_t row, int64_t tile, const Weighing& weighing) {
    scan_tile(tree, row, tile, weighing);
  });
}

template <class Value>
void launch_scan(const LogitTree<Value>& tree, Launcher& launcher) {
  launcher.launch<scan_logits<Value>>(
      warp_each(tree.rows() * tree.levels.tiles(0), kTileThreads), tree);
}

} // namespace

void launch_leaves(const LogitTree<float>& tree, Launcher& launcher) {
  launcher.plan.has_wide_loads ? launch_wide_first_pass(tree, launcher)
                               : launch_scan(tree, launcher);
}

void launch_leaves(const LogitTree<double>& tree, Launcher& launcher) {
  launch_scan(tree, launcher);
}

} // namespace mylib::cuda
