// The arithmetic of sampling without replacement that both devices share.
//
// Note [Race]
// Category i arrives at E_i / w_i, with E_i = -ln(1 - U_i). The sample is the first k arrivals,
// ties by index. U_i has 53 bits: 16 coarse ones, eight categories to a Philox block, over 37 fine
// ones. The coarse bits alone bound the time, so that most categories never need the rest. Bounds
// only screen; arrival keys alone decide, and so each device may select as it likes.
#pragma once

#include "core/philox.h"

namespace mylib {

constexpr int kCoarsePerBlock = 8;

MYLIB_INLINE uint32_t coarse_bits(PhiloxBlock block, int slot) {
  return uint16_t((slot < 4 ? block.low : block.high) >> (slot % 4 * 16));
}

// A key is a double's bits with a twelfth exponent bit in place of the sign, so no time overflows.
constexpr uint64_t kKeyBias = uint64_t{1024} << 52;

MYLIB_INLINE uint64_t key_of_time(double exponential, double weight) {
  constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
  constexpr uint64_t kOne = uint64_t{1023} << 52;
  const bool is_subnormal = weight < 0x1p-1022;
  const uint64_t bits = bit_cast<uint64_t>(weight * (is_subnormal ? 0x1p64 : 1.0));
  const double mantissa = bit_cast<double>((bits & ~kExponent) | kOne);
  const uint64_t bias = kKeyBias + kOne + (is_subnormal ? uint64_t{64} << 52 : 0);
  return bit_cast<uint64_t>(exponential / mantissa) + bias - (bits & kExponent);
}

MYLIB_INLINE double exponential_of(uint64_t coarse, uint64_t fine) {
  const double uniform = small_to_double(coarse) * 0x1p-16 + small_to_double(fine >> 27) * 0x1p-53;
  // At U = 0 the time would be 0 whatever the weight: take the middle of that step.
  return greater(-shared_log(1 - uniform), 0x1p-54);
}

// From U = 1 - 2^-53.
constexpr float kLargestExponential = 37;

// Orders categories of positive weight as their arrival times do.
MYLIB_INLINE uint64_t arrival_key(uint64_t coarse, uint64_t fine, double weight) {
  return key_of_time(exponential_of(coarse, fine), weight);
}

MYLIB_INLINE uint32_t coarse_bits_of(Stream stream, int64_t index) {
  const PhiloxBlock block = stream.block(Purpose::kRaceCoarse, uint64_t(index) / kCoarsePerBlock);
  return coarse_bits(block, uint64_t(index) % kCoarsePerBlock);
}

MYLIB_INLINE uint64_t key_of(Stream stream, int64_t index, uint32_t coarse, double weight) {
  return arrival_key(coarse, stream.block(Purpose::kRaceFine, index).low, weight);
}

// A bound on a time is a key's leading bits, as a signed integer in which a time of 1 is 0. The
// weight's exponent is only subtracted, so bounds are equally tight at any scale.
using Bound = int32_t;
constexpr Bound kAnyArrival = 0x7ffeffff;
constexpr Bound kNoArrival = 0x7fffffff;

template <class Value>
class Bounding {
 public:
  // The bits below an octave. The others hold any time that a Value can give.
  static constexpr int kFractionBits = sizeof(Value) == 4 ? 23 : 20;

  // From -ln(1 - u) >= 2u / (2 - u).
  static MYLIB_INLINE Bound earliest(float coarse, Value weight) {
    const Bound bits = leading_bits(weight);
    return of_time(rough_divide(coarse, fmaf(coarse, -0.5f, 65536) * mantissa(bits)), bits);
  }

  static constexpr float kLeastOrdinary = 0x1p-100f;
  static constexpr float kGreatestOrdinary = 0x1p60f;

  // The same in fewer steps, for a float weight between those two.
  static MYLIB_INLINE Bound earliest_of_ordinary(float coarse, float weight) {
    return of_time(rough_divide(coarse, fmaf(coarse, -0.5f, 65536) * weight), 0);
  }

  // From -ln(1 - u) <= u / (1 - u).
  static MYLIB_INLINE Bound latest(float coarse, Value weight) {
    const Bound bits = leading_bits(weight);
    const float time = rough_divide(coarse + 1, (65535 - coarse) * mantissa(bits));
    return of_time(lesser(kLargestExponential, time), bits) + kSlack;
  }

  static MYLIB_INLINE Bound latest(uint64_t key) {
    const int64_t bound = int64_t(key >> (52 - kFractionBits)) - kKeyOfOne + kSlack;
    return lesser<int64_t>(greater<int64_t>(bound, -kAnyArrival), kAnyArrival);
  }

  static MYLIB_INLINE uint64_t key_at(Bound bound) {
    return uint64_t(bound + kKeyOfOne) << (52 - kFractionBits);
  }

 private:
  static constexpr Bound kOctave = 1 << kFractionBits;
  static constexpr int64_t kKeyOfOne = int64_t{2047} * kOctave;
  // Covers the rounding of a lower bound and of the upper bound that it is compared with.
  static constexpr Bound kSlack = kOctave >> 15;

  // A positive weight's unbiased exponent over its fraction, also for a subnormal one.
  static MYLIB_INLINE Bound leading_bits(Value weight) {
    if constexpr (sizeof(Value) == 4) {
      const int32_t bits = bit_cast<int32_t>(weight);
      const uint32_t normal =
          bits < kOctave ? bit_cast<uint32_t>(float(bits)) - 149 * kOctave : bits;
      return normal - 127 * kOctave;
    } else {
      const bool is_subnormal = weight < 0x1p-1022;
      const uint64_t bits = bit_cast<uint64_t>(weight * (is_subnormal ? 0x1p64 : 1.0));
      return (bits - (uint64_t{1023} << 52) - (is_subnormal ? uint64_t{64} << 52 : 0)) >> 32;
    }
  }

  static MYLIB_INLINE float mantissa(Bound bits) {
    return bit_cast<float>((bits & (kOctave - 1)) << (23 - kFractionBits) | 0x3f800000);
  }

  static MYLIB_INLINE Bound of_time(float time, Bound bits) {
    return (bit_cast<uint32_t>(time) >> (23 - kFractionBits)) - 127 * kOctave - (bits & -kOctave);
  }
};

// Note [Keys spread evenly]
// A key is close to linear in the logarithm of the time, and that logarithm has a density of at
// most 1/e whatever the weight. So equal steps between the least and greatest key make bins of
// bounded expected size for any input, and a distribution sort takes linear time.

} // namespace mylib
