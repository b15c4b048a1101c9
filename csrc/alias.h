// The integer arithmetic of alias tables that both devices share.
//
// Note [Apportioning]
// A table has n columns of `capacity` quanta. Each category gets the whole part of its exact quota,
// and a positive weight at least 1. Quanta left over go, one each, to the first categories that were
// rounded down. If lifting overdrew the table instead, the heaviest category pays.
//
// Note [Sweep]
// Lay the deficits of the light categories end to end, and beside them the surpluses of the heavy
// ones. A light column's alias is the heavy category whose surplus covers the start of its deficit.
// A heavy one so gives until it overshoots the end of its surplus; the overshoot is its own column's
// deficit, and its alias is the next heavy one. Two prefix sums and a merge give all of that.
#pragma once

#include "philox.h"

namespace mylib {

// Keeps the heaviest category able to pay for lifting: n * n / 4 stays well below the quanta.
constexpr int64_t kMaxAliasCategories = int64_t{1} << 30;

// A positive double as mantissa * 2^exponent, with the mantissa's top bit set.
struct Magnitude {
  uint64_t mantissa;
  int exponent;

  MYLIB_INLINE explicit Magnitude(double weight) {
    const bool is_subnormal = weight < 0x1p-1022;
    const uint64_t bits = bit_cast<uint64_t>(is_subnormal ? weight * 0x1p64 : weight);
    mantissa = bits << 11 | uint64_t{1} << 63;
    exponent = int(bits >> 52 & 0x7ff) - (is_subnormal ? 64 : 0);
  }
};

// A weight in fixed point, with the heaviest in [2^95, 2^96). Sums of these are exact.
MYLIB_INLINE uint128_t fixed_point(double weight, int top_exponent) {
  const Magnitude magnitude(weight);
  const int shift = lesser(top_exponent - magnitude.exponent, 127);
  return weight > 0 ? uint128_t{magnitude.mantissa} << 32 >> shift : 0;
}

struct TableSize {
  // At most 2^52, so that a share is exact in double. The table holds at most 2^60 quanta.
  uint64_t capacity;
  uint64_t quanta;
  double quantum_share;

  MYLIB_INLINE explicit TableSize(int64_t columns) {
    const int bits = lesser(52, 60 - bit_width(columns - 1));
    capacity = uint64_t{1} << bits;
    quanta = capacity * columns;
    quantum_share = power_of_two(-bits);
  }

  MYLIB_INLINE uint64_t deficit(uint64_t mass) const {
    return capacity - lesser(mass, capacity);
  }

  MYLIB_INLINE uint64_t surplus(uint64_t mass) const {
    return greater(mass, capacity) - capacity;
  }

  MYLIB_INLINE double share(uint64_t mass) const {
    return int64_t(mass) * quantum_share;
  }
};

// A category's quanta before the leftovers are shared out, packed to wait in the table's own memory.
struct Quota {
  uint64_t packed;

  MYLIB_INLINE uint64_t whole() const {
    return packed >> 1;
  }

  MYLIB_INLINE bool was_rounded_down() const {
    return packed & 1;
  }

  // `earlier` counts the categories before this one that were rounded down.
  MYLIB_INLINE uint64_t mass(int64_t leftover, int64_t earlier, bool is_heaviest) const {
    const int64_t overdraft = is_heaviest ? lesser<int64_t>(leftover, 0) : 0;
    return whole() + (was_rounded_down() & (earlier < leftover)) + overdraft;
  }
};

// Multiplies by quanta / total, high by less than 2^-61. All the excesses together stay under one
// quantum, so whole parts never overfill the table, and each is within a quantum of the truth.
struct Apportioner {
  uint64_t ratio;
  int shift_at_zero;

  Apportioner() = default;

  MYLIB_INLINE Apportioner(uint128_t total, int top_exponent, TableSize size) {
    const int total_shift = bit_width(uint64_t(total >> 64));
    const int quanta_shift = 128 - bit_width(size.quanta);
    const uint64_t divisor = total >> total_shift;
    const uint128_t dividend = uint128_t{size.quanta} << quanta_shift;
    // One halving keeps the rounded-up quotient within 64 bits.
    const int halved = uint64_t(dividend >> 64) >= divisor;
    ratio = ((dividend >> halved) - 1) / divisor + 1;
    shift_at_zero = top_exponent + total_shift + quanta_shift - halved - 96;
  }

  MYLIB_INLINE Quota quota(double weight) const {
    const Magnitude magnitude(weight);
    const uint128_t product = uint128_t{magnitude.mantissa} * ratio;
    const int shift = shift_at_zero - magnitude.exponent;
    const uint64_t whole = shift < 64 ? uint64_t(product >> 64) >> shift : 0;
    if (whole == 0 || !(weight > 0)) {
      return {weight > 0 ? uint64_t{2} : 0};
    }
    const uint128_t underestimate = product - (product >> 61) - 1;
    return {whole << 1 | (uint64_t(underestimate >> 64) >> shift == whole)};
  }
};

// A block as a 128-bit fraction, times the columns: the whole part picks one, the rest is its coin.
struct ColumnDraw {
  int64_t column;
  double coin;

  MYLIB_INLINE ColumnDraw(Block block, uint64_t columns) {
    const uint128_t product =
        uint128_t{block.high} * columns + (uint128_t{block.low} * columns >> 64);
    column = product >> 64;
    coin = unit_interval(uint64_t(product));
  }
};

} // namespace mylib
