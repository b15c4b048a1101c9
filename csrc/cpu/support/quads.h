// Turns four 32-bit values from each of a vector's worth of rows into four vectors, and back.
#pragma once

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kQuad = 4;

template <class T>
struct QuadOf {
  typedef T type __attribute__((vector_size(16)));
};

template <class T>
using Quad = typename QuadOf<T>::type;

// Transposes each square of four lanes by four vectors.
template <class Lanes>
MYLIB_INLINE void turn_quads(Lanes (&vectors)[kQuad]) {
  const auto pick = []<int... kPicked>(
                        std::integer_sequence<int, kPicked...>, Lanes left, Lanes right) {
    return shuffled(left, right, [](int lane) {
      constexpr int kFrom[] = {(kPicked % kQuad + kPicked / kQuad * kLanes<float>)...};
      return lane / kQuad * kQuad + kFrom[lane % kQuad];
    });
  };
  Lanes pairs[kQuad];
  for (int half = 0; half < kQuad; half += 2) {
    pairs[half] = pick(std::integer_sequence<int, 0, 4, 1, 5>{}, vectors[half], vectors[half + 1]);
    pairs[half + 1] =
        pick(std::integer_sequence<int, 2, 6, 3, 7>{}, vectors[half], vectors[half + 1]);
  }
  for (int half = 0; half < 2; ++half) {
    vectors[2 * half] =
        pick(std::integer_sequence<int, 0, 1, 4, 5>{}, pairs[half], pairs[half + 2]);
    vectors[2 * half + 1] =
        pick(std::integer_sequence<int, 2, 3, 6, 7>{}, pairs[half], pairs[half + 2]);
  }
}

// Lane r of column c becomes from[r * pitch + c].
MYLIB_INLINE void load_columns(const float* from, int64_t pitch, Floats (&columns)[kQuad]) {
  for (int row = 0; row < kQuad; ++row) {
    const auto quad = [&](int number) {
      Quad<float> own;
      memcpy(&own, from + (number * kQuad + row) * pitch, sizeof own);
      return own;
    };
#if defined(__AVX512F__)
    const __m512 low = _mm512_insertf32x4(_mm512_zextps128_ps512(quad(0)), quad(1), 1);
    columns[row] = _mm512_insertf32x4(_mm512_insertf32x4(low, quad(2), 2), quad(3), 3);
#elif defined(__AVX2__)
    columns[row] = _mm256_set_m128(quad(1), quad(0));
#else
    columns[row] = quad(0);
#endif
  }
  turn_quads(columns);
}

// The reverse. It spoils `columns`.
template <class T>
MYLIB_INLINE void store_columns(T* to, int64_t pitch, Vector<T> (&columns)[kQuad]) {
  turn_quads(columns);
  for (int row = 0; row < kQuad; ++row) {
    const Vector<T> own = columns[row];
    [&]<int... kNumber>(std::integer_sequence<int, kNumber...>) {
      const Quad<T> quads[] = {__builtin_shufflevector(
          own, own, 4 * kNumber, 4 * kNumber + 1, 4 * kNumber + 2, 4 * kNumber + 3)...};
      (memcpy(to + (kNumber * kQuad + row) * pitch, &quads[kNumber], sizeof(Quad<T>)), ...);
    }(std::make_integer_sequence<int, kLanes<float> / kQuad>{});
  }
}

// Writes `count` rows one after another. Row r has lane r of each column_at(index).
template <class ColumnAt>
MYLIB_INLINE void store_rows(float* to, int count, int length, ColumnAt column_at) {
  if (count < kLanes<float> || length < kQuad) {
    for (int index = 0; index < length; ++index) {
      const Floats column = column_at(index);
      for (int lane = 0; lane < count; ++lane) {
        to[lane * length + index] = column[lane];
      }
    }
    return;
  }
  for (int start = 0; start < length; start += kQuad) {
    const int index = lesser(start, length - kQuad);
    Floats columns[kQuad];
    for (int next = 0; next < kQuad; ++next) {
      columns[next] = column_at(index + next);
    }
    store_columns(to + index, length, columns);
  }
}

} // namespace mylib::cpu::MYLIB_ISA
