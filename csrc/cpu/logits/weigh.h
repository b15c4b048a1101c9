// Turns consecutive logits into weights, a vector at a time.
#pragma once

#include <algorithm>

#include "core/softmax.h"
#include "cpu/support/lane_math.h"

namespace mylib::cpu::MYLIB_ISA {

// Loops over logits take this many at a time, and skip as many that lie below a threshold.
constexpr int kBlock = 64;

// Calls use(a function from a logit to its exponent), with a plain one where that will do.
template <class Value, class Use>
MYLIB_INLINE auto with_exponent(Tempering tempering, Value origin, Use use) {
  if (tempering.is_ordinary()) {
    return use([=](Value logit) { return tempering.ordinary_exponent(logit, origin); });
  }
  return use([=](Value logit) { return tempering.extreme_exponent(logit, origin); });
}

// As many logits as a vector has floats.
MYLIB_INLINE Floats load_logits(const float* from) {
  return load(from);
}

MYLIB_INLINE Doubles load_logits(const double* from) {
  return Doubles::at(from);
}

// The others become -inf.
template <class Keep>
MYLIB_INLINE Floats kept_if(Floats logits, Keep is_kept) {
  return is_kept(logits) ? logits : broadcast(-kInfinity<float>);
}

template <class Keep>
MYLIB_INLINE Doubles kept_if(Doubles logits, Keep is_kept) {
  return logits.map([&](auto own) { return is_kept(own) ? own : broadcast(-kInfinity<double>); });
}

// As `with_exponent`, for what `load_logits` gives.
template <class Value, class Use>
MYLIB_INLINE auto with_exponents(Tempering tempering, Value origin, Use use) {
  constexpr bool kIsFloat = std::is_same_v<Value, float>;
  if (tempering.is_ordinary()) {
    return use([=, scale = tempering.scale](auto logits) {
      if constexpr (kIsFloat) {
        return (logits - origin) * scale;
      } else {
        return logits.map([=](auto own) { return own - origin; }).narrowed() * scale;
      }
    });
  }
  return use([=](auto logits) {
    const auto exponents = [=](auto own) {
      return tempering.stretched_gap(own, origin) * tempering.factor;
    };
    return Doubles::of(logits).map(exponents).narrowed();
  });
}

// Fills the last block up with -inf. It stores whole vectors, which later loads need not wait for.
template <class Value>
MYLIB_INLINE void copy_padded(const Value* from, int count, Value* to) {
  int start = 0;
  for (; start < count; start += kLanes<Value>) {
    store(to + start, load_first(from + start, count - start, -kInfinity<Value>));
  }
  for (; start % kBlock != 0; start += kLanes<Value>) {
    store(to + start, broadcast(-kInfinity<Value>));
  }
}

// Calls use(start, kBlock logits) for all of `count`. The last block is filled up with -inf.
template <class Value, class Use>
MYLIB_INLINE void for_each_block(const Value* logits, int64_t count, Use use) {
  alignas(64) Value padded[kBlock];
  for (int64_t start = 0; start < count; start += kBlock) {
    const Value* own = logits + start;
    if (count - start < kBlock) [[unlikely]] {
      copy_padded(own, count - start, padded);
      own = padded;
    }
    use(start, own);
  }
}

// add_weighted_depth for each lane.
MYLIB_INLINE Floats add_weighted_depths(Floats sums, Floats weights, Floats exponents) {
  return fused(-weights, at_least(exponents, -127), sums);
}

} // namespace mylib::cpu::MYLIB_ISA
