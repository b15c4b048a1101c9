// Binomial draws that give the same bits on every device. See Note [Same bits everywhere].
//
// Each takes `trials`, a whole number of at most 2^40, and a `share` of at most a half. The
// functions have no branches, so that loops over them vectorise.
#pragma once

#include "core/philox.h"

namespace mylib {

// From this mean up, draws are made by rejection, and below it by inversion.
constexpr double kLeastMeanToReject = 10;

// The top 52 bits as an odd multiple of 2^-53, which is never 0 or 1.
MYLIB_INLINE double open_unit_interval(uint64_t bits) {
  return bit_cast<double>(bits >> 12 | 0x3ff0000000000000) - (1 - 0x1p-53);
}

// e^x for x in [-16, 0], to a relative 2^-49. Exactly 1 at 0.
MYLIB_INLINE double shared_exp(double x) {
  constexpr double kRounder = 0x1.8p52 + 1023;
  const double rounded = x * kLog2E + kRounder;
  const double rest = fma(kRounder - rounded, kLn2, x);
  // Taylor's series, from the term of degree 13 down.
  double coefficient = 1 / 6227020800.0;
  double series = coefficient;
  MYLIB_UNROLL
  for (int degree = 13; degree > 0; --degree) {
    coefficient *= degree;
    series = fma(series, rest, degree <= 2 ? 1 : coefficient);
  }
  return series * bit_cast<double>(bit_cast<uint64_t>(rounded) << 52);
}

// The first term of an inversion. The second part restores what 1 - share rounds away.
MYLIB_INLINE double chance_of_none(double trials, double share) {
  const double rest = 1 - share;
  return shared_exp(trials * (shared_log(rest) + ((1 - rest) - share) / rest));
}

// Walks up the distribution from 0 until it has passed the uniform. Real may be a vector, and
// any(comparison) then says whether it holds in some lane.
template <class Real, class Any>
MYLIB_INLINE Real invert_binomial(Real trials, Real share, Real chance, Real uniform, Any any) {
  const Real odds = share / (1 - share);
  Real successes = {};
  for (double passed = 0;; ++passed) {
    const Real next = chance * (odds * (trials - passed) * (1 / (passed + 1)));
    // Rounding may leave a little of the uniform when the terms have run out.
    const auto goes_on = (uniform >= chance) & (next > 0x1p-64);
    if (!any(goes_on)) {
      return successes;
    }
    successes = goes_on ? successes + 1 : successes;
    uniform -= chance;
    chance = next;
  }
}

// One attempt of BTRS, the transformed rejection of Hoermann (1993). `a` and `b` are the paper's.
class BinomialAttempt {
 public:
  MYLIB_INLINE BinomialAttempt(double trials, double share, uint64_t low_bits, uint64_t high_bits)
      : trials_(trials),
        share_(share),
        deviation_(sqrt(trials * share * (1 - share))),
        b_(1.15 + 2.53 * deviation_),
        a_(-0.0873 + 0.0248 * b_ + 0.01 * share),
        centred_(open_unit_interval(low_bits) - 0.5),
        margin_(0.5 - fabs(centred_)),
        height_(open_unit_interval(high_bits)) {}

  MYLIB_INLINE double candidate() const {
    return floor((2 * a_ / margin_ + b_) * centred_ + (trials_ * share_ + 0.5));
  }

  // The squeeze, which spares most attempts the logarithms.
  MYLIB_INLINE bool is_surely_accepted() const {
    return (margin_ >= 0.07) & (height_ * b_ <= 0.92 * b_ - 4.2);
  }

  MYLIB_INLINE bool is_accepted() const {
    const double proposed = candidate();
    const double successes = lesser(greater(proposed, 0.0), trials_);
    const double square = margin_ * margin_;
    const double hat = (2.83 * b_ + 5.1) * deviation_ * square / (b_ * (a_ + b_ * square));
    return (successes == proposed) & (shared_log(height_ * hat) <= log_against_mode(successes));
  }

 private:
  // ln(dividend / divisor). What the division rounds away is restored, since the result is then
  // multiplied by up to 2^40.
  static MYLIB_INLINE double log_of_ratio(double dividend, double divisor) {
    const double ratio = dividend / divisor;
    return shared_log(ratio) + fma(-ratio, divisor, dividend) / dividend;
  }

  // ln(k!) less Stirling's formula for it, for k + 1 of at least 10. The error is under 2e-14.
  static MYLIB_INLINE double stirling_series(double count) {
    const double inverse = 1 / (count + 1);
    const double square = inverse * inverse;
    double series = fma(square, 1.0 / 1188, -1.0 / 1680);
    series = fma(series, square, 1.0 / 1260);
    series = fma(series, square, -1.0 / 360);
    return fma(series, square, 1.0 / 12) * inverse;
  }

  // The same for any k.
  static MYLIB_INLINE double stirling_error(double count) {
    constexpr double kFirst[] = {0.08106146679532726,  0.0413406959554093,   0.02767792568499834,
                                 0.020790672103765093, 0.016644691189821193, 0.013876128823070748,
                                 0.01189670994589177,  0.010411265261972096, 0.009255462182712733};
    double error = stirling_series(count);
    MYLIB_UNROLL
    for (int small = 0; small < 9; ++small) {
      error = count == small ? kFirst[small] : error;
    }
    return error;
  }

  // ln(P(successes) / P(mode)), with the large terms of the four factorials cancelled by hand.
  MYLIB_INLINE double log_against_mode(double successes) const {
    const double mode = floor((trials_ + 1) * share_);
    const double failures = trials_ - successes;
    const double others = trials_ - mode;
    const double step = shared_log(share_ * (failures + 1) / ((1 - share_) * (successes + 1)));
    return (mode + 0.5) * log_of_ratio(mode + 1, successes + 1) +
        (others + 0.5) * log_of_ratio(others + 1, failures + 1) + (successes - mode) * step +
        (stirling_series(mode) + stirling_series(others)) -
        (stirling_error(successes) + stirling_error(failures));
  }

  double trials_;
  double share_;
  double deviation_;
  double b_;
  double a_;
  double centred_;
  double margin_;
  double height_;
};

// One whole draw. block_of(attempt) gives each attempt's random bits.
template <class BlockOf>
MYLIB_INLINE double draw_binomial(double trials, double share, BlockOf block_of) {
  for (int number = 0;; ++number) {
    const PhiloxBlock block = block_of(number);
    if (trials * share < kLeastMeanToReject) {
      return invert_binomial(
          trials, share, chance_of_none(trials, share), open_unit_interval(block.low),
          [](bool holds) { return holds; });
    }
    const BinomialAttempt attempt(trials, share, block.low, block.high);
    if (attempt.is_surely_accepted() || attempt.is_accepted()) {
      return attempt.candidate();
    }
  }
}

} // namespace mylib
