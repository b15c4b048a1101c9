// What the CUDA kernels' library exports. It has its own CUDA runtime, so it suits any torch.
#pragma once

#include "core/kernels.h"
#include "cuda/support/context.h"

namespace mylib::cuda {

using DeviceKernels = KernelTable<Jobs, const Context&>;

// Null in a build without the kernels.
MYLIB_EXPORT const DeviceKernels* mylib_cuda_kernels();

// Why the kernels cannot run on a device, and the remedy. Null if they can.
MYLIB_EXPORT const char* mylib_cuda_obstacle(int device);

MYLIB_EXPORT bool mylib_cuda_is_capturing(const Context& context);

} // namespace mylib::cuda
