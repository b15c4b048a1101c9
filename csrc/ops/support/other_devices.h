// Serves the devices that have no kernels of ours, through the CPU's.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/randint.h>

#include <mutex>

#include "ops/support/checks.h"

namespace mylib {

// One key for each of torch's backends, such as AutogradMPS for AutogradFunctionality.
inline std::vector<c10::DispatchKey> keys_of_all_backends(c10::DispatchKey functionality) {
  std::vector<c10::DispatchKey> keys;
  for (int backend = 1; backend <= int(c10::BackendComponent::EndOfBackendKeys); ++backend) {
    keys.push_back(
        c10::toRuntimePerBackendFunctionalityKey(functionality, c10::BackendComponent(backend)));
  }
  return keys;
}

// Gives a call without a seed one from its device's generator, of which the CPU can make no use.
inline void seed_from_device(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  if (!schema.argumentIndexWithName("generator")) {
    return;
  }
  const auto named = [&](const char* name) -> c10::IValue& {
    return arguments[schema.argumentIndexWithName(name).value()];
  };
  // An offset without a seed is left for the operator to refuse.
  if (!named("seed").isNone() || !named("seed_tensor").isNone() ||
      named("offset").toSymInt() != 0 || !named("offset_tensor").isNone()) {
    return;
  }
  // In pieces, since some devices' random integers have only 32 bits, or pass through a float.
  const at::Tensor pieces =
      at::randint(
          1 << 16, {8}, std::exchange(named("generator"), {}).toOptional<at::Generator>(),
          at::TensorOptions(at::kLong).device(arguments[0].toTensor().device()))
          .cpu();
  uint64_t halves[2] = {};
  for (int piece = 0; piece < 8; ++piece) {
    halves[piece / 4] |= uint64_t(pieces.const_data_ptr<int64_t>()[piece]) << piece % 4 * 16;
  }
  named("seed") = int64_t(halves[0]);
  named("offset") = int64_t(halves[1]);
}

// For an operator that writes to its arguments and returns nothing. Torch's fallback would copy
// them back with _copy_from_and_resize, which a backend need not have: ROCm has none.
inline void update_through_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Or one of two threads would overwrite the other's update.
  static std::mutex updating;
  const std::lock_guard lock(updating);
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const torch::jit::Stack given = torch::jit::pop(*stack, parameters.size());
  torch::jit::Stack copies;
  for (const c10::IValue& argument : given) {
    copies.push_back(argument.isTensor() ? argument.toTensor().cpu() : argument);
  }
  torch::jit::Stack consumed = copies;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &consumed);
  for (size_t place = 0; place < given.size(); ++place) {
    if (parameters[place].alias_info() && given[place].isTensor()) {
      given[place].toTensor().copy_(copies[place].toTensor());
    }
  }
}

inline void call_through_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const c10::FunctionSchema& schema = op.schema();
  c10::IValue* arguments = stack->data() + stack->size() - schema.arguments().size();
  for (size_t place = 0; place < schema.arguments().size(); ++place) {
    // A device that computes lazily has empty storages, which nobody can have freed.
    if (const c10::IValue& own = arguments[place];
        own.isTensor() && own.toTensor().has_storage() && own.toTensor().storage().resizable()) {
      check_memory(schema.arguments()[place].name(), own.toTensor());
    }
  }
  seed_from_device(schema, arguments);
  schema.is_mutable() ? update_through_cpu(op, stack) : at::native::cpu_fallback(op, stack);
}

} // namespace mylib
