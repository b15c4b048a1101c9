// What the caller lends to one call of the CUDA kernels.
#pragma once

#include <cstddef>

#include "cuda/launch_policy.h"

struct CUstream_st;

namespace mylib::cuda {

struct Allocation {
  void* data;
  void* owner;
};

struct Context {
  int device;
  CUstream_st* stream;
  // A release must be ordered after the work that is already on the stream.
  Allocation (*allocate)(int device, size_t bytes);
  void (*release)(void* owner);
  // Waits for the stream.
  void (*copy_to_host)(int device, void* to, const void* from, size_t bytes);
  Plan (*policy)(const Problem&, const Card&) = choose_plan;
};

} // namespace mylib::cuda
