// support/device.h on the real CUDA runtime.
#include <cuda_runtime.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "cuda/library.h"
#include "cuda/support/device.h"

#if __CUDA_ARCH__ >= 1000 && \
    __CUDACC_VER_MAJOR__ * 100000 + __CUDACC_VER_MINOR__ * 1000 + __CUDACC_VER_BUILD__ < 1302086
#error "sm_100 and up need the nvcc of CUDA 13.2.2 or later. Earlier ones can make wrong code."
#endif

namespace mylib::cuda {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(
        std::string("CUDA error in torch_multinomial: ") + cudaGetErrorString(error));
  }
}

int attribute(cudaDeviceAttr name, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

// cudaSetDevice would replace a context that the caller made current, such as a green one. A thread
// without a context counts as being on device 0, and the runtime gives it one when it needs it.
cudaError_t make_current(int device) {
  int current = 0;
  const cudaError_t error = cudaGetDevice(&current);
  return error == cudaSuccess && current != device ? cudaSetDevice(device) : error;
}

// Calls find(device) once for each device.
template <class Find>
const auto& remembered(int device, Find find) {
  static std::mutex mutex;
  static std::map<int, decltype(find(device))> known;
  const std::lock_guard lock(mutex);
  const auto found = known.find(device);
  return found != known.end() ? found->second : known.emplace(device, find(device)).first->second;
}

__global__ void do_nothing() {}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string find_obstacle(int device) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  const std::string old_driver = "torch_multinomial's kernels were built with CUDA " +
      version_text(CUDART_VERSION) + ", but " +
      (driver == 0 ? "there is no NVIDIA driver"
                   : "the NVIDIA driver supports only CUDA " + version_text(driver)) +
      ". Update the driver, or rebuild with a toolkit that it supports: CUDACXX=/path/to/nvcc "
      "TORCH_MULTINOMIAL_CUDA=1 " MYLIB_REINSTALL;
  cudaFuncAttributes unused;
  cudaError_t error = make_current(device);
  error = error == cudaSuccess ? cudaFuncGetAttributes(&unused, do_nothing) : error;
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
      return old_driver;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorSymbolNotFound:
    case cudaErrorInvalidDeviceFunction: {
      const std::string architecture = std::to_string(
          10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
          attribute(cudaDevAttrComputeCapabilityMinor, device));
      return "torch_multinomial was built without code for this GPU, which is sm_" + architecture +
          ". Rebuild it: TORCH_MULTINOMIAL_ARCHITECTURES=" + architecture + " " MYLIB_REINSTALL;
    }
    default:
      // Any other failure is not the build's, and the launch reports it.
      return "";
  }
}

Card find_card(int device) {
  // The code that runs must be Hopper's too, and not older PTX that the driver has compiled.
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, do_nothing));
  // Before CUDA 12.3, a graph cannot capture an early launch.
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  return {
      attribute(cudaDevAttrMultiProcessorCount, device),
      code.ptxVersion >= 90 && lesser(driver, CUDART_VERSION) >= 12030};
}

} // namespace

const char* mylib_cuda_obstacle(int device) {
  const std::string& obstacle = remembered(device, find_obstacle);
  return obstacle.empty() ? nullptr : obstacle.c_str();
}

Card enter_device(int device) {
  check(make_current(device));
  return remembered(device, find_card);
}

bool is_capturing(CUstream_st* stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

bool mylib_cuda_is_capturing(const Context& context) {
  check(make_current(context.device));
  return is_capturing(context.stream);
}

void zero_memory(void* memory, size_t bytes, CUstream_st* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, stream));
}

void launch_kernel(
    const void* kernel, Grid grid, const void* task, Card card, CUstream_st* stream) {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch = {
      unsigned(grid.blocks), unsigned(grid.threads), grid.shared_bytes, stream, &early,
      card.launches_early};
  void* arguments[] = {const_cast<void*>(task)};
  check(cudaLaunchKernelExC(&launch, kernel, arguments));
}

} // namespace mylib::cuda
