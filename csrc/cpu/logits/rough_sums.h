// The sums of a row's tiles, from a cheap exponential whose error is bounded.
#pragma once

#include "cpu/logits/load.h"

namespace mylib::cpu::MYLIB_ISA {

// Note [Rough sums]
// To find the tile that a draw falls in, the tiles' sums need not be exact. Weights from a cubic,
// summed in float, cost half as much, and each sum is within a relative 8e-5 of the exact one. A
// share of the total then moves by at most half of that. So if a uniform falls in the same tile
// when it is moved by kRoughMargin either way, that is the tile which exact sums give. Otherwise
// the row is summed again, exactly. Within the tile, a draw always uses exact weights.
constexpr double kRoughMargin = 0x1p-14;

// Adds rough weights, with as few operations as can be. They are measured from a whole number of
// octaves, so that one fma splits a logit's exponent exactly.
class RoughWeights {
 public:
  static bool suit(Tempering tempering, float top) {
    return tempering.is_ordinary() && std::abs(top * tempering.scale) < 0x1p20f;
  }

  RoughWeights(Tempering tempering, float top)
      : scale_(tempering.scale),
        octaves_(std::rint(top * scale_)),
        least_((octaves_ - 127) / scale_),
        // Brings the weights back to the top, and has the cubic's leading coefficient.
        unit_(shared_exp2(fmaf(-top, scale_, octaves_ - 1)) * 2 * 0.055171773) {}

  MYLIB_INLINE Floats add(Floats sums, Floats logits) const {
    const Floats clamped = at_least(logits, least_);
    const Floats rounder = broadcast(kExponentRounder - octaves_);
    const Floats rounded = fused(clamped, broadcast(scale_), rounder);
    const Floats fraction = fused(clamped, broadcast(scale_), rounder - rounded);
    // The minimax cubic, which is within a relative 7.5e-5 of 2^x on [-1/2, 1/2].
    Floats power = fused(fraction + 4.397382f, fraction, broadcast(12.5655f));
    power = fused(power, fraction, broadcast(18.123905f));
    return fused(power, Floats(Vector<uint32_t>(rounded) << 23), sums);
  }

  double total(float sum) const {
    return sum * unit_;
  }

 private:
  float scale_;
  float octaves_;
  float least_;
  double unit_;
};

} // namespace mylib::cpu::MYLIB_ISA
