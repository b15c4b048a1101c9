// Reads the input, of any dtype and stride.
#pragma once

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// Fetches the bytes that a sequential pass will want soon; hardware stops at each page's end.
MYLIB_INLINE void prefetch_ahead(const void* current, int bytes, uintptr_t distance = 4096) {
  for (int line = 0; line < bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(current) + distance + line));
  }
}

// A vector of stored values, as what they are computed in.
template <class Stored>
MYLIB_INLINE Vector<ValueOf<Stored>> load_widened(const Stored* from) {
  if constexpr (!std::is_class_v<Stored>) {
    return load(from);
  } else {
#if defined(__AVX512F__)
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    return std::is_same_v<Stored, Float16>
        ? Floats(_mm512_maskz_cvtph_ps(0xffff, halves))
        : Floats(Vector<uint32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, halves)) << 16);
#elif defined(__AVX2__)
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    // One shuffle puts each value in the high half of its lane.
    constexpr short kZeros = -1;
    const __m256i order = _mm256_setr_epi16(
        kZeros, 0x100, kZeros, 0x302, kZeros, 0x504, kZeros, 0x706, kZeros, 0x908, kZeros, 0xb0a,
        kZeros, 0xd0c, kZeros, 0xf0e);
    return std::is_same_v<Stored, Float16>
        ? Floats(_mm256_cvtph_ps(halves))
        : Floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), order));
#elif defined(__aarch64__)
    const uint16x4_t halves = vld1_u16(reinterpret_cast<const uint16_t*>(from));
    return std::is_same_v<Stored, Float16> ? Floats(vcvt_f32_f16(vreinterpret_f16_u16(halves)))
                                           : Floats(vshll_n_u16(halves, 16));
#else
    return Floats{from[0], from[1], from[2], from[3]};
#endif
  }
}

template <class Stored, class Value>
MYLIB_INLINE void convert(const Stored* __restrict from, int count, Value* __restrict to) {
  int index = 0;
  for (; index + 32 <= count; index += 32) {
    prefetch_ahead(from + index, 32 * sizeof(Stored));
#if defined(__AVX2__) || defined(__aarch64__)
    for (int lane = index; lane < index + 32; lane += kLanes<Value>) {
      store(to + lane, load_widened(from + lane));
    }
#else
#pragma GCC unroll 1
    for (int lane = 0; lane < 32; ++lane) {
      to[index + lane] = from[index + lane];
    }
#endif
  }
  for (; index < count; ++index) {
    to[index] = from[index];
  }
}

// Note [Other writers]
// Another thread may write to a row during a call. So nothing that one read of the input found (a
// count, a bound, a bin) may size or index memory for a later read. Code either bounds each write,
// or works from a copy. After this, the compiler cannot read the input again in that copy's place.
MYLIB_INLINE void seal(const void* copy) {
  asm volatile("" : : "r"(copy) : "memory");
}

// Elements [begin, begin + count) as consecutive Values: in place if they are, else in `buffer`.
template <class Value>
const Value* read(const Row& row, int64_t begin, int count, Value* buffer) {
  return row.visit<Value>([&]<class Stored>(const Stored* stored) -> const Value* {
    if (row.stride != 1) {
      for (int index = 0; index < count; ++index) {
        buffer[index] = stored[(begin + index) * row.stride];
      }
    } else if constexpr (std::is_same_v<Stored, Value>) {
      return stored + begin;
    } else {
      convert(stored + begin, count, buffer);
    }
    return buffer;
  });
}

} // namespace mylib::cpu::MYLIB_ISA
