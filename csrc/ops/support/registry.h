// Defines an operator for every device.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/support/backend.h"
#include "ops/support/checks.h"

namespace mylib {

inline std::vector<at::Tag> random_tags() {
  return {at::Tag::nondeterministic_seeded, at::Tag::pt2_compliant_tag};
}

inline void refuse_cuda(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(false, cuda_backend().obstacle(0));
}

// A kernel that first makes sure that each of its tensors has its memory.
template <class Kernel, class Signature = typename Kernel::FuncType>
struct WithMemoryChecked;

template <class Kernel, class Result, class... Arguments>
struct WithMemoryChecked<Kernel, Result(Arguments...)> {
  // In a function, since operators are defined while the library's statics are still being made.
  static std::string& operator_name() {
    static std::string name;
    return name;
  }

  static Result call(Arguments... arguments) {
    int position = 0;
    (check(arguments, position++), ...);
    return Kernel::func_ptr()(std::forward<Arguments>(arguments)...);
  }

  template <class Argument>
  static void check(const Argument& argument, int position) {
    if constexpr (std::is_same_v<Argument, std::optional<at::Tensor>>) {
      if (argument) {
        check(*argument, position);
      }
    } else if constexpr (std::is_same_v<Argument, at::Tensor>) {
      if (!has_memory(argument)) {
        const auto handle =
            c10::Dispatcher::singleton().findSchemaOrThrow(operator_name().c_str(), "");
        check_memory(handle.schema().arguments()[position].name(), argument);
      }
    }
  }
};

// `kernel` serves every device, and on meta tensors stops after its checks. `library` must be a
// fragment, because other extensions use the namespace too.
template <class Kernel>
void define_operator(
    torch::Library& library,
    const std::string& schema,
    Kernel kernel,
    const std::vector<at::Tag>& tags = {}) {
  const std::string name = schema.substr(0, schema.find('('));
  WithMemoryChecked<Kernel>::operator_name() = "mylib::" + name;
  const auto checked = TORCH_FN(WithMemoryChecked<Kernel>::call);
  library.def(schema.c_str(), tags);
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CPU, checked));
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Meta, kernel));
  library.impl(
      name.c_str(),
      torch::dispatch(
          c10::DispatchKey::CUDA,
          cuda_backend().kernels ? torch::CppFunction(checked)
                                 : torch::CppFunction::makeFromBoxedFunction<&refuse_cuda>()));
  // No result is differentiable, unless Python registers a kernel for the devices' autograd keys.
  library.impl(
      name.c_str(),
      torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

} // namespace mylib
