// A list of logits that a block has sorted, in which a search is a look-up or one prefix sum.
#pragma once

#include "cuda/logits/candidates.cuh"

namespace mylib::cuda {

// The other half of the list's room is scratch.
constexpr int kMostSorted = Candidates<float>::kMostRoom / 2;

// A block of kSearchThreads has four counts a thread in the bins' place.
struct BinCounts {
  static constexpr int kBins = 4 * kSearchThreads;

  static __device__ unsigned* all() {
    return Candidates<float>::bins<unsigned>();
  }

  static __device__ uint4& own() {
    return Candidates<float>::bins<uint4>()[threadIdx.x];
  }

  // Called by a whole block, once it has counted. The sums of the counts before each of its own.
  static __device__ uint4 starts(uint4 sizes) {
    const unsigned first = block_prefix(int(sizes.x + sizes.y + sizes.z + sizes.w)).before;
    const unsigned third = first + sizes.x + sizes.y;
    return {first, first + sizes.x, third, third + sizes.z};
  }
};

// Called by a whole block. Sorts `count` logits from the largest down, by bins and then by ranks
// within a bin. It returns false, and leaves the list as it is, if they crowd one bin.
template <int kAtOnce>
__device__ bool sort_list(int count, float least, float top) {
  using List = Candidates<float>;
  constexpr unsigned kMostInBin = 128;
  constexpr float kWidestRange = 64;
  const float per_unit = rough_divide(BinCounts::kBins - 1, lesser(top - least, kWidestRange));
  const auto bin_of = [&](float logit) -> int {
    return fminf(fmaxf((top - logit) * per_unit, 0), BinCounts::kBins - 1);
  };
  const auto bin_at = [&](int place) { return bin_of(List::logits()[place]); };
  unsigned* ends = BinCounts::all();
  BinCounts::own() = {};
  __syncthreads();
  for_own_places<kAtOnce>(count, bin_at, [&](int, int bin) { atomicAdd(ends + bin, 1); });
  __syncthreads();
  const uint4 sizes = BinCounts::own();
  BinCounts::own() = BinCounts::starts(sizes);
  if (__syncthreads_or(
          greater(greater(sizes.x, sizes.y), greater(sizes.z, sizes.w)) > kMostInBin)) {
    return false;
  }
  for_own_places<kAtOnce>(count, bin_at, [&](int place, int bin) {
    List::move(place, kMostSorted + atomicAdd(ends + bin, 1));
  });
  __syncthreads();
  const float* binned = List::logits() + kMostSorted;
  const auto range_at = [&](int place) {
    const int bin = bin_of(binned[place]);
    return std::pair<int, int>(bin > 0 ? ends[bin - 1] : 0, ends[bin]);
  };
  for_own_places<kAtOnce>(count, range_at, [&](int place, std::pair<int, int> range) {
    const float own = binned[place];
    int rank = range.first;
#pragma unroll 1
    for (int first = range.first; first < range.second; first += 4) {
#pragma unroll
      for (int other = first; other < first + 4; ++other) {
        const float theirs = binned[lesser(other, range.second - 1)];
        rank += (other < range.second) & ((theirs > own) | ((theirs == own) & (other < place)));
      }
    }
    List::move(kMostSorted + place, rank);
  });
  __syncthreads();
  return true;
}

// Called by a whole block, whose sorted list has all the logits that are still kept.
__device__ inline Crossing<float> cross_sorted(
    int count,
    const FilterChain<float>& chain,
    const Search& search,
    const Measure<float>& measure,
    uint64_t needed_of_row,
    bool splits_ties) {
  __shared__ Crossing<float> found;
  const float* logits = Candidates<float>::logits();
  const float least = chain.least_searched();
  // `lacking` is what the logits before that place leave. Only split ties need more than the value.
  const auto crossing_at = [&](int place, uint64_t lacking) {
    const float value = logits[place];
    while (splits_ties && place > 0 && logits[--place] == value) {
      lacking += measure(value);
    }
    return Crossing<float>::at(value, lacking);
  };
  if (measure.is_count && search.amount <= count && logits[int(search.amount) - 1] >= least) {
    return crossing_at(int(search.amount) - 1, 1);
  }
  const int share = unsigned(count + kSearchThreads - 1) / kSearchThreads;
  const int first = threadIdx.x * share;
  uint64_t own = 0;
#pragma unroll 1
  for (int place = first; place < lesser(first + share, count) && logits[place] >= least; ++place) {
    own += measure(logits[place]);
  }
  const auto [before, total] = block_prefix(own);
  const uint64_t needed = measure.is_count ? uint64_t(search.amount)
      : search.kind == Search::kMassOfRow
      ? needed_of_row
      : Masses::needed(search.amount, total + chain.tied_measure(measure));
  if (total < needed) {
    return Crossing<float>::nowhere(needed - total);
  }
  if (uint64_t lacking = needed - before; before < needed && lacking <= own) {
    int place = first;
#pragma unroll 1
    for (uint64_t each; place + 1 < first + share && (each = measure(logits[place])) < lacking;) {
      lacking -= each;
      ++place;
    }
    found = crossing_at(place, lacking);
  }
  __syncthreads();
  return found;
}

} // namespace mylib::cuda
