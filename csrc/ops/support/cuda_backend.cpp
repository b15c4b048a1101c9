// Binds the CUDA kernels to torch: its stream, allocator and generator.
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "cuda/support/runtime.h"
#include "ops/support/backend.h"

namespace mylib::cuda {

CUstream_st* current_stream() {
  return c10::cuda::getCurrentCUDAStream();
}

void check_launch() {
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void* allocate(size_t bytes) {
  return c10::cuda::CUDACachingAllocator::raw_alloc(bytes);
}

void release(void* memory) {
  c10::cuda::CUDACachingAllocator::raw_delete(memory);
}

void zero(void* memory, size_t bytes) {
  C10_CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, current_stream()));
}

void check_can_synchronize() {
  TORCH_CHECK(
      c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None,
      "on_invalid=\"raise\" waits for the device, which a CUDA graph cannot capture; use "
      "\"assert\" "
      "or \"mask\"");
}

void copy_to_host(void* to, const void* from, size_t bytes) {
  c10::cuda::memcpy_and_sync(to, from, bytes, cudaMemcpyDeviceToHost, current_stream());
}

namespace {

Seeding take_key(const std::optional<at::Generator>& given) {
  auto* generator = at::check_generator<at::CUDAGeneratorImpl>(
      given ? *given : at::cuda::detail::getDefaultCUDAGenerator());
  const std::lock_guard lock(generator->mutex_);
  // The smallest step that the generator takes.
  const at::PhiloxCudaState state = generator->philox_cuda_state(4);
  Seeding seeding{Domain::kGenerator};
  if (state.captured_) {
    // Each replay rewrites these two on the device. This is at::cuda::philox::unpack's sum.
    seeding.seed = {0, state.seed_.ptr};
    seeding.offset = {state.offset_intragraph_, state.offset_.ptr};
  } else {
    seeding.seed = {state.seed_.val};
    seeding.offset = {state.offset_.val};
  }
  return seeding;
}

} // namespace

TORCH_LIBRARY_IMPL(mylib, CUDA, library) {
  backend_of(c10::DeviceType::CUDA) = {&kKernels, take_key};
  register_kernels(library);
}

} // namespace mylib::cuda
