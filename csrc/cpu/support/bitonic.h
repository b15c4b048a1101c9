// Batcher's bitonic sort, for a few vectors of 32-bit integers.
#pragma once

#include <bit>

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// Orders each lane with the one whose number differs by the bits of kFlipped.
template <int kFlipped>
MYLIB_INLINE Ints order_lanes(Ints own) {
  constexpr int kTopBit = std::bit_floor(unsigned{kFlipped});
  const Ints other = shuffled(own, own, [](int lane) { return lane ^ kFlipped; });
  return shuffled(lesser(own, other), greater(own, other), [](int lane) {
    return lane + (lane & kTopBit ? kLanes<int32_t> : 0);
  });
}

// Sorts each run of kRun lanes, which rises and then falls, or the reverse.
template <int kRun>
MYLIB_INLINE Ints merge_lanes(Ints own) {
  if constexpr (kRun > 1) {
    return merge_lanes<kRun / 2>(order_lanes<kRun / 2>(own));
  }
  return own;
}

template <int kRun = kLanes<int32_t>>
MYLIB_INLINE Ints sort_lanes(Ints own) {
  if constexpr (kRun > 1) {
    return merge_lanes<kRun / 2>(order_lanes<kRun - 1>(sort_lanes<kRun / 2>(own)));
  }
  return own;
}

// Every comparison sends the greater value up. So the count need not be a power of two: the missing
// vectors would hold the greatest values, and never move.
inline void sort_vectors(int32_t* values, int count) {
  const auto at = [=](int vector) { return values + vector * kLanes<int32_t>; };
  const auto order = [&](int low, int high, Ints upper) {
    const Ints lower = load(at(low));
    store(at(low), lesser(lower, upper));
    store(at(high), greater(lower, upper));
  };
  for (int vector = 0; vector < count; ++vector) {
    store(at(vector), sort_lanes(load(at(vector))));
  }
  for (int run = 1; run < count; run *= 2) {
    // The greater values are left reversed within each vector, which the later steps undo.
    for (int high = run; high < count; high = (high + 1) | run) {
      const Ints upper = load(at(high));
      order(high ^ (2 * run - 1), high, shuffled(upper, upper, [](int lane) {
              return kLanes<int32_t> - 1 - lane;
            }));
    }
    for (int step = run / 2; step > 0; step /= 2) {
      for (int high = step; high < count; high = (high + 1) | step) {
        order(high ^ step, high, load(at(high)));
      }
    }
    for (int vector = 0; vector < count; ++vector) {
      store(at(vector), merge_lanes<kLanes<int32_t>>(load(at(vector))));
    }
  }
}

} // namespace mylib::cpu::MYLIB_ISA
