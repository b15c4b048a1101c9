// The one declaration of each filter. Schemas, defaults, checks, messages and `order` follow it.
#pragma once

#include "core/numeric.h"

namespace mylib {

// In the default order.
enum Filter : int { kTemperature, kTopK, kTopP, kMinP, kFilterCount };

// What a filter keeps, which decides the search that it needs.
enum class Keeps : int {
  kAll,
  // That many of the best tokens. Only such a setting is an integer.
  kCount,
  // The best tokens, up to that share of the probability.
  kMass,
  // The tokens that are at least some times as likely as the best one. That needs no search.
  kRatio,
};

struct FilterFacts {
  const char* name;
  Keeps keeps;
  double off;
  double least;
  double most;
  const char* requirement;
};

MYLIB_INLINE constexpr FilterFacts facts_of(Filter filter) {
  constexpr double kMost = kLargest<double>;
  switch (filter) {
    case kTemperature:
      return {"temperature", Keeps::kAll, 1, 0, kMost, "temperature must be finite and at least 0"};
    case kTopK:
      return {"top_k", Keeps::kCount, 0, -1, kMost, "top_k must be at least -1"};
    case kTopP:
      return {"top_p", Keeps::kMass, 1, 0, 1, "top_p must lie in [0, 1]"};
    case kMinP:
      return {"min_p", Keeps::kRatio, 0, 0, 1, "min_p must lie in [0, 1]"};
    case kFilterCount:
      break;
  }
  return {};
}

// For a filter that is not a constant, where nvcc would read `facts_of` from a table in memory.
MYLIB_INLINE Keeps keeps_of(Filter filter) {
  uint32_t all = 0;
  for (int each = 0; each < kFilterCount; ++each) {
    all |= uint32_t(facts_of(Filter(each)).keeps) << 4 * each;
  }
  return Keeps(all >> 4 * filter & 15);
}

// The ratio that a setting stands for, or 0 for a filter that keeps by something else.
MYLIB_INLINE double ratio_of(Filter filter, double setting) {
  switch (filter) {
    case kMinP:
      return setting;
    case kTemperature:
    case kTopK:
    case kTopP:
    case kFilterCount:
      break;
  }
  return 0;
}

} // namespace mylib
