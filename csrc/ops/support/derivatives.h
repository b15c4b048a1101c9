// Defines an operator whose results have derivatives.
//
// Note [Derivatives from Python]
// _logits/gradients.py has the derivatives, and registers them for torch's Autograd keys. Entering
// Python costs more than a small call does. So a gate comes first, and only a call
// that needs a derivative goes on to that kernel, which it reaches as AutogradOther's.
#pragma once

#include <c10/core/GradMode.h>

#include "ops/support/registry.h"

namespace mylib {

template <class Argument>
bool needs_derivative(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, std::optional<at::Tensor>>) {
    return argument && needs_derivative(*argument);
  } else if constexpr (std::is_same_v<Argument, at::Tensor>) {
    return (argument.requires_grad() && c10::GradMode::is_enabled()) ||
        argument._fw_grad(/*level=*/0).defined();
  } else {
    return false;
  }
}

template <class Kernel, class Signature = typename Kernel::FuncType>
struct AutogradGate;

template <class Kernel, class Result, class... Arguments>
struct AutogradGate<Kernel, Result(Arguments...)> {
  static Result call(c10::DispatchKeySet keys, Arguments... arguments) {
    static const auto handle = handle_of_kernel<Kernel>().template typed<Result(Arguments...)>();
    // Without its log-probabilities, a draw gives only indices.
    static const auto flag = handle.schema().argumentIndexWithName("return_logprobs");
    const void* const places[] = {&arguments...};
    const bool gives_only_indices = flag && !*static_cast<const bool*>(places[*flag]);
    keys = keys & c10::after_autograd_keyset;
    if (!gives_only_indices && (needs_derivative(arguments) || ...)) {
      keys = keys.add(c10::DispatchKey::AutogradOther);
    }
    return handle.redispatch(keys, std::forward<Arguments>(arguments)...);
  }
};

template <auto kKernel>
void define_differentiable_operator(torch::Library& library, const std::string& schema) {
  using Gate = AutogradGate<typename Ungrouped<kKernel>::Kernel>;
  const std::string name = define_kernels<kKernel>(library, schema);
  for (const auto key : keys_of_all_backends(c10::DispatchKey::AutogradFunctionality)) {
    library.impl(name.c_str(), torch::dispatch(key, TORCH_FN(Gate::call)));
  }
}

} // namespace mylib
