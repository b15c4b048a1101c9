// Note [Race] over logits, on both devices.
//
// Note [Gumbel race]
// Token i arrives at T ln E_i - logit_i. That key depends on no other token, so a small change in
// the logits seldom changes the winner, and parts of a row can race apart. It is held as an exact
// sum of two doubles, since one would lose the noise under a huge logit. E and the index break
// ties.
#pragma once

#include "core/race.h"
#include "core/softmax.h"

namespace mylib {

struct Contender {
  double high;
  double low;
  double exponential;
  double logit;
  int64_t index;

  MYLIB_INLINE bool operator<(const Contender& other) const {
    return high != other.high              ? high < other.high
        : low != other.low                 ? low < other.low
        : exponential != other.exponential ? exponential < other.exponential
                                           : index < other.index;
  }

  // Without noise: the largest logit comes first.
  static MYLIB_INLINE Contender by_logit(double logit, int64_t index) {
    return {-logit, 0, 0, logit, index};
  }

  static MYLIB_INLINE Contender
  by_time(double logit, int64_t index, double temperature, Stream stream, uint32_t coarse) {
    const double exponential = exponential_of(coarse, stream.block(Purpose::kRaceFine, index).low);
    // Keeps the noise from overflowing, and from losing bits as a subnormal.
    const double scale = temperature > 0x1p900 ? 0x1p-100 : (temperature < 0x1p-900 ? 0x1p400 : 1);
    if (scale > 1 && fabs(logit) > 0x1p600) {
      // Beyond every scaled logit, and too large for such noise to do more than break a tie.
      return {logit > 0 ? -0x1p1010 : 0x1p1010, -logit, exponential, logit, index};
    }
    const double noise = temperature * scale * shared_log(exponential);
    const double lead = -logit * scale;
    // Knuth's two-sum.
    const double high = noise + lead;
    const double lead_part = high - noise;
    return {high, (noise - (high - lead_part)) + (lead - lead_part), exponential, logit, index};
  }
};

// Tells from the coarse bits alone that most tokens arrive after a rival. Measured from the rival's
// logit, everything that matters is small, so floats are enough.
template <class Value>
struct Screen {
  Tempering tempering;
  Value rival;
  // In octaves.
  float latest;

  // No token that comes before a token with this logit is screened out.
  MYLIB_INLINE Screen(Tempering tempering, Value rival, double exponential = kLargestExponential)
      : tempering(tempering), rival(rival), latest(log2f(exponential) + 0x1p-10f) {}

  // E is at least U, and a float's bits are at most its logarithm.
  MYLIB_INLINE bool admits(float coarse, float exponent) const {
    const float octaves = bit_cast<int32_t>(greater(coarse, 0x1p-38f)) * 0x1p-23f - (127 + 16);
    return octaves - exponent <= latest;
  }

  MYLIB_INLINE bool admits_logit(float coarse, Value logit) const {
    return admits(coarse, tempering.exponent(logit, rival));
  }
};

} // namespace mylib
