// Rows of any float dtype, read where they lie and at any stride.
#pragma once

#include "core/dtypes.h"

namespace mylib {

struct Row {
  const void* data;
  int64_t length;
  int64_t stride;
  Dtype dtype;

  // Calls `use` with a pointer of the stored type.
  template <class Value, class Use>
  MYLIB_INLINE auto visit(Use use) const {
    return visit_stored<Value>(StoredTypes{}, dtype, data, use);
  }

  template <class Use>
  MYLIB_INLINE auto visit_any(Use use) const {
    return dtype == kDtypeOf<double> ? visit<double>(use) : visit<float>(use);
  }

  MYLIB_INLINE int element_bytes() const {
    return visit_any([](auto* stored) -> int { return sizeof *stored; });
  }

  MYLIB_INLINE Row part(int64_t start, int64_t count) const {
    return {
        static_cast<const char*>(data) + start * stride * element_bytes(), count, stride, dtype};
  }

  template <class Value>
  MYLIB_INLINE Value at(int64_t index) const {
    return visit<Value>([&](auto* stored) { return Value(stored[index * stride]); });
  }

  MYLIB_INLINE double widened(int64_t index) const {
    return dtype == kDtypeOf<double> ? at<double>(index) : at<float>(index);
  }
};

template <class Value>
MYLIB_INLINE Row row_over(const Value* values, int64_t length) {
  return {values, length, 1, kDtypeOf<Value>};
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

  // Whether kernels compute them in double.
  bool are_double() const {
    return first.dtype == kDtypeOf<double>;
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

// int32 or int64, read where they lie.
struct Indices {
  const void* data = nullptr;
  int64_t stride = 0;
  bool is_int32 = false;

  // Volatile, so that an index that was checked is not read again. See Note [Other writers].
  MYLIB_INLINE int64_t at(int64_t place) const {
    return is_int32 ? static_cast<const volatile int32_t*>(data)[place * stride]
                    : static_cast<const volatile int64_t*>(data)[place * stride];
  }
};

// Calls `use` with a zero of the type that kernels compute these rows in.
template <class Use>
auto with_value_type(const Rows& rows, Use use) {
  return rows.are_double() ? use(0.0) : use(0.0f);
}

} // namespace mylib
