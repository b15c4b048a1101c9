// A histogram of a row's logits, which tells about where a search will end.
//
// It only steers, so its range and its arithmetic may be rough. A whole block calls each function.
#pragma once

#include "cuda/logits/search_state.cuh"

namespace mylib::cuda {

constexpr int kCountsPerThread = 2 * kBinsPerThread;

template <class Value>
__device__ unsigned* histogram() {
  return reinterpret_cast<unsigned*>(Candidates<Value>::bins());
}

// Bin b has the logits that are nearest to b / bins_per_logit below the top.
template <class Value>
__device__ void count_strand(const Strand<Value>& logits) {
  const Value top = search_state<Value>().measure.top;
  const float bins_per_logit = search_state<Value>().bins_per_logit;
  logits.for_each([&](int, Value logit) {
    const float rounded = fmaf(float(top - logit), bins_per_logit, 0x1p23f);
    const unsigned bin = bit_cast<unsigned>(rounded) - bit_cast<unsigned>(0x1p23f);
    if (bin < kCountsPerThread * blockDim.x) {
      atomicAdd(histogram<Value>() + bin, 1);
    }
  });
}

// How fine the bins can be while they still cover the answer. `own_top` is the largest logit of
// this thread's group. The result is not a positive finite number if the logits allow no such bins.
template <class Value>
__device__ float choose_bins_per_logit(Value own_top) {
  const SearchState<Value>& state = search_state<Value>();
  float range;
  if (state.measure.is_count) {
    const auto bits = Ordered<Value>::of(own_top);
    const auto lowest = block_reduce(bits, ~decltype(bits){0}, Least{});
    range = 3 * float(state.measure.top - Ordered<Value>::value(lowest));
  } else {
    // What lies further down has under a hundredth of the mass that top-p removes.
    const float removed =
        state.needed > 0 ? 1 / (1 - float(state.search.amount) + 0x1p-24f) : 0x1p10f;
    const float total = state.needed > 0 ? float(state.row_total) : 1;
    range =
        log2f(128 * removed * state.source.row.length() / total) / state.measure.tempering.scale;
  }
  range = lesser(float(state.measure.top - Ordered<Value>::value(state.kept.low)), range);
  return (kCountsPerThread * blockDim.x - 1) / range;
}

// An interval within the kept logits, which nearly always holds the answer.
template <class Value>
__device__ __noinline__ Interval<Value> bracket_from_histogram() {
  const SearchState<Value>& state = search_state<Value>();
  const Measure<Value>& measure = state.measure;
  const float width = 1 / state.bins_per_logit;
  const float octaves = width * measure.tempering.scale;
  const BinSums<kCountsPerThread> sums([&](int bin) {
    const unsigned count = histogram<Value>()[bin];
    return measure.is_count ? count : uint64_t(count * measure.masses.unrounded(-bin * octaves));
  });
  uint64_t earliest = state.needed;
  uint64_t latest = state.needed;
  if (!measure.is_count) {
    // Each mass is off by up to half a bin, and the share that they make by this much.
    const float share = state.search.amount;
    const float error = (1 - share) * (share * octaves * float(kLn2) + 0x1p-7f) + 0x1p-18f;
    earliest = greater(1.0f, (share - error) * sums.total());
    latest = greater(1.0f, (share + error) * sums.total());
  }
  const int first = sums.crossing(earliest).bin;
  const int last = sums.crossing(latest).bin;
  const int highest = first < 0 ? kCountsPerThread * int(blockDim.x) : first;
  const Value low = last < 0 ? -kLargest<Value> : measure.top - (last + 0.51f) * width;
  const Interval<Value> bracket =
      Interval<Value>::between(low, measure.top - (highest - 0.51f) * width).within(state.kept);
  return bracket.low <= bracket.high ? bracket : state.kept;
}

} // namespace mylib::cuda
