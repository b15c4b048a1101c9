// Vectors of the width that this translation unit is compiled for.
//
// Note [Instruction sets]
// CMake compiles each kernel once per instruction set, with MYLIB_ISA naming its namespace. Inline
// functions outside that namespace may be emitted by several of those builds; the linker keeps the
// first copy, so objects are linked from the lowest instruction set to the highest.
#pragma once

#include <utility>

#include "core/rows.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace mylib::cpu::MYLIB_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vector = typename VectorOf<T>::type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

using Floats = Vector<float>;
using Ints = Vector<int32_t>;

template <class T>
MYLIB_INLINE Vector<T> load(const T* from) {
  Vector<T> vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
MYLIB_INLINE void store(T* to, Vector<T> vector) {
  memcpy(to, &vector, sizeof vector);
}

template <class T>
MYLIB_INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

template <class T>
MYLIB_INLINE Vector<T> lane_numbers() {
  Vector<T> numbers = {};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    numbers[lane] = lane;
  }
  return numbers;
}

// Lane i gets lane source(i) of the two vectors laid end to end. `source` captures nothing.
template <class Lanes, class Source>
MYLIB_INLINE Lanes shuffled(Lanes first, Lanes second, Source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(first, second, Source{}(kLane)...);
  }(std::make_integer_sequence<int, sizeof first / sizeof first[0]>{});
}

// The lanes of one half of each vector, taken in turn.
template <int kHalf, class Lanes>
MYLIB_INLINE Lanes interleave(Lanes even, Lanes odd) {
  constexpr int kCount = sizeof even / sizeof even[0];
  return shuffled(
      even, odd, [](int lane) { return (kHalf * kCount + lane) / 2 + lane % 2 * kCount; });
}

MYLIB_INLINE Vector<double> load_as_double(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Vector<double>{from[0], from[1]};
#endif
}

MYLIB_INLINE void store_narrowed(float* to, Vector<double> lanes) {
  typedef float Half __attribute__((vector_size(kVectorBytes / 2)));
  const Half floats = __builtin_convertvector(lanes, Half);
  memcpy(to, &floats, sizeof floats);
}

// Reads only the first `count` lanes, if that is fewer than all. The others get `filler`.
template <class T>
MYLIB_INLINE Vector<T> load_first(const T* from, int count, T filler) {
  Vector<T> lanes = broadcast(filler);
#if defined(__AVX2__)
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const auto is_read = lane_numbers<Lane>() < Lane(count);
#endif
#if defined(__AVX512F__)
  return Vector<T>(
      _mm512_mask_loadu_epi32(__m512i(lanes), _mm512_movepi32_mask(__m512i(is_read)), from));
#elif defined(__AVX2__)
  const __m256 own = _mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(is_read));
  return is_read ? Vector<T>(own) : lanes;
#else
  if (count >= kLanes<T>) {
    return load(from);
  }
  MYLIB_UNROLL
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    lanes[lane] = lane < count ? from[lane] : filler;
  }
  return lanes;
#endif
}

// Writes the first `count` lanes, which are not negative, as 64-bit integers.
MYLIB_INLINE void store_widened(int64_t* to, Ints lanes, int count) {
  const auto low = Vector<int64_t>(interleave<0>(lanes, Ints{}));
  const auto high = Vector<int64_t>(interleave<1>(lanes, Ints{}));
#if defined(__AVX512F__)
  const unsigned wanted = (1u << count) - 1;
  _mm512_mask_storeu_epi64(to, wanted, __m512i(low));
  _mm512_mask_storeu_epi64(to + kLanes<int64_t>, wanted >> kLanes<int64_t>, __m512i(high));
#else
  if (count == kLanes<int32_t>) {
    store(to, low);
    return store(to + kLanes<int64_t>, high);
  }
  for (int lane = 0; lane < count; ++lane) {
    to[lane] = lanes[lane];
  }
#endif
}

// A byte in each lane.
template <class Lane>
MYLIB_INLINE Vector<Lane> load_bytes(const uint8_t* from) {
#if defined(__AVX512F__)
  __m128i bytes = {};
  memcpy(&bytes, from, kLanes<Lane>);
  return Vector<Lane>(
      sizeof(Lane) == 4 ? _mm512_maskz_cvtepu8_epi32(0xffff, bytes)
                        : _mm512_maskz_cvtepu8_epi64(0xff, bytes));
#elif defined(__AVX2__)
  int64_t word = 0;
  memcpy(&word, from, kLanes<Lane>);
  const __m128i bytes = _mm_cvtsi64_si128(word);
  return Vector<Lane>(
      sizeof(Lane) == 4 ? _mm256_cvtepu8_epi32(bytes) : _mm256_cvtepu8_epi64(bytes));
#elif defined(__aarch64__)
  uint32_t word = 0;
  memcpy(&word, from, kLanes<Lane>);
  const uint32x4_t words = vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
  return sizeof(Lane) == 4 ? Vector<Lane>(words) : Vector<Lane>(vmovl_u32(vget_low_u32(words)));
#else
  Vector<Lane> lanes = {};
  for (int lane = 0; lane < kLanes<Lane>; ++lane) {
    lanes[lane] = from[lane];
  }
  return lanes;
#endif
}

// Lane i gets table[places[i]], of kCount entries. The table is at least a vector long.
template <int kCount>
MYLIB_INLINE Floats look_up(const float* table, Ints places) {
#if defined(__AVX512F__)
  static_assert(kCount <= 2 * kLanes<float>);
  return kCount <= kLanes<float>
      ? _mm512_maskz_permutexvar_ps(0xffff, __m512i(places), load(table))
      : _mm512_permutex2var_ps(load(table), __m512i(places), load(table + kLanes<float>));
#elif defined(__AVX2__)
  if constexpr (kCount <= kLanes<float>) {
    return _mm256_permutevar8x32_ps(load(table), __m256i(places));
  } else {
    constexpr int kHalf = kCount / 2;
    return _mm256_blendv_ps(
        look_up<kHalf>(table, places), look_up<kHalf>(table + kHalf, places),
        __m256(places << __builtin_clz(kHalf)));
  }
#elif defined(__aarch64__)
  // A table instruction takes each byte's place, and leaves a byte whose place is past its end.
  const auto bytes = uint8x16_t(places * 0x04040404 + 0x03020100);
  const auto* entries = reinterpret_cast<const uint8_t*>(table);
  if constexpr (kCount <= 4) {
    return Floats(vqtbl1q_u8(vld1q_u8(entries), bytes));
  } else if constexpr (kCount <= 8) {
    return Floats(vqtbl2q_u8(vld1q_u8_x2(entries), bytes));
  } else {
    static_assert(kCount <= 32);
    const uint8x16_t low = vqtbl4q_u8(vld1q_u8_x4(entries), bytes);
    return Floats(kCount <= 16 ? low : vqtbx4q_u8(low, vld1q_u8_x4(entries + 64), bytes - 64));
  }
#else
  return Floats{table[places[0]], table[places[1]], table[places[2]], table[places[3]]};
#endif
}

// The 64-bit products of each lane's low 32 bits.
MYLIB_INLINE Vector<uint64_t> multiply_low_halves(Vector<uint64_t> left, Vector<uint64_t> right) {
#if defined(__AVX512F__)
  return Vector<uint64_t>(_mm512_maskz_mul_epu32(0xff, __m512i(left), __m512i(right)));
#elif defined(__AVX2__)
  return Vector<uint64_t>(_mm256_mul_epu32(__m256i(left), __m256i(right)));
#elif defined(__x86_64__)
  return Vector<uint64_t>(_mm_mul_epu32(__m128i(left), __m128i(right)));
#else
  return (left & 0xffffffff) * (right & 0xffffffff);
#endif
}

// Each lane's sign, as of a comparison's result.
template <class Mask>
MYLIB_INLINE uint64_t lane_bits(Mask mask) {
  constexpr bool kIsNarrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  return kIsNarrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return unsigned(kIsNarrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask)));
#elif defined(__x86_64__)
  return unsigned(kIsNarrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask)));
#elif defined(__aarch64__)
  return kIsNarrow ? vaddvq_u32(vcltzq_s32(int32x4_t(mask)) & uint32x4_t{1, 2, 4, 8})
                   : vaddvq_u64(vcltzq_s64(int64x2_t(mask)) & uint64x2_t{1, 2});
#else
  uint64_t bits = 0;
  for (int lane = 0; lane < kVectorBytes / (kIsNarrow ? 4 : 8); ++lane) {
    bits |= uint64_t{mask[lane] < 0} << lane;
  }
  return bits;
#endif
}

// greater and lesser, but the result may be NaN if either is. NEON has only those in one step.
template <class Lanes>
MYLIB_INLINE Lanes maximum(Lanes first, Lanes second) {
#ifdef __aarch64__
  if constexpr (std::is_same_v<Lanes, Floats>) {
    return vmaxq_f32(first, second);
  } else {
    return vmaxq_f64(first, second);
  }
#else
  return greater(first, second);
#endif
}

template <class Lanes>
MYLIB_INLINE Lanes minimum(Lanes first, Lanes second) {
#ifdef __aarch64__
  if constexpr (std::is_same_v<Lanes, Floats>) {
    return vminq_f32(first, second);
  } else {
    return vminq_f64(first, second);
  }
#else
  return lesser(first, second);
#endif
}

// For a count below 64.
MYLIB_INLINE uint64_t low_bits(int count) {
  return (uint64_t{1} << count) - 1;
}

// Calls use(position) for each bit that is set, from the lowest up.
template <class Use>
MYLIB_INLINE void for_each_bit(uint64_t bits, Use use) {
  for (; bits != 0; bits &= bits - 1) {
    use(__builtin_ctzll(bits));
  }
}

} // namespace mylib::cpu::MYLIB_ISA
