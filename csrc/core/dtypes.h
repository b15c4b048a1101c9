// The types that weights and logits may be stored in.
#pragma once

#include "core/numeric.h"
#include "core/type_list.h"

namespace mylib {

struct BFloat16 {
  static constexpr uint16_t kMinusInfinity = 0xff80;

  uint16_t bits;

  MYLIB_INLINE operator float() const {
    return bit_cast<float>(uint32_t{bits} << 16);
  }
};

struct Float16 {
  static constexpr uint16_t kMinusInfinity = 0xfc00;

  uint16_t bits;

  MYLIB_INLINE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t rebias = magnitude >= 0x7c00 ? 224 << 23 : 112 << 23;
    const uint32_t subnormal = bit_cast<uint32_t>(int32_t(magnitude) * 0x1p-24f);
    const uint32_t widened = magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias;
    return bit_cast<float>(widened | uint32_t(bits & 0x8000) << 16);
#endif
  }
};

// The one list of dtypes. ops/support/dtypes.h must name torch's for each, or it does not compile.
using StoredTypes = TypeList<Float16, BFloat16, float, double>;

// Kernels are compiled for two types of `Value`: double for float64 rows, and float for the rest.
template <class Stored>
using ValueOf = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

// A position in StoredTypes.
enum class Dtype : int {};

template <class Stored>
constexpr Dtype kDtypeOf = Dtype(StoredTypes::position<Stored>());

// Calls `use` with `data` as a pointer to the stored type, which must be one that widens to Value.
template <class Value, class Use, class Stored, class... Rest>
MYLIB_INLINE auto visit_stored(TypeList<Stored, Rest...>, Dtype dtype, const void* data, Use& use) {
  if constexpr (!std::is_same_v<ValueOf<Stored>, Value>) {
    return visit_stored<Value>(TypeList<Rest...>{}, dtype, data, use);
  } else if constexpr ((std::is_same_v<ValueOf<Rest>, Value> || ...)) {
    if (dtype == kDtypeOf<Stored>) {
      return use(static_cast<const Stored*>(data));
    }
    return visit_stored<Value>(TypeList<Rest...>{}, dtype, data, use);
  } else {
    return use(static_cast<const Stored*>(data));
  }
}

} // namespace mylib
