// The CUDA kernels, for bind.cpp to register.
#include "cuda/multinomial/paths.cuh"

namespace mylib::cuda {
namespace {

Fault multinomial(const MultinomialJob& job) {
  return run_checked(job, [](const Checked<MultinomialJob>& checked) {
    if (!checked.is_race()) {
      draw_by_inverse_cdf(checked);
    } else if (!race_in_blocks(checked)) {
      race_in_bins(checked);
    }
  });
}

} // namespace

const Kernels kKernels = {multinomial, alias_setup, alias_draw, sample_logits};

} // namespace mylib::cuda

// For tests and tuning, through ctypes. See tuning.h.
extern "C" __attribute__((visibility("default"))) void mylib_force_launch(
    int shape, int max_blocks) {
  mylib::cuda::forced_shape = mylib::cuda::Shape(shape);
  mylib::cuda::max_blocks = max_blocks;
}
