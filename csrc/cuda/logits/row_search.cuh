// How the leader of a row's crew takes the row through its filters.
//
// Each search ends by selecting among a list of logits in shared memory. To fill that list:
//  1. The list of the search before may do.
//  2. The tops of disjoint groups are some of the logits, so the answer among them is at most the
//     answer in the row. If few lines reach that bound, the leader reads just those.
//  3. Otherwise a histogram brackets the answer. The leader again reads the lines that reach the
//     bracket if they are few, or else the crew sweeps the row for it.
//  4. If the bracket holds too much, or misses the answer, the next one is the part that has it.
// The last list has the logits next to the threshold, and completes the tiles' nodes.
#pragma once

#include "cuda/logits/listed_sums.cuh"
#include "cuda/logits/ties.cuh"

namespace mylib::cuda {

// Every thread of the block makes the same calls.
template <class Value>
class RowSearch {
 public:
  // The first pass has written the two arrays. The SearchState has its source.
  __device__ RowSearch(const Value* line_tops, const Value* samples, Sweepers<Value>& sweepers)
      : line_tops_(line_tops), samples_(samples), sweepers_(sweepers) {}

  // Gives the source its threshold, or returns false for a row that its nodes will make fail.
  __device__ bool find_threshold(const Filters& filters) {
    group_top_ = top_of_own_group(line_tops_, lines_in(row_.length()));
    const Value top =
        Ordered<Value>::value(block_reduce(Ordered<Value>::of(group_top_), Bits{0}, Greatest{}));
    if (!(fabs(top) < kInfinity<Value>)) {
      return false;
    }
    if (row_.length() <= List::room()) {
      list_whole_row(row_);
      take_list(row_.length(), {0, ~Bits{0}});
    }
    const auto go_on_after = [&](auto change) {
      by_first_thread([&] {
        change(searches_.chain);
        searches_.pose_next(top);
      });
    };
    go_on_after([&](auto& chain) { chain = FilterChain<Value>(filters, top); });
    while (true) {
      switch (searches_.current.kind) {
        case Search::kNone:
          return true;
        case Search::kTie:
          go_on_after([index = find_last_tie()](auto& chain) { chain.keep_ties_through(index); });
          continue;
        case Search::kMassOfRow:
          take_total(searches_.row_total * measure_.masses.unit);
          break;
        case Search::kMass:
          take_total(measure_kept() + searches_.chain.tied_measure(measure_));
          break;
        case Search::kCount:
          break;
      }
      go_on_after(
          [&, crossing = find_crossing()](auto& chain) { chain.answer(crossing, measure_); });
    }
  }

  // The list has `count` logits, among them all of the row's that lie in the interval.
  __device__ void take_list(int count, Interval<Value> interval = Interval<Value>::empty()) {
    count_ = count;
    listed_ = count < 0 || count > List::room() ? Interval<Value>::empty() : interval;
  }

  // Makes the leaves' nodes the sums under the threshold.
  __device__ void complete_nodes(Node* nodes) {
    const Bits least = Ordered<Value>::of(row_.threshold.value);
    const bool is_listed = listed_.holds(least) || list_all_from(least);
    if (!is_listed || !add_listed_weights<Value>(count_, has_all_from(least), nodes)) {
      sweepers_.sweep(Sweep::kSum);
    }
  }

 private:
  using Bits = typename Ordered<Value>::Bits;
  using List = Candidates<Value>;

  // More than any search needs, unless the row is being written to.
  static constexpr int kMostBrackets = 16;

  __device__ bool has_all_from(Bits least) const {
    return listed_.holds(least) && listed_.high >= Ordered<Value>::of(measure_.top);
  }

  // With more, a sweep is quicker, or the logits in them would not fit the list.
  __device__ int most_lines() const {
    return lesser(sweepers_.blocks() > 4 ? 1280 : kMostLines, List::kMostRoom / 2);
  }

  // Returns whether the list has every logit from `least` up, without a sweep.
  __device__ bool list_all_from(Bits least) {
    if (!has_all_from(least) && least > too_low_to_list_) {
      const int count =
          list_many_from(row_, line_tops_, Ordered<Value>::value(least), most_lines());
      take_list(count, {least, ~Bits{0}});
      too_low_to_list_ = count < 0 ? least : too_low_to_list_;
    }
    return has_all_from(least);
  }

  // Returns the measure above the interval.
  __device__ uint64_t sweep_for(Interval<Value> interval) {
    sweepers_.sweep(Sweep::kMeasure, interval);
    take_list(findings<Value>().listed, interval);
    return findings<Value>().above.total();
  }

  __device__ uint64_t measure_listed() const {
    const Measure<Value> measure = measure_;
    uint64_t total = 0;
    for_each_listed(count_, question_.kept, measure, [&](uint64_t own) { total += own; });
    return block_reduce<uint64_t>(total, 0, Sum{});
  }

  __device__ uint64_t measure_kept() {
    const Bits least = question_.kept.low;
    return list_all_from(least) ? measure_listed() : sweep_for({least, least - 1});
  }

  __device__ void take_total(double total) {
    by_first_thread([&] {
      question_.needed = Masses::needed(searches_.current.amount, total);
      question_.total = total;
    });
  }

  __device__ Crossing<Value> select_kept() const {
    const Interval<Value> kept = question_.kept.within(listed_);
    const bool is_filled = !kept.is_empty() && kept.low > Ordered<Value>::of(-kLargest<Value>);
    return select(count_, kept, question_.needed, is_filled, measure_);
  }

  // Step 2. Returns whether the list then has all that is still kept.
  __device__ bool list_from_bound() {
    // The bound is close if there are two groups for each logit that is kept.
    const uint64_t useful = measure_.is_count ? 2 * question_.needed : Few<Value>::kMostRoom;
    if (useful > kSearchThreads) {
      return false;
    }
    take_list(list_group_tops(group_top_, useful <= Few<Value>::kMostRoom));
    // Where the mass is spread over many logits, this finds out sooner.
    if (!measure_.is_count && measure_listed() < question_.needed) {
      return false;
    }
    const Crossing<Value> bound = select(count_, question_.kept, question_.needed, false, measure_);
    if (!bound.is_found) {
      return false;
    }
    by_first_thread([&] {
      // The ties at a count's bound need no search, which matters where they are most of the row.
      if (measure_.is_count) {
        searches_.chain.bound_count(bound.value);
      }
      question_.kept.low =
          Ordered<Value>::of(measure_.is_count ? searches_.chain.least_searched() : bound.value);
    });
    // With those ties, the list serves the later searches too.
    return list_all_from(Ordered<Value>::of(bound.value)) || list_all_from(question_.kept.low);
  }

  // Step 3, from the least that will do: the lines' tops, the samples, or the whole row.
  __device__ Interval<Value> find_bracket() {
    const int64_t lines = lines_in(row_.length());
    if (measure_.is_count &&
        question_.needed <= lesser<uint64_t>(most_lines() * 7 / 8, lines / 2)) {
      return {
          bracket_from_lines(question_, line_tops_, lines, 1).interval.low, question_.kept.high};
    }
    // A longer row's samples mostly leave more in doubt than a list holds.
    if (lines <= 2 * kLinesAtOnce) {
      const Bracket<Value> bracket = bracket_from_lines(question_, samples_, lines, kStrands);
      if (bracket.members + bracket.above > List::room()) {
        too_low_to_list_ = greater(too_low_to_list_, bracket.interval.low);
      }
      if (bracket.members <= List::room()) {
        return bracket.interval;
      }
    }
    sweepers_.sweep(Sweep::kHistogram, question_.kept);
    take_list(0);
    return bracket_from_bins(question_, 1).interval;
  }

  __device__ Crossing<Value> find_crossing() {
    if (has_all_from(question_.kept.low) || list_from_bound()) {
      return select_kept();
    }
    const auto [kept, needed, total] = question_;
    Interval<Value> interval = find_bracket();
    for (int bracket = 0; bracket < kMostBrackets; ++bracket) {
      Crossing<Value> crossing;
      if (list_all_from(interval.low)) {
        crossing = select_kept();
      } else if (const uint64_t above = sweep_for(interval); above >= needed) {
        interval = {interval.high + 1, kept.high};
        continue;
      } else if (const auto in_bins = crossing_in_bins<Value>(needed - above); in_bins.bin < 0) {
        crossing = Crossing<Value>::nowhere(in_bins.needed);
      } else {
        interval = Binning<Value>(interval).interval(in_bins.bin).within(findings<Value>().members);
        if (!listed_.is_empty()) {
          return select(count_, interval, in_bins.needed, false, measure_);
        }
        if (interval.low < interval.high) {
          continue;
        }
        return Crossing<Value>::at(Ordered<Value>::value(interval.low), in_bins.needed);
      }
      if (crossing.is_found || interval.low <= kept.low) {
        return crossing;
      }
      interval = {kept.low, interval.low - 1};
    }
    return Crossing<Value>::nowhere(1);
  }

  __device__ int64_t find_last_tie() {
    const Value value = searches_.chain.threshold().value;
    const Bits bits = Ordered<Value>::of(value);
    const int64_t number = searches_.current.amount;
    const bool is_listed = listed_.holds(bits) || list_all_from(bits);
    const int64_t index = is_listed ? find_listed_tie(count_, value, number) : -1;
    return index >= 0 ? index : find_tie(row_, line_tops_, value, number);
  }

  const LogitRow<Value>& row_ = search_state<Value>().source.row;
  const Measure<Value>& measure_ = search_state<Value>().measure;
  Searches<Value>& searches_ = shared_object<Searches<Value>>();
  Question<Value>& question_ = searches_.question;
  const Value* line_tops_;
  const Value* samples_;
  Sweepers<Value>& sweepers_;
  // The list has `count_` logits, among them all of the row's that lie in `listed_`. If that stops
  // short of the top, the nodes have the sums of the logits above it.
  Interval<Value> listed_ = Interval<Value>::empty();
  int count_ = 0;
  Bits too_low_to_list_ = 0;
  Value group_top_ = 0;
};

} // namespace mylib::cuda
