// Takes the kernels' place in a build without them. CMake defines the reason.
#include "cuda/library.h"
#include "cuda/support/device.h"
#include "why_no_cuda.h"

namespace mylib::cuda {

const DeviceKernels* mylib_cuda_kernels() {
  return nullptr;
}

const char* mylib_cuda_obstacle(int) {
  return "torch_multinomial was built without CUDA kernels (" MYLIB_REASON
         "), but got a CUDA tensor. Rebuild it: TORCH_MULTINOMIAL_CUDA=1 " MYLIB_REINSTALL;
}

bool mylib_cuda_is_capturing(const Context&) {
  return false;
}

} // namespace mylib::cuda
