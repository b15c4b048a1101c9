#include "cuda/logits/first_pass.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
__global__ void __launch_bounds__(kTileThreads, sizeof(Value) == 4 ? 6 : 4)
    scan_logits(const __grid_constant__ LogitTree<Value> tree) {
  await_earlier_kernels();
  if (tree.sampler.line_tops) {
    start_next_kernel();
  }
  weigh_by_warps(tree, [&](int64_t row, int64_t tile, const Weighing& weighing) {
    scan_tile(tree, row, tile, weighing);
  });
}

} // namespace

template <class Value>
void launch_leaves(const LogitTree<Value>& tree, Launcher& launcher) {
  launcher.launch<scan_logits<Value>>(
      launcher.warp_each_spread(tree.rows() * tree.levels.tiles(0)), tree);
}

template void launch_leaves(const LogitTree<float>&, Launcher&);
template void launch_leaves(const LogitTree<double>&, Launcher&);

} // namespace mylib::cuda
