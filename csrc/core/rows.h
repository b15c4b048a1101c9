// The input as the kernels see it: rows of any float dtype, at any strides, never copied.
#pragma once

#include "core/numeric.h"

namespace mylib {

enum class Dtype : int { kFloat32, kBFloat16, kFloat16, kFloat64 };

struct BFloat16 {
  uint16_t bits;

  MYLIB_INLINE operator float() const {
    return bit_cast<float>(uint32_t{bits} << 16);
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
};

// Kernels are compiled for two types of `Value`: double for float64 rows, and float for the rest.
struct Row {
  const void* data;
  int64_t length;
  int64_t stride;
  Dtype dtype;

  // Calls `use` with a pointer of the stored type.
  template <class Value, class Use>
  MYLIB_INLINE auto visit(Use use) const {
    if constexpr (std::is_same_v<Value, double>) {
      return use(static_cast<const double*>(data));
    } else if (dtype == Dtype::kFloat32) {
      return use(static_cast<const float*>(data));
    } else if (dtype == Dtype::kBFloat16) {
      return use(static_cast<const BFloat16*>(data));
    } else {
      return use(static_cast<const Float16*>(data));
    }
  }

  template <class Value>
  MYLIB_INLINE Value at(int64_t index) const {
    return visit<Value>([&](auto* stored) { return Value(stored[index * stride]); });
  }

  MYLIB_INLINE double widened(int64_t index) const {
    return dtype == Dtype::kFloat64 ? at<double>(index) : at<float>(index);
  }
};

template <class Value>
MYLIB_INLINE Row row_over(const Value* values, int64_t length) {
  return {values, length, 1, std::is_same_v<Value, double> ? Dtype::kFloat64 : Dtype::kFloat32};
}

// Rows are numbered in row-major order over the batch axes.
struct Rows {
  static constexpr int kMaxAxes = 6;

  Row first;
  int64_t count;
  // Innermost first, with adjacent axes merged where their strides allow it.
  int axes;
  int64_t sizes[kMaxAxes];
  int64_t byte_strides[kMaxAxes];

  MYLIB_INLINE int64_t length() const {
    return first.length;
  }

  MYLIB_INLINE Row operator[](int64_t row) const {
    int64_t bytes = 0;
    int axis = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (; axis + 1 < axes; ++axis) {
      bytes += row % sizes[axis] * byte_strides[axis];
      row /= sizes[axis];
    }
    Row result = first;
    result.data = static_cast<const char*>(first.data) + bytes + row * byte_strides[axis];
    return result;
  }
};

// Calls `use` with a zero of the type that kernels compute these rows in.
template <class Use>
void with_value_type(const Rows& rows, Use use) {
  if (rows.first.dtype == Dtype::kFloat64) {
    use(0.0);
  } else {
    use(0.0f);
  }
}

} // namespace mylib
