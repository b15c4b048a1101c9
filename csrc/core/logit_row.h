// The one view of a row of logits, through which both devices read them.
#pragma once

#include "core/rows.h"

namespace mylib {

// Keeps the logits above `value`, and those equal to it up to index `last_tie`.
template <class Value>
struct Threshold {
  Value value = -kInfinity<Value>;
  int64_t last_tie = kNowhere;

  MYLIB_INLINE bool is_set() const {
    return value > -kInfinity<Value>;
  }

  // The same for the logits from index `first` on, counted from there and within 32 bits.
  struct Local {
    Value value;
    int last_tie;

    // NaN stays, so that it still poisons the sums.
    MYLIB_INLINE Value applied(Value logit, int index) const {
      return (logit < value) | ((logit == value) & (index > last_tie)) ? -kInfinity<Value> : logit;
    }
  };

  MYLIB_INLINE Local from(int64_t first) const {
    return {value, int(greater<int64_t>(-1, lesser<int64_t>(last_tie - first, 1 << 30)))};
  }
};

// Which tokens a row allows: all, a bool each, or a bit each in 32-bit words.
struct TokenMask {
  const void* data = nullptr;
  int64_t stride = 0;
  bool is_packed = false;
  // It may end before the row does, and allows no token from here on.
  int64_t length = 0;

  // How many of `count` tokens from `first` on it has an entry for.
  MYLIB_INLINE int covered(int64_t first, int count) const {
    return lesser<int64_t>(count, greater<int64_t>(0, length - first));
  }

  MYLIB_INLINE uint32_t word(int64_t number) const {
    return static_cast<const uint32_t*>(data)[number * stride];
  }

  MYLIB_INLINE bool flag(int64_t index) const {
    return static_cast<const uint8_t*>(data)[index * stride] != 0;
  }

  MYLIB_INLINE bool allows(int64_t index) const {
    return !data ||
        (index < length && (is_packed ? word(index >> 5) >> (index & 31) & 1 : flag(index)));
  }
};

// Each device has one function that loads a tile of it, with -inf for what the mask or the
// threshold removes.
template <class Value>
struct LogitRow {
  Row stored;
  TokenMask mask;
  Threshold<Value> threshold = {};

  MYLIB_INLINE int64_t length() const {
    return stored.length;
  }

  // With the mask, and without the threshold.
  MYLIB_INLINE Value unfiltered(int64_t index) const {
    return mask.allows(index) ? stored.at<Value>(index) : -kInfinity<Value>;
  }

  MYLIB_INLINE Value filtered(int64_t index) const {
    return threshold.from(index).applied(unfiltered(index), 0);
  }
};

} // namespace mylib
