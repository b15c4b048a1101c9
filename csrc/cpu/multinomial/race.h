// multinomial without replacement, by the method of Efraimidis and Spirakis. See Note [Race].
//
// An exact arrival time is costly, so a row goes through stages that work out few of them.
//  1. Mark. One pass checks the weights, and bounds each category's arrival from below.
//  2. Guess. A bound is chosen that at least k of those marks meet. It may be too early.
//  3. Sort. The categories that meet it get their exact times, and are sorted.
//  4. Confirm. Whatever arrives before the k-th of them has a mark before that time. If some such
//     marks missed the guess, stage 3 is done once more with that time as its bound. The first k
//     are then the row's first k.
#pragma once

#include "core/jobs/multinomial.h"
#include "cpu/multinomial/arrivals.h"
#include "cpu/multinomial/lane_race.h"
#include "cpu/multinomial/rough_race.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class RaceWorker {
 public:
  // For short rows, which have too little work for a vector each.
  using InLanes = LaneRace;

  static double work_for(int64_t length, int64_t draws) {
    return length * kWorkPerMark + draws * 2 * kWorkPerKey;
  }

  explicit RaceWorker(const MultinomialJob& job) : job_(job), arrivals_(marks_, job.draws.count) {}

  bool serve(int64_t row, const Row& values) {
    if constexpr (std::is_same_v<Value, float>) {
      if (RoughRace::suits(values.length, job_.draws.count)) {
        alignas(64) float buffer[RoughRace::kLongest];
        if (const float* weights = read(values, 0, values.length, buffer);
            are_ordinary(weights, values.length)) {
          return race_roughly(row, values, weights);
        }
      }
    }
    // Few draws look again at few tiles, and marking those anew costs less than keeping all marks.
    return race(row, values, 32 * job_.draws.count > divide_up(values.length, kTile));
  }

 private:
  // These two return whether the row is valid.
  bool race_roughly(int64_t row, const Row& values, const float* weights) {
    const int positives = rough_.sort(weights, values.length, job_.locate(row).stream);
    if (!job_.accepts(positives)) {
      return false;
    }
    const int winners = std::min<int64_t>(positives, job_.draws.count);
    rough_.write(winners, job_.draws.of_row(row));
    write_shortfall(values, winners, job_.draws.of_row(row));
    return true;
  }

  bool race(int64_t row, const Row& values, bool keeps_marks) {
    const std::optional<int64_t> positives =
        marks_.read_row(values, job_.locate(row).stream, keeps_marks);
    if (!positives || !job_.accepts(*positives)) {
      return false;
    }
    int64_t* indices = job_.draws.of_row(row);
    const int64_t winners = std::min(*positives, job_.draws.count);
    if (winners > 0) {
      // A blank mark meets any bound, so it does not count as a winner.
      const int64_t wanted = winners + marks_.blank_count();
      const Mark guess = 2 * wanted < *positives ? marks_.guess_bound(wanted) : kAnyArrival;
      if (!sort_and_confirm(winners, guess)) {
        // Marks that are kept cannot change. See Note [Other writers].
        return race(row, values, true);
      }
      arrivals_.write(winners, indices);
    }
    write_shortfall(values, winners, indices);
    return true;
  }

  // Stages 3 and 4. Returns false if marks that were made anew differed.
  bool sort_and_confirm(int64_t winners, Mark guess) {
    arrivals_.collect(guess);
    if (arrivals_.count() < winners) {
      return false;
    }
    const Mark sure = arrivals_.bound_through(winners - 1);
    if (sure > guess && marks_.count_within(sure) > arrivals_.count()) {
      arrivals_.collect(sure);
    }
    return arrivals_.count() >= winners;
  }

  // Ends a row that has too few positive weights, with indices of zero weight or with -1.
  void write_shortfall(const Row& values, int64_t winners, int64_t* indices) const {
    int64_t index = 0;
    for (int64_t column = winners; column < job_.draws.count; ++column) {
      while (index + 1 < values.length && values.at<Value>(index) > 0) {
        ++index;
      }
      indices[column] =
          job_.on_shortfall == OnShortfall::kFill ? std::min(index++, values.length - 1) : -1;
    }
  }

  const MultinomialJob& job_;
  RoughRace rough_;
  RowMarks<Value> marks_;
  SortedArrivals<Value> arrivals_;
};

} // namespace mylib::cpu::MYLIB_ISA
