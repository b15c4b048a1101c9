// The table of CUDA kernels.
#include "cuda/library.h"
#include "cuda/support/launcher.cuh"

namespace mylib::cuda {

const DeviceKernels* mylib_cuda_kernels() {
  static const DeviceKernels kernels(
      [](const auto& job, const Context& context) -> Fault { return run(job, context); });
  return &kernels;
}

} // namespace mylib::cuda
