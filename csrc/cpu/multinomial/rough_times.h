// Bounds on both sides of an arrival time, from its coarse bits alone. See Note [Race].
#pragma once

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// They lie about one part in 10,000 apart. Positive floats order as their bits do.
struct RoughTimes {
  // Later than any time.
  static constexpr int32_t kNever = 0x7f800000;

  Ints earliest;
  Ints latest;

  // For weights from 2^-100 to 2^60.
  static MYLIB_INLINE RoughTimes of(Ints coarse_bits, Floats weights) {
    constexpr float kSlack = 0x1p-18f;
    const Floats coarse = __builtin_convertvector(coarse_bits, Floats);
    const Floats inverse = 1 / weights;
    const Floats least = exponentials(coarse);
    // At most the next coarse value's, by the steepest slope on the way.
    const Floats most = least + 1 / (65535 - coarse);
    return {Ints(least * inverse * (1 - kSlack)) & 0x7fffffff, Ints(most * inverse * (1 + kSlack))};
  }

 private:
  // -ln(1 - coarse / 2^16), to a relative 2^-21.
  static MYLIB_INLINE Floats exponentials(Floats coarse) {
    constexpr int32_t kRootHalf = 0x3f3504f3;
    const Ints bits = Ints(1 - coarse * 0x1p-16f);
    const Ints octaves = (bits - kRootHalf) >> 23;
    const Floats mantissa = Floats(bits - (octaves << 23));
    // ln(mantissa) = 2 atanh(ratio), and |ratio| < 0.172.
    const Floats ratio = (1 - mantissa) / (1 + mantissa);
    const Floats square = ratio * ratio;
    const Floats series = ((2.0f / 7 * square + 2.0f / 5) * square + 2.0f / 3) * square + 2;
    return series * ratio - __builtin_convertvector(octaves, Floats) * float(kLn2);
  }
};

} // namespace mylib::cpu::MYLIB_ISA
