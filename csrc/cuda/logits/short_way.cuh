// How most rows of floats get through their filters.
//
// Note [Short way]
// One block takes about ten cycles for each instruction, and hundreds for a jump to code that it
// has yet to fetch. So the usual rows go a short and straight way, with the FilterChain in
// registers.
//  - Where the first filter keeps few tokens, the block lists and sorts them.
//  - Where top-p comes first and keeps many, the Opening has listed those around the threshold.
// Whatever does not fit, it leaves to the RowSearch, which starts afresh.
#pragma once

#include "cuda/logits/opening.cuh"
#include "cuda/logits/sorted_list.cuh"
#include "cuda/logits/ties.cuh"

namespace mylib::cuda {

// With kIsTiny, every row is greedy or starts with a top-k of up to this. Its kernel then has no
// code for a crew, for the Opening, or for long lists.
constexpr int kMostKeptIfTiny = kSearchThreads / 2;

template <bool kIsTiny>
constexpr int kListedAtOnce = kIsTiny ? 1 : kPlacesAtOnce;

// The list has `count` logits, among them all of the row's in the interval. That is -1 for no list.
struct Listed {
  int count = -1;
  Interval<float> interval;
};

// Called by a whole block, with the bins cleared. count(add) calls add(top, amount) for the tops of
// some disjoint groups. Returns about the largest value at which their amounts reach `wanted`.
template <class Count>
__device__ float bound_from_tops(unsigned wanted, float top, Count count) {
  // A bin is the leading bits of kStart + the depth below the top, over 16 exponents.
  constexpr float kStart = 0x1p-8f;
  constexpr unsigned kStartBits = (127 - 8) << 23;
  constexpr unsigned kBitsPerBin = (16 << 23) / BinCounts::kBins;
  constexpr unsigned kLastBin = BinCounts::kBins - 1;
  __shared__ float bound;
  count([&](float logit, unsigned amount) {
    const unsigned bits = bit_cast<unsigned>(top - logit + kStart);
    atomicAdd(BinCounts::all() + lesser((bits - kStartBits) / kBitsPerBin, kLastBin), amount);
  });
  __syncthreads();
  const uint4 sizes = BinCounts::own();
  const uint4 starts = BinCounts::starts(sizes);
  if (starts.x < wanted && wanted <= starts.w + sizes.w) {
    const unsigned bin =
        4 * threadIdx.x + (starts.y < wanted) + (starts.z < wanted) + (starts.w < wanted);
    const float depth = bit_cast<float>(kStartBits + (bin + 1) * kBitsPerBin);
    bound = bin == kLastBin ? -kLargest<float> : top - (depth - kStart / 2);
  }
  __syncthreads();
  return bound;
}

// Called by a whole block. Lists what the first search may keep, of the logits from `least` up.
template <bool kIsTiny>
__device__ Listed list_few(
    const Search& search, const Opening& opening, float least, float top, const float* line_tops) {
  const LogitRow<float>& row = search_state<float>().source.row;
  const int lines = lines_in(row.length());
  const bool has_mass = !kIsTiny && opening.way == Opening::kFewKept;
  const int count =
      search.kind == Search::kCount && search.amount <= kept_by_short_way(row.length())
      ? search.amount
      : 0;
  float bound = least;
  if (has_mass || count > 0) {
    bound = bound_from_tops(has_mass ? opening.roughly_needed : count, top, [&](auto add) {
      // The bound is close if there are two groups for each logit that is kept.
      if (kIsTiny || count <= kMostKeptIfTiny) {
        const Measure<float>& measure = search_state<float>().measure;
        add(opening.group_top, has_mass ? rough_mass(measure, opening.group_top) : 1);
      } else {
        for (int first = 0; first < lines; first += kLinesAtOnce) {
          for_own_lines(line_tops + first, lines - first, [&](int, float own) { add(own, 1); });
        }
      }
    });
    bound = greater(least, bound);
  }
  const int listed = kIsTiny ? list_from<1>(row, line_tops, bound, kMostLines)
                             : list_many_from(row, line_tops, bound, kMostLines);
  const bool needs_order = search.kind != Search::kNone && search.kind != Search::kTie;
  if (listed < (bound > least ? count : 0) || listed > kMostSorted ||
      (needs_order && !sort_list<kListedAtOnce<kIsTiny>>(listed, bound, top))) {
    return {};
  }
  return {listed, {Ordered<float>::of(bound), ~0u}};
}

// Called by a whole block of kSearchThreads. If it returns a list, the SearchState's source is
// final, its measure has the row's top, and the bins are cleared.
template <bool kIsTiny>
__device__ Listed filter_shortly(Opening opening, const float* line_tops) {
  const Filters& filters = shared_object<Filters>();
  SearchState<float>& state = search_state<float>();
  const int64_t length = state.source.row.length();
  const bool is_swept = !kIsTiny && opening.way == Opening::kSwept;
  float top;
  if (kIsTiny || !filters.needs_total()) {
    Candidates<float>::clear_bins();
    opening.group_top = top_of_own_group(line_tops, lines_in(length));
    top =
        Ordered<float>::value(block_reduce(Ordered<float>::of(opening.group_top), 0u, Greatest{}));
  } else {
    top = opening.way == Opening::kLeftToSearch ? kInfinity<float> : state.measure.top;
  }
  if (!(fabs(top) < kInfinity<float>)) {
    return {};
  }
  Listed listed;
  FilterChain<float> chain(filters, top);
#pragma unroll 1
  while (true) {
    const Search search = chain.next();
    if (listed.count < 0) {
      listed = is_swept
          ? Listed{findings<float>().listed, opening.bracket}
          : list_few<kIsTiny>(search, opening, chain.threshold().value, top, line_tops);
    }
    if (listed.count < 0 || listed.count > Candidates<float>::kMostRoom ||
        (search.kind != Search::kMassOfRow && is_swept &&
         !listed.interval.holds(Ordered<float>::of(chain.threshold().value)))) {
      return {};
    }
    switch (search.kind) {
      case Search::kNone:
        __syncthreads();
        Candidates<float>::clear_bins();
        if (threadIdx.x == 0) {
          state.source.row.threshold = chain.threshold();
          state.source.tempering = filters.tempering;
          state.measure.top = top;
        }
        __syncthreads();
        return listed;
      case Search::kTie: {
        const int64_t index = find_listed_tie(listed.count, chain.threshold().value, search.amount);
        if (index < 0) {
          return {};
        }
        chain.keep_ties_through(index);
        continue;
      }
      case Search::kCount:
      case Search::kMass:
      case Search::kMassOfRow:
        break;
    }
    const Measure<float> measure(search, length, top);
    const bool is_of_row = search.kind == Search::kMassOfRow;
    Crossing<float> crossing = Crossing<float>::nowhere(1);
    if (!is_swept) {
      crossing = cross_sorted(
          listed.count, chain, search, measure, is_of_row ? opening.needed : 0,
          filters.splits_ties);
    } else if (
        const uint64_t above = findings<float>().above.total();
        is_of_row && above < opening.needed) {
      crossing = select(listed.count, listed.interval, opening.needed - above, true, state.measure);
    }
    if (!crossing.is_found && (is_swept || is_of_row)) {
      return {};
    }
    chain.answer(crossing, measure);
  }
}

} // namespace mylib::cuda
