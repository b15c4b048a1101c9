// All that the kernels ask of the CUDA runtime. test/emulator has a version of its own.
#pragma once

#include "cuda/support/context.h"

namespace mylib::cuda {

// How to get kernels that suit this machine.
#define MYLIB_REINSTALL                                                                           \
  "pip install --force-reinstall --no-deps --no-cache-dir SOURCE, where SOURCE is the project's " \
  "folder, git URL or sdist"

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

// Makes the device current, unless it is. Like the others, it throws on failure.
Card enter_device(int device);
bool is_capturing(CUstream_st* stream);
void zero_memory(void* memory, size_t bytes, CUstream_st* stream);
void launch_kernel(const void* kernel, Grid grid, const void* task, Card card, CUstream_st* stream);

} // namespace mylib::cuda
