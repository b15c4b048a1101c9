// support/device.h on the real CUDA runtime.
#include <cuda_runtime.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "cuda/library.h"
#include "cuda/support/device.h"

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
  cudaError_t error = cudaSetDevice(device);
  error = error == cudaSuccess ? cudaFuncGetAttributes(&unused, do_nothing) : error;
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
      return old_driver;
    case cudaErrorNoKernelImageForDevice:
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

} // namespace

const char* mylib_cuda_obstacle(int device) {
  static std::mutex mutex;
  static std::map<int, std::string> known;
  const std::lock_guard lock(mutex);
  auto found = known.find(device);
  if (found == known.end()) {
    found = known.emplace(device, find_obstacle(device)).first;
  }
  return found->second.empty() ? nullptr : found->second.c_str();
}

Card enter_device(int device) {
  // A fresh thread has no context until it asks for one.
  check(cudaSetDevice(device));
  return {attribute(cudaDevAttrMultiProcessorCount, device)};
}

bool is_capturing(CUstream_st* stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

void zero_memory(void* memory, size_t bytes, CUstream_st* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, stream));
}

void launch_kernel(const void* kernel, Grid grid, const void* task, CUstream_st* stream) {
  void* arguments[] = {const_cast<void*>(task)};
  if (!grid.is_cooperative) {
    return check(
        cudaLaunchKernel(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, stream));
  }
  int device = 0;
  int resident = 0;
  check(cudaGetDevice(&device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      &resident, kernel, grid.threads, grid.shared_bytes));
  int blocks =
      lesser<int64_t>(grid.blocks, resident * attribute(cudaDevAttrMultiProcessorCount, device));
  cudaError_t error;
  do {
    error = cudaLaunchCooperativeKernel(
        kernel, blocks, grid.threads, arguments, grid.shared_bytes, stream);
    // Under MPS a process may have only some of the multiprocessors.
    blocks /= 2;
  } while (error == cudaErrorCooperativeLaunchTooLarge && blocks > 0);
  check(error);
}

} // namespace mylib::cuda
