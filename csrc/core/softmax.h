// The arithmetic that turns logits into weights, on both devices.
#pragma once

#include "core/tiles.h"

namespace mylib {

// Turns logits into weights at one temperature.
struct Tempering {
  // 1 for an ordinary temperature. For an extreme one, where float could overflow, a power of two
  // that keeps both `factor` and its product with a gap between logits in double's range.
  double stretch;
  double factor;
  float scale;

  Tempering() = default;

  // At 0 one token is left, whose weight is 1 at any temperature.
  MYLIB_INLINE explicit Tempering(double given) {
    const double temperature = given == 0 ? 1 : given;
    stretch = temperature >= 0x1p60 ? 0x1p-540 : (temperature > 0x1p-60 ? 1 : 0x1p540);
    factor = kLog2E / (temperature * stretch);
    scale = factor;
  }

  MYLIB_INLINE bool is_ordinary() const {
    // As integers, since most GPUs are slow at doubles.
    return bit_cast<uint64_t>(stretch) == bit_cast<uint64_t>(1.0);
  }

  // What a tile's logits are measured from. A tile of -inf must come out as zeros, not NaN.
  template <class Value>
  static MYLIB_INLINE Value origin(Value top) {
    return top == -kInfinity<Value> ? 0 : top;
  }

  // A difference of floats rounds alike whether or not it passes through double, so neither
  // exponent depends on the dtype that holds the values.
  template <class Value>
  MYLIB_INLINE float ordinary_exponent(Value logit, Value origin) const {
    return float(logit - origin) * scale;
  }

  // Shrinks before it subtracts, or enlarges after, so that a gap that matters cannot overflow.
  template <class Logit>
  MYLIB_INLINE auto stretched_gap(Logit logit, double origin) const {
    const double before = lesser(stretch, 1.0);
    return (logit * before - origin * before) * greater(stretch, 1.0);
  }

  MYLIB_INLINE float extreme_exponent(double logit, double origin) const {
    return stretched_gap(logit, origin) * factor;
  }

  static MYLIB_RARE float rare_exponent(Tempering own, double logit, double origin) {
    return own.extreme_exponent(logit, origin);
  }

  // log2 of a logit's weight, when `origin` has weight 1.
  template <class Value>
  MYLIB_INLINE float exponent(Value logit, Value origin) const {
    return is_ordinary() ? ordinary_exponent(logit, origin) : rare_exponent(*this, logit, origin);
  }

  MYLIB_INLINE double rescaled(Node node, double top) const {
    return node.sum * shared_exp2(exponent(node.top, origin(top)));
  }

  // `root` holds the largest logit, and the sum of the kept weights relative to it.
  MYLIB_INLINE float log_probability(double logit, Node root) const {
    return log_probability(logit, root.top, shared_log(root.sum));
  }

  MYLIB_INLINE float log_probability(double logit, double top, double log_total) const {
    // Either zero may be found as the top. From -0, both are at +0.
    return stretched_gap(logit, top == 0 ? -0.0 : top) * factor * kLn2 - log_total;
  }
};

// Top-p's integer masses. The best token has 2^bits, and a row's sum stays within 2^62.
struct Masses {
  float unit;

  Masses() = default;

  MYLIB_INLINE explicit Masses(int64_t length)
      : unit(bit_cast<float>(uint32_t(127 + 62 - bit_width(length - 1)) << 23)) {}

  MYLIB_INLINE float unrounded(float exponent) const {
    return shared_exp2(exponent) * unit;
  }

  MYLIB_INLINE uint64_t of(float exponent) const {
    return int64_t(unrounded(exponent));
  }

  // The threshold is the largest logit with at least this much mass at or above it.
  static MYLIB_INLINE uint64_t needed(double top_p, double total) {
    return greater<int64_t>(1, ceil(top_p * total));
  }
};

// Note [Entropy]
// The entropy is ln(total) plus the mean depth: how far a token's weight lies below the best one's,
// in logarithms. Like its weights, a tile's weighted depths are relative to its own top and are
// summed strand by strand, so one pass gives both. The tiles' sums are then added as integers.
MYLIB_INLINE float depth_of(float exponent) {
  // Bounded, since the weight 0 must add 0 even for a logit of -inf.
  return lesser(127.0f, -exponent);
}

MYLIB_INLINE float add_weighted_depth(float sum, float weight, float exponent) {
  return fmaf(weight, depth_of(exponent), sum);
}

// A tile's weighted depths below the row's top, in the unit of `masses`.
MYLIB_INLINE uint64_t
depths_in_row(Node tile, float own_depths, Tempering tempering, double top, Masses masses) {
  const float exponent = tempering.exponent(tile.top, top);
  const double depths = masses.unrounded(exponent) * (own_depths + tile.sum * depth_of(exponent));
  // The bounds only matter under Note [Other writers].
  return int64_t(lesser(0x1p62, greater(0.0, depths)));
}

} // namespace mylib
