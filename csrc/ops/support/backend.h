// What a device gives the operators.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

#include "core/jobs.h"

namespace torch {
class Library;
}

namespace mylib {

struct Backend {
  const Kernels* kernels = nullptr;
  // Takes one key from a generator, or from the device's default one.
  Seeding (*take_key)(const std::optional<at::Generator>&) = nullptr;
};

// Exported for the emulator, which puts the CUDA kernels in the CPU's place.
C10_EXPORT Backend& backend_of(c10::DeviceType type);

inline constexpr const char* kOperatorNames[] = {
    "multinomial", "_draw_slice", "alias_setup", "alias_draw", "sample_logits"};

// Registers the operators under a library's dispatch key.
void register_kernels(torch::Library& library);

} // namespace mylib
