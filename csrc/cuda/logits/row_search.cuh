// How the leader of a row's crew takes the row through its filters.
//
// Each search of the FilterChain goes through these stages, and ends at the first that can answer.
//  1. Bound. The tops of disjoint groups are some of the logits, so the search's answer among them
//     is at most its answer in the row.
//  2. List. If few strands reach the bound, the leader lists their logits and selects among them.
//  3. Histogram. Without a bound, a sweep of the crew gives a narrow interval around the answer.
//  4. Measure. A sweep lists that interval. If it holds too much, or misses the answer, the next
//     sweep takes the part that has it.
// The final list then has the logits next to the threshold, and completes the tiles' nodes.
#pragma once

#include "cuda/logits/listed_sums.cuh"

namespace mylib::cuda {

// Every thread of the block makes the same calls. The first alone changes the SearchState. When a
// public function returns, the state names the next sweep, or else the row is done.
template <class Value>
class RowSearch {
 public:
  // `nodes` has the first pass's tops. With `needs_nodes` it gets the sums under the threshold.
  __device__ RowSearch(const Value* strand_tops, Node* nodes, bool needs_nodes, bool is_alone)
      : state_(search_state<Value>()),
        strand_tops_(strand_tops),
        nodes_(nodes),
        needs_nodes_(needs_nodes),
        // A crew sweeps the row faster than one block reads many strands.
        most_strands_(blockDim.x * (is_alone ? 12 : 5) / 16) {}

  // For a state with its source and its row's total, if the filters need that.
  __device__ void begin(const Filters& filters) {
    const Value top =
        Ordered<Value>::value(block_reduce(Ordered<Value>::of(group_top()), Bits{0}, Greatest{}));
    if (!(fabs(top) < kInfinity<Value>)) {
      // The first pass's nodes make the row fail.
      return;
    }
    if (length() <= List::room()) {
      list_whole_row(state_.source.row);
      listed_ = {0, ~Bits{0}};
      count_ = length();
    }
    by_first_thread([&] {
      state_.measure.top = top;
      state_.chain = FilterChain<Value>(filters, top);
      start_next_search();
    });
    is_advancing_ = true;
  }

  // For the block that has a sweep's findings.
  __device__ void conclude_sweep() {
    listed_ = Interval<Value>::empty();
    if (state_.sweep == Sweep::kHistogram) {
      ask_to_measure(bracket_from_histogram<Value>());
    } else if (state_.sweep == Sweep::kMeasure) {
      conclude_measure();
    } else {
      ask_for(Sweep::kNone);
    }
  }

  // Goes on after either of those, as far as it can without a sweep.
  __device__ void advance() {
    while (is_advancing_ && state_.search.kind != Search::kNone) {
      state_.search.kind == Search::kTie ? search_tie() : search_by_list();
    }
    if (std::exchange(is_advancing_, false) && needs_nodes_ && length() > kTile) {
      complete_nodes();
    }
  }

 private:
  using Bits = typename Ordered<Value>::Bits;
  using List = Candidates<Value>;

  // More than any search needs, unless the row is being written to.
  static constexpr int kMostSweeps = 16;

  __device__ int64_t length() const {
    return state_.source.row.length();
  }

  __device__ Value top() const {
    return state_.measure.top;
  }

  // The first thread calls these three.
  __device__ void start_next_search() {
    const Search search = state_.search = state_.chain.next();
    state_.sweep = Sweep::kNone;
    state_.sweeps = 0;
    state_.measure = Measure<Value>(search, length(), top());
    switch (search.kind) {
      case Search::kNone:
        state_.source.row.threshold = state_.chain.threshold();
        return;
      case Search::kCount:
        state_.needed = search.amount;
        break;
      case Search::kMassOfRow:
        state_.needed =
            Masses::needed(search.amount, state_.row_total * state_.measure.masses.unit);
        break;
      case Search::kMass:
      case Search::kTie:
        state_.needed = 0;
    }
    Value least = state_.chain.least_searched();
    if (search.needs_masses()) {
      // Logits without mass end no search, and a mask may have made most of the row such.
      const Value massless = top() - rough_divide(64, search.tempering.scale);
      least = search.tempering.exponent(massless, top()) <= -63 ? greater(least, massless) : least;
    }
    state_.kept = Interval<Value>::between(least, top());
  }

  __device__ void take_total(uint64_t total) {
    state_.needed =
        Masses::needed(state_.search.amount, total + state_.chain.tied_measure(state_.measure));
  }

  // The ties at a count's bound need no search, which matters where they are most of the row.
  __device__ void take_bound(Value bound) {
    if (state_.measure.is_count) {
      state_.chain.bound_count(bound);
      bound = state_.chain.least_searched();
    }
    state_.kept.low = Ordered<Value>::of(bound);
  }

  __device__ void answer(Crossing<Value> crossing) {
    by_first_thread([&] {
      state_.chain.answer(crossing, state_.measure);
      start_next_search();
    });
    is_advancing_ = true;
  }

  __device__ void ask_for(Sweep sweep, Interval<Value> interval = {}, float bins_per_logit = 0) {
    by_first_thread([&] {
      state_.sweep = sweep;
      state_.interval = interval;
      state_.bins_per_logit = bins_per_logit;
      ++state_.sweeps;
    });
    is_advancing_ = false;
  }

  __device__ void ask_to_measure(Interval<Value> interval) {
    if (state_.sweeps < kMostSweeps) {
      ask_for(Sweep::kMeasure, interval);
    } else {
      answer(Crossing<Value>::nowhere(1));
    }
  }

  // The largest logit of this thread's group, which is every blockDim-th strand.
  __device__ Value group_top() {
    if (!has_group_top_) {
      const int64_t strands = divide_up(length(), kTile) * kStrands;
      for (int64_t first = threadIdx.x; first < strands; first += 8 * blockDim.x) {
#pragma unroll
        for (int turn = 0; turn < 8; ++turn) {
          const int64_t strand = first + turn * blockDim.x;
          group_top_ = greater(group_top_, strand < strands ? strand_tops_[strand] : group_top_);
        }
      }
      has_group_top_ = true;
    }
    return group_top_;
  }

  // Afterwards, if it returns true, the list has every logit from `least` up.
  __device__ bool list_all_from(Bits least) {
    if (!listed_.holds(least) || listed_.high < Ordered<Value>::of(top())) {
      count_ = list_from(
          state_.source.row, strand_tops_, group_top(), Ordered<Value>::value(least),
          most_strands_);
      listed_ = count_ < 0 ? Interval<Value>::empty() : Interval<Value>{least, ~Bits{0}};
    }
    return count_ >= 0;
  }

  // Stage 1. If it finds a value, the search's answer is at least that. It overwrites the list.
  __device__ Crossing<Value> bound_from_groups() {
    // For a small count, larger groups bound it about as well, and are quicker to select from.
    const bool is_small = state_.measure.is_count && 2 * state_.needed <= Few<Value>::kRoom;
    const int merged = is_small ? greater<int>(1, blockDim.x / Few<Value>::kRoom) : 1;
    Value own = group_top();
    if (!state_.measure.is_count) {
      // Where the mass is spread over many logits, this finds out sooner.
      const uint64_t mass = state_.kept.holds(Ordered<Value>::of(own)) ? state_.measure(own) : 0;
      if (block_reduce<uint64_t>(mass, 0, Sum{}) < state_.needed) {
        return Crossing<Value>::nowhere(state_.needed);
      }
    }
    for (int distance = kWarp / 2; distance >= kWarp / merged; distance /= 2) {
      own = greater(own, from_lane(own, lane() ^ distance));
    }
    __syncthreads();
    if (lane() < kWarp / merged) {
      List::logits()[warp_in_block() * (kWarp / merged) + lane()] = own;
    }
    listed_ = Interval<Value>::empty();
    return select(blockDim.x / merged, state_.kept, state_.needed, state_.measure);
  }

  // Stages 1 and 2. Afterwards the search is answered, or else the state asks for a sweep.
  __device__ void search_by_list() {
    Bits least = state_.kept.low;
    const bool is_listed = listed_.holds(least) && listed_.high >= state_.kept.high;
    bool is_bounded = false;
    if (!is_listed && state_.needed > 0) {
      const Crossing<Value> bound = bound_from_groups();
      if ((is_bounded = bound.is_found)) {
        least = Ordered<Value>::of(bound.value);
        by_first_thread([&] { take_bound(bound.value); });
      }
    }
    // With the ties at a count's bound, the list serves the later steps too.
    const bool has_list =
        list_all_from(least) || (least < state_.kept.low && list_all_from(state_.kept.low));
    if (!has_list) {
      return is_bounded ? ask_to_measure(state_.kept) : ask_for_histogram();
    }
    if (state_.needed == 0) {
      uint64_t total = 0;
      for_each_listed(
          count_, state_.kept, [&](Value logit, Bits) { total += state_.measure(logit); });
      total = block_reduce<uint64_t>(total, 0, Sum{});
      by_first_thread([&] { take_total(total); });
    }
    answer(select(count_, state_.kept, state_.needed, state_.measure));
  }

  __device__ void search_tie() {
    const Value value = state_.chain.threshold().value;
    const int64_t number = state_.search.amount;
    const Bits bits = Ordered<Value>::of(value);
    const int64_t index = listed_.holds(bits) || list_all_from(bits)
        ? find_listed_tie(count_, value, number)
        : find_tie(state_.source.row, strand_tops_, value, number);
    by_first_thread([&] {
      state_.chain.keep_ties_through(index);
      start_next_search();
    });
  }

  // Stage 3. Afterwards the state asks for a sweep.
  __device__ void ask_for_histogram() {
    const float bins_per_logit = choose_bins_per_logit(group_top());
    if (bins_per_logit > 0 && bins_per_logit < kInfinity<float>) {
      ask_for(Sweep::kHistogram, {}, bins_per_logit);
    } else {
      ask_to_measure(state_.kept);
    }
  }

  // Stage 4. Afterwards the search is answered, or else the state asks to measure an interval that
  // is known to hold the answer, if there is one.
  __device__ void conclude_measure() {
    const Findings<Value>& found = findings<Value>();
    if (state_.needed == 0) {
      by_first_thread([&] { take_total(found.total.total()); });
    }
    const Interval<Value> interval = state_.interval;
    if (state_.needed <= found.above.total()) {
      return ask_to_measure({interval.high + 1, state_.kept.high});
    }
    const uint64_t needed = state_.needed - found.above.total();
    Crossing<Value> crossing;
    if (found.listed <= List::room()) {
      listed_ = interval;
      count_ = found.listed;
      crossing = select(count_, interval, needed, state_.measure);
    } else {
      const BinCrossing in_bins = crossing_in_bins<Value>(needed);
      crossing = Crossing<Value>::nowhere(in_bins.needed);
      if (in_bins.bin >= 0) {
        const Interval<Value> bin =
            Binning<Value>(interval).interval(in_bins.bin).within(found.members);
        if (bin.low < bin.high) {
          return ask_to_measure(bin);
        }
        crossing = Crossing<Value>::at(Ordered<Value>::value(bin.low), in_bins.needed);
      }
    }
    if (!crossing.is_found && interval.low > state_.kept.low) {
      return ask_to_measure({state_.kept.low, interval.low - 1});
    }
    answer(crossing);
  }

  // For a final threshold. Afterwards the nodes are its sums, or else the state asks for them.
  __device__ void complete_nodes() {
    const Bits least = Ordered<Value>::of(state_.source.row.threshold.value);
    const bool is_listed = listed_.holds(least) || list_all_from(least);
    const bool is_whole = listed_.high >= Ordered<Value>::of(top());
    if (!is_listed || !add_listed_weights<Value>(count_, is_whole, nodes_, most_strands_ / 4)) {
      ask_for(Sweep::kSum);
    }
  }

  SearchState<Value>& state_;
  const Value* strand_tops_;
  Node* nodes_;
  bool needs_nodes_;
  int most_strands_;
  // Whether the state has a search, or a final threshold, that the leader has yet to act on.
  bool is_advancing_ = false;
  bool has_group_top_ = false;
  Value group_top_ = -kInfinity<Value>;
  // The list has `count_` logits, among them all of the row's that lie in `listed_`.
  Interval<Value> listed_ = Interval<Value>::empty();
  int count_ = 0;
};

} // namespace mylib::cuda
