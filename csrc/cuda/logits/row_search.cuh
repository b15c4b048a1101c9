// How the leader of a row's crew takes the row through its filters.
//
// Each search ends by selecting among a list of logits in shared memory. To fill that list:
//  1. The list of the search before may do.
//  2. The tops of disjoint groups are some of the logits, so the answer among them is at most the
//     answer in the row. If few lines reach that bound, the leader reads just those.
//  3. Otherwise a histogram of the lines' tops or samples brackets the answer. The leader again
//  reads the lines that reach the bracket if they are few, or else the crew sweeps the row for it.
//  4. If the bracket holds too much, or misses the answer, the next one is the part that has it.
// The last list has the logits next to the threshold, and completes the tiles' nodes.
#pragma once

#include "cuda/logits/listed_sums.cuh"
#include "cuda/logits/listing.cuh"
#include "cuda/logits/ties.cuh"

namespace mylib::cuda {

// Every thread of the block makes the same calls. The first alone changes what is shared.
template <class Value>
class RowSearch {
 public:
  // The first pass has written the three arrays. The SearchState has its source.
  __device__ RowSearch(
      const Value* line_tops, const Value* line_samples, Node* nodes, Sweepers<Value>& sweepers)
      : line_tops_(line_tops), line_samples_(line_samples), nodes_(nodes), sweepers_(sweepers) {}

  // Gives the source its threshold, or returns false for a row that its nodes will make fail.
  // `row_total` is read only if the filters need it.
  __device__ bool find_threshold(const Filters& filters, const double& row_total) {
    group_top_ = top_of_own_group(line_tops_, lines());
    const Value top =
        Ordered<Value>::value(block_reduce(Ordered<Value>::of(group_top_), Bits{0}, Greatest{}));
    if (!(fabs(top) < kInfinity<Value>)) {
      return false;
    }
    if (row().length() <= List::room()) {
      list_whole_row(row());
      take_list(row().length(), {0, kHighest});
    }
    by_first_thread([&] {
      chain() = FilterChain<Value>(filters, top);
      pose_next(top);
    });
    while (search().kind != Search::kNone) {
      if (search().kind == Search::kTie) {
        const int64_t index = find_last_tie();
        by_first_thread([&] {
          chain().keep_ties_through(index);
          pose_next(top);
        });
        continue;
      }
      if (search().needs_masses()) {
        take_total(row_total);
      }
      const Crossing<Value> crossing = find_crossing();
      by_first_thread([&] {
        chain().answer(crossing, measure());
        pose_next(top);
      });
    }
    return true;
  }

  // Makes the leaves' nodes the sums under the threshold.
  __device__ void complete_nodes() {
    const Bits least = Ordered<Value>::of(row().threshold.value);
    const bool is_listed = listed_.holds(least) || list_all_from(least);
    if (!is_listed || !add_listed_weights<Value>(count_, is_listed_to_top(), nodes_)) {
      sweepers_.sweep(Sweep::kSum);
    }
  }

 private:
  using Bits = typename Ordered<Value>::Bits;
  using List = Candidates<Value>;

  static constexpr Bits kHighest = ~Bits{0};
  // More than any search needs, unless the row is being written to.
  static constexpr int kMostBrackets = 16;

  static __device__ LogitRow<Value>& row() {
    return search_state<Value>().source.row;
  }

  static __device__ int64_t lines() {
    return lines_in(row().length());
  }

  static __device__ Measure<Value>& measure() {
    return search_state<Value>().measure;
  }

  static __device__ FilterChain<Value>& chain() {
    return shared_object<FilterChain<Value>>();
  }

  static __device__ Search& search() {
    return shared_object<Search>();
  }

  static __device__ Question<Value>& question() {
    return shared_object<Question<Value>>();
  }

  // By the first thread. A mass's question is complete after take_total.
  static __device__ __noinline__ void pose_next(Value top) {
    const Search next = search() = chain().next();
    if (next.kind == Search::kNone) {
      row().threshold = chain().threshold();
      return;
    }
    measure() = Measure<Value>(next, row().length(), top);
    Value least = chain().least_searched();
    if (next.needs_masses()) {
      // Logits without mass end no search, and a mask may have made most of the row such.
      const Value massless = top - rough_divide(64, next.tempering.scale);
      least = next.tempering.exponent(massless, top) <= -63 ? greater(least, massless) : least;
    }
    question() = {Interval<Value>::between(least, top), uint64_t(next.amount)};
  }

  __device__ void take_list(int count, Interval<Value> interval) {
    count_ = count;
    listed_ = count < 0 || count > List::room() ? Interval<Value>::empty() : interval;
  }

  __device__ bool is_listed_to_top() const {
    return listed_.high >= Ordered<Value>::of(measure().top);
  }

  // Returns whether the list has every logit from `least` up, without a sweep.
  __device__ bool list_all_from(Bits least) {
    if (listed_.holds(least) && is_listed_to_top()) {
      return true;
    }
    if (least <= too_low_to_list_) {
      return false;
    }
    take_list(list_from(row(), line_tops_, Ordered<Value>::value(least)), {least, kHighest});
    too_low_to_list_ = count_ < 0 ? least : too_low_to_list_;
    return count_ >= 0;
  }

  // Returns the measure above the interval.
  __device__ uint64_t sweep_for(Interval<Value> interval) {
    sweepers_.sweep(Sweep::kMeasure, interval);
    take_list(findings<Value>().listed, interval);
    return findings<Value>().above.total();
  }

  __device__ uint64_t measure_listed() const {
    const Measure<Value> measure_of = measure();
    uint64_t total = 0;
    for_each_listed(
        count_, question().kept, [&](Value logit, Bits) { total += measure_of(logit); });
    return block_reduce<uint64_t>(total, 0, Sum{});
  }

  __device__ uint64_t measure_kept() {
    const Bits least = question().kept.low;
    return list_all_from(least) ? measure_listed() : sweep_for({least, least - 1});
  }

  __device__ void take_total(const double& row_total) {
    const bool is_of_row = search().kind == Search::kMassOfRow;
    const uint64_t kept = is_of_row ? 0 : measure_kept();
    by_first_thread([&] {
      const double total =
          is_of_row ? row_total * measure().masses.unit : kept + chain().tied_measure(measure());
      question().needed = Masses::needed(search().amount, total);
      question().total = is_of_row ? uint64_t(total) : kept;
    });
  }

  __device__ Crossing<Value> select_kept() const {
    const Interval<Value> listed_kept = question().kept.within(listed_);
    const bool is_filled =
        count_ > Few<Value>::kMostRoom && listed_.low > 0 && !listed_kept.is_empty();
    return select(count_, listed_kept, question().needed, is_filled, measure());
  }

  // Step 2. Returns whether the list then has all that is still kept.
  __device__ bool list_from_bound() {
    // The bound is close if there are two groups for each logit that is kept.
    const uint64_t useful = measure().is_count ? 2 * question().needed : Few<Value>::kMostRoom;
    if (useful > kSearchThreads) {
      return false;
    }
    const bool are_few = useful <= Few<Value>::kMostRoom;
    take_list(list_group_tops(group_top_, are_few), Interval<Value>::empty());
    // Where the mass is spread over many logits, this finds out sooner.
    if (!measure().is_count && measure_listed() < question().needed) {
      return false;
    }
    const Crossing<Value> bound =
        select(count_, question().kept, question().needed, false, measure());
    if (!bound.is_found) {
      return false;
    }
    by_first_thread([&] {
      // The ties at a count's bound need no search, which matters where they are most of the row.
      if (measure().is_count) {
        chain().bound_count(bound.value);
      }
      question().kept.low =
          Ordered<Value>::of(measure().is_count ? chain().least_searched() : bound.value);
    });
    // With those ties, the list serves the later searches too.
    return list_all_from(Ordered<Value>::of(bound.value)) || list_all_from(question().kept.low);
  }

  // Step 3.
  __device__ Interval<Value> find_bracket() {
    if (measure().is_count &&
        question().needed <= lesser<uint64_t>(kMostLines<Value>, lines() / 2)) {
      // As in step 2, with each line as a group.
      return {
          bracket_from_lines(question(), line_tops_, lines(), 1).interval.low,
          question().kept.high};
    }
    const Bracket<Value> of_sample =
        bracket_from_lines(question(), line_samples_, lines(), kStrands);
    if (of_sample.members + of_sample.above > List::room()) {
      too_low_to_list_ = greater(too_low_to_list_, of_sample.interval.low);
    }
    if (of_sample.members <= List::room()) {
      return of_sample.interval;
    }
    // Counting the whole row costs less than measuring it twice.
    sweepers_.sweep(Sweep::kHistogram, question().kept);
    take_list(0, Interval<Value>::empty());
    return bracket_from_bins(question(), 1).interval;
  }

  __device__ Crossing<Value> find_crossing() {
    const uint64_t needed = question().needed;
    if ((listed_.holds(question().kept.low) && is_listed_to_top()) || list_from_bound()) {
      return select_kept();
    }
    const Interval<Value> kept = question().kept;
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
          return select(count_, interval, in_bins.needed, false, measure());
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
    const Value value = chain().threshold().value;
    const Bits bits = Ordered<Value>::of(value);
    const int64_t number = search().amount;
    const bool is_listed = listed_.holds(bits) || list_all_from(bits);
    const int64_t index = is_listed ? find_listed_tie(count_, value, number) : -1;
    return index >= 0 ? index : find_tie(row(), line_tops_, value, number);
  }

  const Value* line_tops_;
  const Value* line_samples_;
  Node* nodes_;
  Sweepers<Value>& sweepers_;
  // The list has `count_` logits, among them all of the row's that lie in `listed_`. If that stops
  // short of the top, the nodes have the sums of the logits above it.
  Interval<Value> listed_ = Interval<Value>::empty();
  int count_ = 0;
  Bits too_low_to_list_ = 0;
  Value group_top_ = 0;
};

} // namespace mylib::cuda
