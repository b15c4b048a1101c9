// What a device gives the operators.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

#include "core/kernels.h"

namespace mylib {

// Whether torch was built for NVIDIA's cards.
#ifdef MYLIB_TORCH_HAS_CUDA
constexpr bool kTorchHasCuda = true;
#else
constexpr bool kTorchHasCuda = false;
#endif

struct Backend {
  // Null where this build has none.
  const Kernels* kernels;
  // Takes one key from a generator, or from the device's default one.
  Seeding (*take_key)(const std::optional<at::Generator>&);
  // Why the kernels cannot run on a device, and the remedy. Null if they can.
  const char* (*obstacle)(int device);
  // Whether the current stream records a graph. Null for a device without graphs.
  bool (*is_capturing)() = nullptr;
};

Backend& cpu_backend();
Backend& cuda_backend();

inline Backend& backend_of(c10::DeviceType type) {
  return type == c10::DeviceType::CUDA ? cuda_backend() : cpu_backend();
}

// Asks for huge pages under a large fresh buffer: page faults otherwise rival the kernel's work.
void prefer_huge_pages(void* memory, size_t bytes);

} // namespace mylib
