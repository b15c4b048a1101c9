// The arithmetic of sampling from logits that both devices share.
//
// Note [One threshold]
// Top-k, top-p and min-p each keep the logits at or above some value, so together they are one
// threshold a row. Top-p adds masses as integers, which makes that threshold the same in any order
// of work. The draw is then Note [Tiles] over exp(logit - the tile's largest), less those below it.
#pragma once

#include "core/faults.h"
#include "core/tiles.h"

namespace mylib {

// One row's settings.
struct Filters {
  double temperature;
  double top_k;
  double top_p;
  double min_p;

  MYLIB_INLINE Fault fault(int64_t row) const {
    if (!(temperature >= 0 && temperature < kInfinity<double>)) {
      return {Cause::kBadTemperature, row, 0, temperature};
    }
    if (top_k < -1) {
      return {Cause::kBadTopK, row, 0, top_k};
    }
    if (!(top_p >= 0 && top_p <= 1)) {
      return {Cause::kBadTopP, row, 0, top_p};
    }
    if (!(min_p >= 0 && min_p <= 1)) {
      return {Cause::kBadMinP, row, 0, min_p};
    }
    return {};
  }

  MYLIB_INLINE bool is_valid() const {
    return fault(0).cause == Cause::kNone;
  }

  MYLIB_INLINE bool is_greedy() const {
    return temperature == 0;
  }

  MYLIB_INLINE bool has_top_k(int64_t length) const {
    return top_k > 0 && top_k < length;
  }

  MYLIB_INLINE bool has_top_p() const {
    return top_p < 1;
  }

  // A smaller one would only remove tokens whose weight is already 0.
  MYLIB_INLINE bool has_min_p() const {
    return min_p > 0x1p-1000;
  }

  MYLIB_INLINE bool has_filter(int64_t length) const {
    return !is_greedy() && (has_top_k(length) || has_top_p() || has_min_p());
  }

  // The least Value that min-p keeps, in a row whose largest logit is `top`.
  template <class Value>
  MYLIB_INLINE Value min_p_threshold(double top) const {
    if (!has_min_p()) {
      return -kLargest<Value>;
    }
    const double exact = greater<double>(top + temperature * shared_log(min_p), -kLargest<Value>);
    const Value nearest = exact;
    return nearest < exact ? nextafterf(nearest, kInfinity<float>) : nearest;
  }
};

// Turns logits into weights at one temperature.
struct Tempering {
  // 1 for an ordinary temperature. For an extreme one, where float could overflow, a power of two
  // that keeps both `factor` and its product with a gap between logits in double's range.
  double stretch;
  double factor;
  float scale;

  MYLIB_INLINE explicit Tempering(const Filters& settings) {
    const double temperature = settings.is_greedy() ? 1 : settings.temperature;
    stretch = temperature >= 0x1p60 ? 0x1p-540 : (temperature > 0x1p-60 ? 1 : 0x1p540);
    factor = kLog2E / (temperature * stretch);
    scale = factor;
  }

  MYLIB_INLINE bool is_ordinary() const {
    return stretch == 1;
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
  MYLIB_INLINE double stretched_gap(double logit, double origin) const {
    const double before = lesser(stretch, 1.0);
    return (logit * before - origin * before) * greater(stretch, 1.0);
  }

  MYLIB_INLINE float extreme_exponent(double logit, double origin) const {
    return stretched_gap(logit, origin) * factor;
  }

  // log2 of a logit's weight, when `origin` has weight 1.
  template <class Value>
  MYLIB_INLINE float exponent(Value logit, Value origin) const {
    return is_ordinary() ? ordinary_exponent(logit, origin) : extreme_exponent(logit, origin);
  }

  MYLIB_INLINE double rescaled(Node node, double top) const {
    return node.sum * shared_exp2(exponent(node.top, origin(top)));
  }

  // `root` holds the largest logit, and the sum of the kept weights relative to it.
  MYLIB_INLINE float log_probability(double logit, Node root) const {
    return stretched_gap(logit, root.top) * factor * kLn2 - shared_log(root.sum);
  }
};

// Top-p's integer masses. The best token has 2^bits, and a row's sum stays within 2^62.
struct Masses {
  float unit;

  MYLIB_INLINE explicit Masses(int64_t length) : unit(power_of_two(62 - bit_width(length - 1))) {}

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

// Bins of falling weight, which narrow top-p's threshold down to the few logits of one bin. They
// steer the search and do not change its result.
struct NucleusBins {
  static constexpr int kCount = 1024;
  // Takes all that is so light that it hardly ever holds the threshold. Its mass is not summed.
  static constexpr int kLast = kCount - 1;

  float per_octave;

  MYLIB_INLINE NucleusBins(int64_t length, double top_p, double total) {
    // Tokens lighter than (1 - top_p) * total / length cannot add up to the tail's mass.
    const double octaves = shared_log(length / ((1 - top_p) * total)) * kLog2E;
    per_octave = kLast / (greater(octaves, 0.0) + 0.125);
  }

  MYLIB_INLINE int of(float exponent) const {
    return lesser<float>(kLast, -exponent * per_octave);
  }
};

} // namespace mylib
