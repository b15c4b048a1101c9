// The integer arithmetic of alias tables that both devices share.
//
// Note [Apportioning]
// A table has n columns of `capacity` quanta. Each category gets the whole part of its exact quota,
// and a positive weight at least 1. Quanta left over go, one each, to the first categories that
// were rounded down. If lifting overdrew the table instead, the heaviest category pays.
//
// Note [Sweep]
// Lay the deficits of the light categories end to end, and beside them the surpluses of the heavy
// ones. A light column's alias is the heavy category whose surplus covers the start of its deficit.
// A heavy one so gives until it overshoots the end of its surplus; the overshoot is its own
// column's deficit, and its alias is the next heavy one. Two prefix sums and a merge do all that.
#pragma once

#include "core/philox.h"

namespace mylib {

// Keeps the heaviest category able to pay for lifting: n * n / 4 stays well below the quanta.
constexpr int64_t kMaxAliasCategories = int64_t{1} << 30;

// Takes a row's weights apart, relative to the heaviest.
class Magnitudes {
 public:
  Magnitudes() = default;

  // After the boost, a subnormal weight is too light to count for more than being positive.
  MYLIB_INLINE explicit Magnitudes(double heaviest)
      : boost_(heaviest < 0x1p-800 ? 0x1p300 : 1),
        top_exponent_(bit_cast<uint64_t>(heaviest * boost_) >> 52) {}

  // With its top bit set.
  MYLIB_INLINE uint64_t mantissa(double weight) const {
    return bit_cast<uint64_t>(weight * boost_) << 11 | uint64_t{1} << 63;
  }

  MYLIB_INLINE int64_t octaves_below_top(double weight) const {
    return top_exponent_ - (bit_cast<uint64_t>(weight * boost_) >> 52 & 0x7ff);
  }

 private:
  double boost_;
  int64_t top_exponent_;
};

// The exact sum of up to 2^32 weights in fixed point, with the heaviest in [2^95, 2^96). Limbs of
// 32 bits need no carries, and so vectorise.
struct FixedPointSum {
  uint64_t high;
  uint64_t middle;
  uint64_t low;

  MYLIB_INLINE void add(Magnitudes magnitudes, double weight) {
    const uint64_t mantissa = magnitudes.mantissa(weight);
    const int64_t octaves = magnitudes.octaves_below_top(weight);
    // A mask, since a condition here would keep the loop scalar. Out of range, it shifts all out.
    const auto shifted = [](uint64_t bits, int64_t shift) {
      return bits >> (shift & 63) & -uint64_t{(shift >> 6) == 0};
    };
    const uint64_t upper = shifted(mantissa, octaves);
    const uint64_t lower = shifted(mantissa << 32, octaves) | shifted(mantissa, octaves - 32);
    high += upper >> 32;
    middle += upper & 0xffffffff;
    low += lower & 0xffffffff;
  }

  MYLIB_INLINE FixedPointSum operator+(FixedPointSum other) const {
    return {high + other.high, middle + other.middle, low + other.low};
  }

  MYLIB_INLINE uint128_t total() const {
    return (uint128_t{high} << 64) + (uint128_t{middle} << 32) + low;
  }
};

struct TableSize {
  // At most 2^52, so that a share is exact in double. The table holds at most 2^60 quanta.
  int64_t capacity;
  int64_t quanta;
  double quantum_share;

  MYLIB_INLINE explicit TableSize(int64_t columns) {
    const int bits = lesser(52, 60 - bit_width(columns - 1));
    capacity = int64_t{1} << bits;
    quanta = capacity * columns;
    quantum_share = power_of_two(-bits);
  }

  MYLIB_INLINE int64_t deficit(int64_t mass) const {
    return greater<int64_t>(capacity - mass, 0);
  }

  MYLIB_INLINE int64_t surplus(int64_t mass) const {
    return greater<int64_t>(mass - capacity, 0);
  }

  MYLIB_INLINE double share(int64_t mass) const {
    return mass < capacity ? small_to_double(mass) * quantum_share : 1;
  }
};

// A category's quanta before the leftovers are shared out, packed to wait in the table itself.
struct Quota {
  uint64_t packed;

  MYLIB_INLINE uint64_t whole() const {
    return packed >> 1;
  }

  MYLIB_INLINE uint64_t was_rounded_down() const {
    return packed & 1;
  }

  // `earlier` counts the categories before this one that were rounded down.
  MYLIB_INLINE int64_t mass(int64_t leftover, int64_t earlier, bool is_heaviest) const {
    const int64_t overdraft = is_heaviest ? lesser<int64_t>(leftover, 0) : 0;
    return whole() + (was_rounded_down() & uint64_t{earlier < leftover}) + overdraft;
  }
};

// Multiplies by quanta / total, high by less than 2^-61. All the excesses together stay under one
// quantum, so whole parts never overfill the table, and each is within a quantum of the truth.
class Apportioner {
 public:
  Apportioner() = default;

  MYLIB_INLINE Apportioner(Magnitudes magnitudes, uint128_t total, TableSize size)
      : magnitudes_(magnitudes) {
    const int total_shift = bit_width(uint64_t(total >> 64));
    const int quanta_shift = 128 - bit_width(size.quanta);
    const uint64_t divisor = total >> total_shift;
    const uint128_t dividend = uint128_t(size.quanta) << quanta_shift;
    // One halving keeps the rounded-up quotient within 64 bits.
    const int halved = uint64_t(dividend >> 64) >= divisor;
    ratio_ = ((dividend >> halved) - 1) / divisor + 1;
    shift_of_top_ = total_shift + quanta_shift - halved - 96;
  }

  MYLIB_INLINE uint64_t mantissa(double weight) const {
    return magnitudes_.mantissa(weight);
  }

  // A step of its own, because it does not vectorise.
  MYLIB_INLINE uint64_t product(uint64_t mantissa) const {
    return uint128_t{mantissa} * ratio_ >> 64;
  }

  MYLIB_INLINE Quota quota(double weight, uint64_t product) const {
    const int64_t shift = shift_of_top_ + magnitudes_.octaves_below_top(weight);
    const uint64_t whole = shift < 64 ? product >> (shift & 63) : 0;
    // A fraction within the excess may not be there at all.
    const int64_t fraction = product - (whole << (shift & 63));
    const uint64_t is_rounded_down = fraction > int64_t(product >> 61) ? 1 : 0;
    const uint64_t lifted = weight > 0 ? 2 : 0;
    return {whole == 0 ? lifted : whole << 1 | is_rounded_down};
  }

 private:
  Magnitudes magnitudes_;
  uint64_t ratio_;
  int64_t shift_of_top_;
};

// A block as a 128-bit fraction, times the columns: the whole part picks one, the rest is its coin.
struct ColumnDraw {
  int64_t column;
  double coin;

  MYLIB_INLINE ColumnDraw(PhiloxBlock block, uint64_t columns) {
    const uint128_t product =
        uint128_t{block.high} * columns + (uint128_t{block.low} * columns >> 64);
    column = product >> 64;
    coin = unit_interval(uint64_t(product));
  }
};

} // namespace mylib
