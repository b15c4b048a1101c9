// The types that weights and logits may be stored in.
#pragma once

#include "core/numeric.h"
#include "core/type_list.h"

namespace mylib {

struct BFloat16 {
  uint16_t bits;

  MYLIB_INLINE operator float() const {
    return bit_cast<float>(uint32_t{bits} << 16);
  }

  static MYLIB_INLINE BFloat16 nearest(float value) {
#if __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
#else
    const uint32_t wide = bit_cast<uint32_t>(value);
    return {uint16_t(value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
#endif
  }
};

struct Float16 {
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

  static MYLIB_INLINE Float16 nearest(float value) {
#ifdef __CUDA_ARCH__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
#else
    const uint32_t wide = bit_cast<uint32_t>(value) & 0x7fffffff;
    // Beside a half, a float's last place is a subnormal float16's, so the addition rounds to it.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(wide) + 0.5f) - 0x3f000000;
    const uint32_t normal = (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;
    const uint32_t magnitude = wide < 113 << 23 ? subnormal : lesser<uint32_t>(normal, 0x7c00);
    const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000;
    return {uint16_t(value != value ? 0x7fff : sign | magnitude)};
#endif
  }
};

// To the nearest, with ties to even.
template <class Stored>
MYLIB_INLINE Stored rounded_to(float value) {
  if constexpr (std::is_class_v<Stored>) {
    return Stored::nearest(value);
  } else {
    return value;
  }
}

template <class Stored>
MYLIB_INLINE Stored rounded_once(double value) {
  if constexpr (std::is_class_v<Stored>) {
    // Of the floats on either side, the odd one is never a tie between two 16-bit values.
    const float nearest = value;
    const uint32_t toward_zero = bit_cast<uint32_t>(nearest) - (fabs(nearest) > fabs(value));
    return Stored::nearest(bit_cast<float>(toward_zero | (nearest != value)));
  } else {
    return value;
  }
}

// The one list of dtypes. ops/support/dtypes.h must name torch's for each, or it does not compile.
using StoredTypes = TypeList<Float16, BFloat16, float, double>;

// Kernels are compiled for two types of `Value`: double for float64 rows, and float for the rest.
template <class Stored>
using ValueOf = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

// A position in StoredTypes.
enum class Dtype : int {};

template <class Stored>
constexpr Dtype kDtypeOf = Dtype(Position<Stored, StoredTypes>::value);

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
