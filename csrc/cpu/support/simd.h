// Vectors of the width that this translation unit is compiled for.
//
// Note [Instruction sets]
// CMake compiles each kernel once per instruction set, with MYLIB_ISA naming its namespace. Inline
// functions outside that namespace may be emitted by several of those builds; the linker keeps the
// first copy, so objects are linked from the lowest instruction set to the highest.
#pragma once

#include <array>
#include <bit>
#include <utility>

#include "core/rows.h"

#ifdef __x86_64__
#include <immintrin.h>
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

// The lanes of one half of each vector, taken in turn.
template <int kHalf, class Lanes>
MYLIB_INLINE Lanes interleave(Lanes even, Lanes odd) {
  constexpr int kCount = sizeof even / sizeof even[0];
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(even, odd, (kHalf * kCount + kLane) / 2 + kLane % 2 * kCount...);
  }(std::make_integer_sequence<int, kCount>{});
}

MYLIB_INLINE Vector<double> load_as_double(const double* from) {
  return load(from);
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
  for (int lane = 0; lane < lesser(count, kLanes<T>); ++lane) {
    lanes[lane] = from[lane];
  }
  return lanes;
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
#else
  Vector<Lane> lanes = {};
  for (int lane = 0; lane < kLanes<Lane>; ++lane) {
    lanes[lane] = from[lane];
  }
  return lanes;
#endif
}

// As many doubles as a vector has floats.
struct Doubles {
  Vector<double> low;
  Vector<double> high;

  static MYLIB_INLINE Doubles of(Floats floats) {
#if defined(__AVX512F__)
    return {
        _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, floats, 0)),
        _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, floats, 1))};
#elif defined(__AVX2__)
    return {
        _mm256_cvtps_pd(_mm256_castps256_ps128(floats)),
        _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1))};
#else
    return {Vector<double>{floats[0], floats[1]}, Vector<double>{floats[2], floats[3]}};
#endif
  }

  static MYLIB_INLINE Doubles of(Doubles doubles) {
    return doubles;
  }

  static MYLIB_INLINE Doubles at(const double* from) {
    return {load(from), load(from + kLanes<double>)};
  }

  MYLIB_INLINE Floats narrowed() const {
#if defined(__AVX512F__)
    return _mm512_insertf32x8(
        _mm512_castps256_ps512(_mm512_maskz_cvtpd_ps(0xff, low)), _mm512_maskz_cvtpd_ps(0xff, high),
        1);
#elif defined(__AVX2__)
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
    return Floats{float(low[0]), float(low[1]), float(high[0]), float(high[1])};
#endif
  }

  MYLIB_INLINE Ints truncated() const {
#if defined(__AVX512F__)
    return Ints(_mm512_inserti32x8(
        _mm512_castsi256_si512(_mm512_maskz_cvttpd_epi32(0xff, low)),
        _mm512_maskz_cvttpd_epi32(0xff, high), 1));
#elif defined(__AVX2__)
    return Ints(_mm256_set_m128i(_mm256_cvttpd_epi32(high), _mm256_cvttpd_epi32(low)));
#else
    return Ints{int32_t(low[0]), int32_t(low[1]), int32_t(high[0]), int32_t(high[1])};
#endif
  }

  template <class Function>
  MYLIB_INLINE Doubles map(Function function) const {
    return {function(low), function(high)};
  }

  MYLIB_INLINE Doubles operator+(Doubles other) const {
    return {low + other.low, high + other.high};
  }

  MYLIB_INLINE void write(double* to) const {
    store(to, low);
    store(to + kLanes<double>, high);
  }
};

MYLIB_INLINE Floats fused(Floats left, Floats right, Floats more) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(left, right, more);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(left, right, more);
#else
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    more[lane] = fmaf(left[lane], right[lane], more[lane]);
  }
  return more;
#endif
}

// greater(values, bound). Against a constant, GCC makes two instructions of that.
MYLIB_INLINE Floats at_least(Floats values, float bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, broadcast(bound), values);
#elif defined(__AVX2__)
  return _mm256_max_ps(broadcast(bound), values);
#else
  return greater(values, broadcast(bound));
#endif
}

// shared_exp2 of each lane.
MYLIB_INLINE Floats exp2_of_lanes(Floats exponents) {
  return exp2_in_range<Vector<uint32_t>>(
      at_least(exponents, -127), [](auto... terms) { return fused(terms...); });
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

// One bit for each lane of a comparison's result.
template <class Mask>
MYLIB_INLINE uint64_t lane_bits(Mask mask) {
  constexpr bool kIsNarrow = sizeof(mask[0]) == 4;
#if defined(__AVX512F__)
  return kIsNarrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return unsigned(kIsNarrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask)));
#elif defined(__x86_64__)
  return unsigned(kIsNarrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask)));
#else
  uint64_t bits = 0;
  for (int lane = 0; lane < kVectorBytes / (kIsNarrow ? 4 : 8); ++lane) {
    bits |= uint64_t(mask[lane] & 1) << lane;
  }
  return bits;
#endif
}

template <class Lanes>
MYLIB_INLINE auto either_is_nan(Lanes first, Lanes second) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<Lanes, Floats>) {
    return Ints(_mm256_cmp_ps(first, second, _CMP_UNORD_Q));
  } else
#endif
    return (first != first) | (second != second);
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

// How many of 32 values are at most `bound`.
MYLIB_INLINE int count_32_up_to(const int32_t* values, int32_t bound) {
#if defined(__AVX512F__)
  const auto above = [&](int at) {
    return _mm512_cmpgt_epi32_mask(__m512i(load(values + at)), _mm512_set1_epi32(bound));
  };
  return 32 - __builtin_popcount(_mm512_kunpackw(above(0), above(16)));
#elif defined(__AVX2__)
  const auto above = [&](int at) { return __m256i(load(values + at) > bound); };
  const __m256i bytes = _mm256_packs_epi16(
      _mm256_packs_epi32(above(0), above(8)), _mm256_packs_epi32(above(16), above(24)));
  return 32 - __builtin_popcount(_mm256_movemask_epi8(bytes));
#else
  const auto above = [&](int at) {
    return (load(values + at) > bound) + (load(values + at + 4) > bound);
  };
  const Vector<int32_t> sum = above(0) + above(8) + above(16) + above(24);
  return 32 + sum[0] + sum[1] + sum[2] + sum[3];
#endif
}

// A bit for each of up to 64 values, set where `test` holds. It is given vectors, or else scalars.
template <class T, class Test>
MYLIB_INLINE uint64_t match_bits(const T* values, int count, Test test) {
  uint64_t matches = 0;
  if (count == 64) {
    for (int lane = 0; lane < 64; lane += kLanes<T>) {
      matches |= lane_bits(test(load(values + lane))) << lane;
    }
  } else {
    for (int lane = 0; lane < count; ++lane) {
      matches |= uint64_t(test(values[lane])) << lane;
    }
  }
  return matches;
}

// Calls use(index), in order, wherever `test` holds.
template <class T, class Test, class Use>
MYLIB_INLINE void for_each_match(const T* values, int count, Test test, Use use) {
  for (int start = 0; start < count; start += 64) {
    for_each_bit(match_bits(values + start, lesser(64, count - start), test), [&](int lane) {
      use(start + lane);
    });
  }
}

// Writes the lanes that `chosen` has bits for, and then up to a vector of anything. Returns where
// the chosen ones end.
template <class T>
MYLIB_INLINE T* store_chosen(T* to, Vector<T> lanes, uint64_t chosen) {
#if defined(__AVX512F__)
  store(
      to,
      Vector<T>(
          sizeof(T) == 4 ? _mm512_maskz_compress_epi32(chosen, __m512i(lanes))
                         : _mm512_maskz_compress_epi64(chosen, __m512i(lanes))));
#elif defined(__AVX2__)
  static constexpr auto kOrders = [] {
    std::array<uint64_t, 1 << kLanes<T>> orders = {};
    for (size_t bits = 0; bits < orders.size(); ++bits) {
      for (int word = 7; word >= 0; --word) {
        orders[bits] = bits >> (word * 4 / sizeof(T)) & 1 ? orders[bits] << 8 | word : orders[bits];
      }
    }
    return orders;
  }();
  const __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kOrders[chosen]));
  store(to, Vector<T>(_mm256_permutevar8x32_epi32(__m256i(lanes), order)));
#else
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    *to = lanes[lane];
    to += chosen >> lane & 1;
  }
  return to;
#endif
  return to + __builtin_popcountll(chosen);
}

template <class T>
MYLIB_INLINE uint64_t lanes_within(Vector<T> values, T low, T high) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) {
    const __mmask16 is_above = _mm512_cmp_ps_mask(values, broadcast(low), _CMP_GE_OQ);
    return _mm512_mask_cmp_ps_mask(is_above, values, broadcast(high), _CMP_LE_OQ);
  }
#endif
  return lane_bits((values >= low) & (values <= high));
}

// Whether one of 64 values without NaN is at least `least`.
template <class T>
MYLIB_INLINE bool any_of_64_reach(const T* values, T least) {
  Vector<T> top = load(values);
  for (int lane = kLanes<T>; lane < 64; lane += kLanes<T>) {
    top = greater(top, load(values + lane));
  }
  return lane_bits(top >= least) != 0;
}

// A bit for each 64 of at most 2,048 values that reach `least`. Finding them all first leaves one
// branch that is hard to predict, and not one for each.
template <class T>
MYLIB_INLINE uint32_t each_64_reaching(const T* values, int count, T least) {
  uint32_t reaching = 0;
  for (int group = 0; group < count / 64; ++group) {
    reaching |= uint32_t{any_of_64_reach(values + 64 * group, least)} << group;
  }
  return reaching;
}

// Copies the values in [low, high] to `to`, which may be `from` and needs a vector to spare.
// Returns where they end.
template <class T>
T* copy_within(const T* from, int64_t count, T low, T high, T* to) {
  int64_t index = 0;
  const auto copy_vector = [&](int64_t start) __attribute__((always_inline)) {
    const Vector<T> values = load(from + start);
    to = store_chosen(to, values, lanes_within(values, low, high));
  };
  for (int size; (size = lesser<int64_t>(1024, (count - index) / 64 * 64)) > 0; index += size) {
    for_each_bit(each_64_reaching(from + index, size, low), [&](int group) {
      for (int lane = 0; lane < 64; lane += kLanes<T>) {
        copy_vector(index + 64 * group + lane);
      }
    });
  }
  for (; index + kLanes<T> <= count; index += kLanes<T>) {
    copy_vector(index);
  }
  for (; index < count; ++index) {
    const T value = from[index];
    *to = value;
    to += (value >= low) & (value <= high);
  }
  return to;
}

// int64_t(value) for a value in [0, 2^62), in a form that vectorises without AVX-512.
MYLIB_INLINE uint64_t truncated(float value) {
#if defined(__AVX512F__) || !defined(__x86_64__)
  return int64_t(value);
#else
  const int32_t high = value * 0x1p-31f;
  return (uint64_t{uint32_t(high)} << 31) + uint32_t(int32_t(value - high * 0x1p31f));
#endif
}

// For lanes without NaN.
template <class Lanes>
MYLIB_INLINE auto largest_lane(Lanes lanes) {
  constexpr int kCount = sizeof lanes / sizeof lanes[0];
  const auto swapped = [&]<int kDistance, int... kLane>(
                           std::integral_constant<int, kDistance>,
                           std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(lanes, lanes, (kLane ^ kDistance % kCount)...);
  };
  [&]<int... kStep>(std::integer_sequence<int, kStep...>) {
    ((lanes = greater(
          lanes,
          swapped(
              std::integral_constant<int, 1 << kStep>{},
              std::make_integer_sequence<int, kCount>{}))),
     ...);
  }(std::make_integer_sequence<int, std::countr_zero(unsigned{kCount})>{});
  return +lanes[0];
}

// Ignores NaN.
template <class T>
T largest(const T* values, int count) {
  constexpr int kChains = 4;
  Vector<T> chains[kChains];
  for (Vector<T>& chain : chains) {
    chain = broadcast(-kInfinity<T>);
  }
  int index = 0;
  for (; index + kChains * kLanes<T> <= count; index += kChains * kLanes<T>) {
    for (int chain = 0; chain < kChains; ++chain) {
      chains[chain] = greater(chains[chain], load(values + index + chain * kLanes<T>));
    }
  }
  for (; index + kLanes<T> <= count; index += kLanes<T>) {
    chains[0] = greater(chains[0], load(values + index));
  }
  T top = largest_lane(greater(greater(chains[0], chains[1]), greater(chains[2], chains[3])));
  for (; index < count; ++index) {
    top = greater(top, values[index]);
  }
  return top;
}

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
#ifdef __AVX2__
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
