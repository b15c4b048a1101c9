// What a crew's blocks know of the search for their row's threshold.
#pragma once

#include "cuda/logits/select.cuh"

namespace mylib::cuda {

// A pass over the whole row.
enum class Sweep : int {
  // Counts the logits of `interval` into a Histogram.
  kHistogram,
  // Measures what lies above `interval`, and bins and lists what lies in it. It also leaves in each
  // tile's node the sum of the weights above the interval.
  kMeasure,
  // Writes each tile's node under the final threshold.
  kSum,
};

// Each block has it in shared memory. The leader hands it to the others through a Tally.
template <class Value>
struct alignas(8) SearchState {
  // With the final temperature. It gets its threshold when the last search has ended.
  LogitSource<Value> source;
  // The current search's.
  Measure<Value> measure;
  Sweep sweep;
  Interval<Value> interval;
};

template <class Value>
__device__ SearchState<Value>& search_state() {
  return shared_object<SearchState<Value>>();
}

// What a search asks: the largest logit of `kept` with the measure `needed` at or above it.
template <class Value>
struct Question {
  Interval<Value> kept;
  uint64_t needed;
  // Of all the kept logits. Only for masses.
  uint64_t total;
};

// The leader's way through a row's filters, in shared memory. Its first thread changes it.
template <class Value>
struct Searches {
  FilterChain<Value> chain;
  // The sum of all the weights, if the filters need it.
  double row_total;
  Search current;
  // A mass's question has yet to get its `needed` and `total`.
  Question<Value> question;

  // After the last, it gives the source its threshold.
  __device__ __noinline__ void pose_next(Value top) {
    SearchState<Value>& state = search_state<Value>();
    const Search next = current = chain.next();
    state.measure = Measure<Value>(next, state.source.row.length(), top);
    if (next.kind == Search::kNone) {
      state.source.row.threshold = chain.threshold();
      return;
    }
    Value least = chain.least_searched();
    if (next.needs_masses()) {
      // Logits without mass end no search, and a mask may have made most of the row such.
      const Value massless = top - rough_divide(64, next.tempering.scale);
      least = next.tempering.exponent(massless, top) <= -63 ? greater(least, massless) : least;
    }
    question = {Interval<Value>::between(least, top), uint64_t(next.amount)};
  }
};

} // namespace mylib::cuda
