// The CUDA kernels' surroundings, on the host, with a record of what they did.
#include <cstdio>
#include <cstdlib>

#include "cuda/support/device.h"
#include "emulator.h"

namespace mylib::cuda {
namespace {

std::string launches;
int synchronizations = 0;
int allocations = 0;

// Filled with junk, as recycled device memory is.
Allocation allocate(int, size_t bytes) {
  ++allocations;
  void* memory = std::memset(std::aligned_alloc(256, bytes), 0x7b, bytes);
  return {memory, memory};
}

void copy_to_host(int, void* to, const void* from, size_t bytes) {
  ++synchronizations;
  std::memcpy(to, from, bytes);
}

} // namespace

Card enter_device(int) {
  return {132};
}

bool is_capturing(CUstream_st*) {
  return false;
}

void zero_memory(void* memory, size_t bytes, CUstream_st*) {
  std::memset(memory, 0, bytes);
}

void launch_kernel(const void* opaque, Grid grid, const void*, Card, CUstream_st*) {
  const auto& kernel = *static_cast<const emulator::Kernel*>(opaque);
  launches.append(kernel.name).append("\n");
  emulator::run(kernel, grid.blocks, grid.threads, grid.shared_bytes);
}

MYLIB_EXPORT void emulator_context(Context* context) {
  *context = {0, nullptr, allocate, std::free, copy_to_host};
  launches.clear();
  // An assert aborts, which would lose what printf has buffered.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
}

// The last call's kernels, one a line.
MYLIB_EXPORT const char* emulator_launches() {
  return launches.c_str();
}

MYLIB_EXPORT int emulator_allocations() {
  return allocations;
}

MYLIB_EXPORT int emulator_synchronizations() {
  return synchronizations;
}

} // namespace mylib::cuda
