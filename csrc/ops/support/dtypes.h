// Torch's dtype for each of StoredTypes.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <string>

#include "core/dtypes.h"

namespace mylib {

using TorchDtype = std::pair<c10::ScalarType, const char*>;

// A stored type that is not named below does not compile.
template <class Stored>
constexpr TorchDtype kTorchDtype = Stored::kUnknownToTorch;
template <>
inline constexpr TorchDtype kTorchDtype<Float16> = {c10::kHalf, "float16"};
template <>
inline constexpr TorchDtype kTorchDtype<BFloat16> = {c10::kBFloat16, "bfloat16"};
template <>
inline constexpr TorchDtype kTorchDtype<float> = {c10::kFloat, "float32"};
template <>
inline constexpr TorchDtype kTorchDtype<double> = {c10::kDouble, "float64"};

// Empty for a dtype that the kernels cannot read.
inline std::optional<Dtype> dtype_of(c10::ScalarType type) {
  std::optional<Dtype> found;
  StoredTypes::for_each([&]<class Stored>(const Stored*) {
    found = kTorchDtype<Stored>.first == type ? kDtypeOf<Stored> : found;
  });
  return found;
}

// Such as "a, b or c".
inline std::string dtype_names(const std::string& conjunction) {
  std::string names;
  StoredTypes::for_each([&]<class Stored>(const Stored*) {
    names += (names.empty() ? "" : ", ") + std::string(kTorchDtype<Stored>.second);
  });
  return names.replace(names.rfind(','), 1, " " + conjunction);
}

} // namespace mylib
