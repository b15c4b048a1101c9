// Takes bind.cpp's place in a build without CUDA.
#include <torch/library.h>

#include "ops/support/backend.h"

namespace mylib::cuda {
namespace {

void refuse(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(
      false,
      "torch_multinomial was built without CUDA, but got a CUDA tensor. With nvcc on PATH and a "
      "CUDA "
      "build of torch, rebuild it from its source: TORCH_MULTINOMIAL_CUDA=1 pip install "
      "--no-build-isolation --no-cache-dir --force-reinstall --no-deps .");
}

} // namespace

TORCH_LIBRARY_IMPL(mylib, CUDA, library) {
  for (const char* name : kOperatorNames) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&refuse>());
  }
}

} // namespace mylib::cuda
