// Binds the CUDA kernels to torch: its stream, allocator and generator. It needs no CUDA toolkit.
#include "cuda/library.h"
#include "ops/support/backend.h"

#ifdef MYLIB_TORCH_HAS_CUDA

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

// The shim declares this only under USE_CUDA, which would make other headers need the toolkit.
extern "C" AOTI_TORCH_EXPORT AOTITorchError
aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace mylib::cuda {
namespace {

at::TensorOptions bytes_on(int device) {
  return at::TensorOptions(at::kByte).device(at::kCUDA, device);
}

Allocation allocate(int device, size_t bytes) {
  auto* tensor = new at::Tensor(at::empty({int64_t(bytes)}, bytes_on(device)));
  return {tensor->mutable_data_ptr(), tensor};
}

void release(void* owner) {
  delete static_cast<at::Tensor*>(owner);
}

// Through torch, so that its set_sync_debug_mode sees the wait.
void copy_to_host(int device, void* to, const void* from, size_t bytes) {
  const int64_t size = bytes;
  at::from_blob(to, {size}, at::kByte)
      .copy_(at::from_blob(const_cast<void*>(from), {size}, bytes_on(device)));
}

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

// For the current device and stream.
Context current_context() {
  const int device = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
  void* stream = nullptr;
  TORCH_CHECK(
      aoti_torch_get_current_cuda_stream(device, &stream) == AOTI_TORCH_SUCCESS,
      "torch has no current stream for CUDA device ", device);
  return {device, static_cast<CUstream_st*>(stream), allocate, release, copy_to_host};
}

// The sweep of launch plans calls it.
MYLIB_EXPORT void mylib_cuda_context(Context* context) {
  *context = current_context();
}

} // namespace mylib::cuda

mylib::Backend& mylib::cuda_backend() {
  using namespace cuda;
  static const Kernels kernels(
      [](const auto& job) { return mylib_cuda_kernels()->run(job, current_context()); });
  static Backend backend = {
      mylib_cuda_kernels() ? &kernels : nullptr, take_key, mylib_cuda_obstacle,
      [] { return mylib_cuda_is_capturing(current_context()); }};
  return backend;
}

#else

mylib::Backend& mylib::cuda_backend() {
  static Backend backend = {};
  return backend;
}

#endif
