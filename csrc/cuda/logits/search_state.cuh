// Where the search for a row's threshold stands.
#pragma once

#include "cuda/logits/select.cuh"

namespace mylib::cuda {

enum class Sweep : int {
  kNone,
  // Counts the logits into bins of equal width. That is cheap, and tells about where the answer is.
  kHistogram,
  // Measures what lies above `interval`, and bins and lists what lies in it. It also leaves in each
  // tile's node the sum of the weights above the interval.
  kMeasure,
  // Writes each tile's node under the final threshold.
  kSum,
};

// A row's search. The crew's leader has it in shared memory, and hands it on through a Tally.
template <class Value>
struct alignas(8) SearchState {
  // With the final temperature. It gets its threshold when the chain has ended.
  LogitSource<Value> source;
  FilterChain<Value> chain;
  double row_total;

  // The chain's current search, which ends in `kept` or else finds nothing.
  Search search;
  Measure<Value> measure;
  Interval<Value> kept;
  // From the row's top down. It is 0 until the total is known that it is a share of.
  uint64_t needed;

  Sweep sweep;
  int sweeps;
  Interval<Value> interval;
  float bins_per_logit;
};

template <class Value>
__device__ SearchState<Value>& search_state() {
  return shared_object<SearchState<Value>>();
}

} // namespace mylib::cuda
