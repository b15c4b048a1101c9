// Finds and copies the values of an array that pass a test, a vector at a time.
#pragma once

#include <array>
#include <bit>

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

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
#ifdef __aarch64__
  return 32 + vaddvq_s32(sum);
#else
  return 32 + sum[0] + sum[1] + sum[2] + sum[3];
#endif
#endif
}

#ifdef __aarch64__
// Narrows the comparisons from mask_at(first lane) to bytes, and then adds up a bit from each.
template <class MaskAt>
MYLIB_INLINE uint64_t bits_of_64(MaskAt mask_at) {
  const auto of_8 = [&](int lane) {
    return uint8x16_t(vuzp1q_u16(uint16x8_t(mask_at(lane)), uint16x8_t(mask_at(lane + 4))));
  };
  const auto of_16 = [&](int lane) {
    return vuzp1q_u8(of_8(lane), of_8(lane + 8)) & uint8x16_t(vdupq_n_u64(0x8040201008040201));
  };
  const uint8x16_t sums =
      vpaddq_u8(vpaddq_u8(of_16(0), of_16(16)), vpaddq_u8(of_16(32), of_16(48)));
  return vgetq_lane_u64(uint64x2_t(vpaddq_u8(sums, sums)), 0);
}
#endif

// A bit for each of up to 64 values, set where `test` holds. It is given vectors, or else scalars.
template <class T, class Test>
MYLIB_INLINE uint64_t match_bits(const T* values, int count, Test test) {
  uint64_t matches = 0;
  if (count == 64) {
#ifdef __aarch64__
    if constexpr (sizeof(T) == 4) {
      return bits_of_64([&](int lane) { return Ints(test(load(values + lane))); });
    }
#endif
    for (int lane = 0; lane < 64; lane += kLanes<T>) {
      matches |= lane_bits(test(load(values + lane))) << lane;
    }
    return matches;
  }
  int lane = 0;
  for (; lane + kLanes<T> <= count; lane += kLanes<T>) {
    matches |= lane_bits(test(load(values + lane))) << lane;
  }
  for (; lane < count; ++lane) {
    matches |= uint64_t(test(values[lane])) << lane;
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

// How many values pass `test`, which is given vectors and scalars.
template <class T, class Test>
MYLIB_INLINE int64_t count_matches(const T* values, int64_t count, Test test) {
  int64_t matches = 0;
  int64_t index = 0;
  while (index + kLanes<T> <= count) {
    decltype(test(Vector<T>{})) counts = {};
    const int64_t last = lesser(count - kLanes<T>, index + (1 << 30));
#pragma GCC unroll 4
    for (; index <= last; index += kLanes<T>) {
      counts -= test(load(values + index));
    }
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      matches += counts[lane];
    }
  }
  for (; index < count; ++index) {
    matches += test(values[index]);
  }
  return matches;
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
#elif defined(__aarch64__)
  struct Choice {
    uint8_t order[16];
    uint64_t count;
  };
  static constexpr auto kChoices = [] {
    std::array<Choice, 1 << kLanes<T>> choices = {};
    for (size_t bits = 0; bits < choices.size(); ++bits) {
      for (int byte = 0, place = 0; byte < 16; ++byte) {
        choices[bits].order[place] = byte;
        place += bits >> byte / sizeof(T) & 1;
      }
      choices[bits].count = std::popcount(bits);
    }
    return choices;
  }();
  store(to, Vector<T>(vqtbl1q_u8(uint8x16_t(lanes), vld1q_u8(kChoices[chosen].order))));
  // A count of bits would take several steps.
  return to + kChoices[chosen].count;
#else
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    *to = lanes[lane];
    to += chosen >> lane & 1;
  }
  return to;
#endif
  return to + __builtin_popcountll(chosen);
}

// These three give lane_bits of a comparison. With AVX-512, GCC would pass them through a vector.
MYLIB_INLINE uint64_t lanes_above(Ints values, int32_t bound) {
#ifdef __AVX512F__
  return _mm512_cmpgt_epi32_mask(__m512i(values), _mm512_set1_epi32(bound));
#else
  return lane_bits(values > bound);
#endif
}

template <class T>
MYLIB_INLINE uint64_t lanes_reaching(Vector<T> values, T least) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_cmp_ps_mask(values, broadcast(least), _CMP_GE_OQ);
  }
#endif
  return lane_bits(values >= least);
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

// Looks for NaN, with one comparison for two vectors.
template <class T>
class NanFinder {
 public:
  MYLIB_INLINE void add(Vector<T> first, Vector<T> second) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>) {
      found_ |= _mm512_cmp_ps_mask(first, second, _CMP_UNORD_Q);
    } else {
      found_ |= _mm512_cmp_pd_mask(first, second, _CMP_UNORD_Q);
    }
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<T, float>) {
      found_ |= Ints(_mm256_cmp_ps(first, second, _CMP_UNORD_Q));
    } else {
      found_ |= Ints(_mm256_cmp_pd(first, second, _CMP_UNORD_Q));
    }
#elif defined(__aarch64__)
    const Vector<T> either = maximum(first, second);
    found_ |= Ints(either != either);
#else
    found_ |= Ints((first != first) | (second != second));
#endif
  }

#if defined(__AVX512F__)
  MYLIB_INLINE bool has_found() const {
    return found_ != 0;
  }

 private:
  __mmask16 found_ = 0;
#else
  MYLIB_INLINE bool has_found() const {
    return lane_bits(found_) != 0;
  }

 private:
  Ints found_ = {};
#endif
};

// Whether one of 64 values without NaN is at least `least`.
template <class T>
MYLIB_INLINE bool any_of_64_reach(const T* values, T least) {
  Vector<T> top = load(values);
  for (int lane = kLanes<T>; lane < 64; lane += kLanes<T>) {
    top = maximum(top, load(values + lane));
  }
  return lanes_reaching(top, least) != 0;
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

// Whether the first two 64 both reach `least`. Then the others probably do too.
template <class T>
MYLIB_INLINE bool seems_dense(const T* values, T least) {
  return any_of_64_reach(values, least) && any_of_64_reach(values + 64, least);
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
    const uint64_t groups = size == 1024 && seems_dense(from + index, low)
        ? low_bits(size / 64)
        : each_64_reaching(from + index, size, low);
    for_each_bit(groups, [&](int group) {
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

// Combines the lanes by halves.
template <int kCount = 0, class Lanes, class Combine>
MYLIB_INLINE auto fold_lanes(Lanes lanes, Combine combine) {
  constexpr int kHalf = (kCount ? kCount : sizeof lanes / sizeof lanes[0]) / 2;
  if constexpr (kHalf == 0) {
    return +lanes[0];
  } else {
    const auto partner = [](int lane) { return lane ^ kHalf; };
    return fold_lanes<kHalf>(combine(lanes, shuffled(lanes, lanes, partner)), combine);
  }
}

// For lanes without NaN.
template <class Lanes>
MYLIB_INLINE auto largest_lane(Lanes lanes) {
  return fold_lanes(lanes, [](Lanes left, Lanes right) { return maximum(left, right); });
}

// Lane i gets largest_lane(vectors[i]), for a third of the work. It overwrites the vectors.
template <class T, int kHalf = kLanes<T> / 2>
MYLIB_INLINE Vector<T> largest_lane_of_each(Vector<T>* vectors) {
  if constexpr (kHalf == 0) {
    return vectors[0];
  } else {
    // Each pair becomes one vector, in which both keep half of their lanes.
    const auto own = [](int lane) { return lane + (lane & kHalf ? kLanes<T> : 0); };
    const auto partner = [](int lane) { return (lane ^ kHalf) + (lane & kHalf ? kLanes<T> : 0); };
    MYLIB_UNROLL
    for (int index = 0; index < kHalf; ++index) {
      const Vector<T> first = vectors[index];
      const Vector<T> second = vectors[index + kHalf];
      vectors[index] = maximum(shuffled(first, second, own), shuffled(first, second, partner));
    }
    return largest_lane_of_each<T, kHalf / 2>(vectors);
  }
}

// It may be NaN if a value is.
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
      chains[chain] = maximum(chains[chain], load(values + index + chain * kLanes<T>));
    }
  }
  for (; index + kLanes<T> <= count; index += kLanes<T>) {
    chains[0] = maximum(chains[0], load(values + index));
  }
  T top = largest_lane(greater(greater(chains[0], chains[1]), greater(chains[2], chains[3])));
  for (; index < count; ++index) {
    top = greater(top, values[index]);
  }
  return top;
}

} // namespace mylib::cpu::MYLIB_ISA
