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

// Orders categories of positive weight as their arrival times do.
MYLIB_INLINE uint64_t arrival_key(uint64_t coarse, uint64_t fine, double weight) {
  const double uniform = small_to_double(coarse) * 0x1p-16 + small_to_double(fine >> 27) * 0x1p-53;
  // At U = 0 the time would be 0 whatever the weight: take the middle of that step.
  return key_of_time(greater(-shared_log(1 - uniform), 0x1p-54), weight);
}

MYLIB_INLINE uint32_t coarse_bits_of(Stream stream, int64_t index) {
  const PhiloxBlock block = stream.block(Purpose::kRaceCoarse, uint64_t(index) / kCoarsePerBlock);
  return coarse_bits(block, uint64_t(index) % kCoarsePerBlock);
}

MYLIB_INLINE uint64_t key_of(Stream stream, int64_t index, uint32_t coarse, double weight) {
  return arrival_key(coarse, stream.block(Purpose::kRaceFine, index).low, weight);
}

// Bounds are floats. Weights and times beyond this range loosen them and never break them.
constexpr float kTinyBound = 0x1p-120f;
// Covers the rounding of a lower bound and of the upper bound that it is compared with.
constexpr float kBoundSlack = 1 + 0x1p-16f;

// A lower bound on the time, from -ln(1 - u) >= 2u / (2 - u). Always finite.
MYLIB_INLINE float earliest_time(float coarse, float weight) {
  return rough_divide(coarse, fmaf(coarse, -0.5f, 65536) * greater(weight, kTinyBound));
}

// An upper bound on the time, from -ln(1 - u) <= u / (1 - u).
MYLIB_INLINE float latest_time(float coarse, float weight) {
  const float time = rough_divide(coarse + 1, (65535 - coarse) * lesser(weight, 0x1p100f));
  return weight < kTinyBound ? kInfinity<float> : time * kBoundSlack;
}

// An upper bound on the time that a key stands for.
MYLIB_INLINE float latest_time(uint64_t key) {
  if (key > bit_cast<uint64_t>(0x1p126) + kKeyBias) {
    return kInfinity<float>;
  }
  const uint64_t earliest = bit_cast<uint64_t>(double{kTinyBound}) + kKeyBias;
  return float(bit_cast<double>(greater(key, earliest) - kKeyBias)) * kBoundSlack;
}

// Note [Keys spread evenly]
// A key is close to linear in the logarithm of the time, and that logarithm has a density of at
// most 1/e whatever the weight. So equal steps between the least and greatest key make bins of
// bounded expected size for any input, and a distribution sort takes linear time.

} // namespace mylib
