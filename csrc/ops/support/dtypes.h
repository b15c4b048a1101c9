// Torch's dtype for each of StoredTypes.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <string>

#include "core/dtypes.h"

namespace mylib {

struct TorchDtype {
  c10::ScalarType type;
  const char* name;
};

template <class Stored>
TorchDtype torch_dtype(const Stored*) = delete;

inline TorchDtype torch_dtype(const Float16*) {
  return {c10::kHalf, "float16"};
}

inline TorchDtype torch_dtype(const BFloat16*) {
  return {c10::kBFloat16, "bfloat16"};
}

inline TorchDtype torch_dtype(const float*) {
  return {c10::kFloat, "float32"};
}

inline TorchDtype torch_dtype(const double*) {
  return {c10::kDouble, "float64"};
}

// Empty for a dtype that the kernels cannot read.
inline std::optional<Dtype> dtype_of(c10::ScalarType type) {
  std::optional<Dtype> found;
  StoredTypes::for_each([&]<class Stored>(const Stored* stored) {
    if (torch_dtype(stored).type == type) {
      found = kDtypeOf<Stored>;
    }
  });
  return found;
}

// Such as "a, b or c".
inline std::string dtype_names(const std::string& conjunction) {
  std::string names;
  StoredTypes::for_each([&](auto* stored) {
    names += (names.empty() ? "" : ", ") + std::string(torch_dtype(stored).name);
  });
  return names.replace(names.rfind(','), 1, " " + conjunction);
}

} // namespace mylib
