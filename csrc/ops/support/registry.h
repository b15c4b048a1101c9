// Defines an operator for every device.
#pragma once

#include <torch/library.h>

#include "ops/support/backend.h"

namespace mylib {

inline std::vector<at::Tag> random_tags() {
  return {at::Tag::nondeterministic_seeded, at::Tag::pt2_compliant_tag};
}

inline void refuse_cuda(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(false, cuda_backend().obstacle(0));
}

// `kernel` serves every device, and on meta tensors stops after its checks. `library` must be a
// fragment, because other extensions use the namespace too.
template <class Kernel>
void define_operator(
    torch::Library& library,
    const std::string& schema,
    Kernel kernel,
    const std::vector<at::Tag>& tags = {}) {
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str(), tags);
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CPU, kernel));
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Meta, kernel));
  library.impl(
      name.c_str(),
      torch::dispatch(
          c10::DispatchKey::CUDA,
          cuda_backend().kernels ? torch::CppFunction(kernel)
                                 : torch::CppFunction::makeFromBoxedFunction<&refuse_cuda>()));
  // No result is differentiable.
  library.impl(
      name.c_str(),
      torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

} // namespace mylib
