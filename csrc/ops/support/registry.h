// Defines an operator for every device.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/support/batch.h"
#include "ops/support/other_devices.h"

namespace mylib {

// A kernel may take a group of keywords, such as the seeds, as its first argument. That group's
// header specialises this, to give the kernel that takes them one by one, and their part of the
// schema.
template <auto kKernel, class = decltype(kKernel), class = std::make_index_sequence<kFilterCount>>
struct Ungrouped {
  using Kernel = c10::CompileTimeFunctionPointer<std::remove_pointer_t<decltype(kKernel)>, kKernel>;

  static std::string keywords() {
    return "";
  }
};

// An operator is random if it takes a generator. A private one is never compiled.
inline std::vector<at::Tag> tags_for(const std::string& schema) {
  std::vector<at::Tag> tags(!schema.starts_with('_'), at::Tag::pt2_compliant_tag);
  if (schema.find("Generator?") != schema.npos) {
    tags.push_back(at::Tag::nondeterministic_seeded);
  }
  return tags;
}

inline void refuse_cuda(const c10::OperatorHandle&, torch::jit::Stack*) {
  TORCH_CHECK(false, cuda_backend().obstacle(0));
}

// In a function, since operators are defined while the library's statics are still being made.
template <class Kernel>
std::string& name_of_kernel() {
  static std::string name;
  return name;
}

template <class Kernel>
c10::OperatorHandle handle_of_kernel() {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name_of_kernel<Kernel>().c_str(), "");
}

// A kernel that first makes sure that each of its tensors has its memory.
template <class Kernel, class Signature = typename Kernel::FuncType>
struct WithMemoryChecked;

template <class Kernel, class Result, class... Arguments>
struct WithMemoryChecked<Kernel, Result(Arguments...)> {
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
        check_memory(handle_of_kernel<Kernel>().schema().arguments()[position].name(), argument);
      }
    }
  }
};

// `kernel` serves the CPU and CUDA, and on meta tensors stops after its checks. `library` must be a
// fragment, because other extensions use the namespace too. Returns the operator's name.
template <auto kKernel>
std::string define_kernels(torch::Library& library, std::string schema) {
  using Kernel = typename Ungrouped<kKernel>::Kernel;
  schema.insert(schema.find(") -> "), Ungrouped<kKernel>::keywords());
  const std::string name = schema.substr(0, schema.find('('));
  name_of_kernel<Kernel>() = "mylib::" + name;
  const auto checked = TORCH_FN(WithMemoryChecked<Kernel>::call);
  const std::vector<at::Tag> tags = tags_for(schema);
  // TorchScript heeds the tag only on torch's own operators, and would fold or merge our draws. It
  // leaves alone an operator that may have side effects.
  const bool is_random = std::count(tags.begin(), tags.end(), at::Tag::nondeterministic_seeded);
  using Analysis = c10::AliasAnalysisKind;
  library.def(
      torch::schema(schema.c_str(), is_random ? Analysis::CONSERVATIVE : Analysis::FROM_SCHEMA),
      tags);
  using Key = c10::DispatchKey;
  using Function = torch::CppFunction;
  const auto function_for = [&](Key key) {
    if (key == Key::Meta) {
      return Function(Kernel());
    }
    if (key == Key::CPU || (key == Key::CUDA && cuda_backend().kernels)) {
      return Function(checked);
    }
    // ROCm's tensors have CUDA's key too.
    return key == Key::CUDA && kTorchHasCuda ? Function::makeFromBoxedFunction<&refuse_cuda>()
                                             : Function::makeFromBoxedFunction<&call_through_cpu>();
  };
  for (const Key key : keys_of_all_backends(Key::Dense)) {
    library.impl(name.c_str(), torch::dispatch(key, function_for(key)));
  }
  return name;
}

// For an operator whose results have no derivative.
template <auto kKernel>
void define_operator(torch::Library& library, const std::string& schema) {
  library.impl(
      define_kernels<kKernel>(library, schema).c_str(),
      torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

} // namespace mylib
