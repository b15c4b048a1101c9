// A distribution sort of arrival keys: bins first, then ranks within a bin.
// See Note [Keys spread evenly].
#pragma once

#include "core/race.h"
#include "cuda/support/block.cuh"

namespace mylib::cuda {

// Never decreases with the key. Keys outside the range go to the end bins.
struct KeyBins {
  uint64_t least;
  uint64_t greatest;
  double per_key;

  __device__ KeyBins(uint64_t least, uint64_t greatest, int64_t bins)
      : least(least), greatest(greatest), per_key((bins - 0.5) / (double(greatest - least) + 1)) {}

  __device__ int64_t of(uint64_t key) const {
    return double(lesser(greater(key, least), greatest) - least) * per_key;
  }
};

struct alignas(16) Arrival {
  uint64_t key;
  int64_t index;

  MYLIB_INLINE bool operator<(const Arrival& other) const {
    return (key < other.key) | ((key == other.key) & (index < other.index));
  }
};

// The place of an arrival whose bin is [begin, end).
template <class Place>
__device__ Place rank_in_bin(const Arrival* arrivals, Place begin, Place end, Arrival own) {
  Place rank = begin;
#pragma unroll 2
  for (Place place = begin; place < end; ++place) {
    const Arrival other = arrivals[place];
    rank += other < own;
  }
  return rank;
}

} // namespace mylib::cuda
