// The CUDA kernels' surroundings, on the host, and the switch that puts them under CPU tensors.
#include "cuda/support/runtime.h"

#include <cstdio>
#include <cstdlib>

#include "ops/support/backend.h"

namespace mylib::cuda {
namespace {

int launches = 0;
int synchronizations = 0;

} // namespace

void check_launch() {
  ++launches;
}

// Filled with junk, as recycled device memory is.
void* allocate(size_t bytes) {
  return std::memset(std::aligned_alloc(256, bytes), 0x7b, bytes);
}

void release(void* memory) {
  std::free(memory);
}

void zero(void* memory, size_t bytes) {
  std::memset(memory, 0, bytes);
}

void check_can_synchronize() {}

void copy_to_host(void* to, const void* from, size_t bytes) {
  ++synchronizations;
  std::memcpy(to, from, bytes);
}

extern "C" C10_EXPORT void emulator_enable(bool is_enabled) {
  Backend& backend = backend_of(c10::DeviceType::CPU);
  static const Kernels* native = backend.kernels;
  backend.kernels = is_enabled ? &kKernels : native;
  // An assert aborts, which would lose what printf has buffered.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
}

extern "C" C10_EXPORT int emulator_launches() {
  return launches;
}

extern "C" C10_EXPORT int emulator_synchronizations() {
  return synchronizations;
}

} // namespace mylib::cuda
