// The race of rows in lanes. See Note [Race].
//
// Each lane keeps its row's first arrivals in order of their earliest times. That is their true
// order if each winner's latest time comes before the next one's earliest.
#pragma once

#include "cpu/multinomial/rough_times.h"
#include "cpu/multinomial/row_lanes.h"
#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {

class LaneRace {
 public:
  static bool suits(const MultinomialJob& job, int64_t length) {
    // With few rows the other lanes idle. With many pairs, most rows have two times that overlap.
    constexpr int64_t kLongestOfFewRows = 24, kMostPairs = 1 << 14;
    return length <= (job.rows.count < kLanes<double> ? kLongestOfFewRows : kLongestInLanes) &&
        length * std::min(length, job.draws.count) <= kMostPairs;
  }

  static double work_for(int64_t length, int64_t draws) {
    return length * (8 + std::min(length, draws) / 4);
  }

  explicit LaneRace(const MultinomialJob& job) : job_(job) {}

  // Returns a bit for each row that is left to its own worker, as invalid ones are.
  template <class Lanes>
  uint64_t serve(const Lanes& rows) {
    lanes_.open(job_, rows);
    const int length = rows.length;
    const int ranked = std::min<int64_t>(job_.draws.count, length);
    index_mask_ = width_of_tile(length) - 1;
    draw_coarse_bits();
    uint64_t unsure = 0;
    for (int lane = 0; lane < lanes_.lanes(); lane += kLanes<float>) {
      unsure |= bound_times(lane) << lane;
      sort_first(ranked + 1, lane);
    }
    for (int lane = 0; lane < rows.count; ++lane) {
      const int64_t row = rows.row(lane);
      const bool is_sure = write(lane, ranked, rows.start(lane), job_.draws.of_row(row));
      unsure |= uint64_t{!is_sure} << lane;
      if (positives_[lane] < job_.draws.count) {
        unsure |= uint64_t{!job_.accepts(positives_[lane])} << lane;
        if (job_.on_shortfall == OnShortfall::kPad) {
          mask_columns(job_, row, positives_[lane], 1);
        }
      }
    }
    return unsure & low_bits(rows.count);
  }

 private:
  // Puts each category's coarse bits where its latest time will be.
  void draw_coarse_bits() {
    for (int first = 0; first < lanes_.length(); first += kCoarsePerBlock) {
      const auto use = [&](int lane, const BlockWords& words) {
        for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
          store(&latest_[first + slot][lane], Ints(words[slot / 2] >> slot % 2 * 16 & 0xffff));
        }
      };
      lanes_.streams.with_blocks(Purpose::kRaceCoarse, first / kCoarsePerBlock, use);
    }
  }

  // Replaces each weight by its earliest time, whose last bits make way for its index. Zero weights
  // come last, in the order that "fill" wants. Returns a bit for each lane with an invalid weight.
  MYLIB_INLINE uint64_t bound_times(int lane) {
    constexpr float kLightest = Bounding<float>::kLeastOrdinary;
    const int length = lanes_.length();
    const int32_t index_mask = index_mask_;
    const Floats scales = scales_of(lanes_.weights, length, lane);
    Ints positives = {};
    Ints valid = ~Ints{};
    for (int index = 0; index < length; ++index) {
      const Floats weights = load(&lanes_.weights[index][lane]);
      const Floats scaled = weights * scales;
      const auto [earliest, latest] =
          RoughTimes::of(load(&latest_[index][lane]), at_least(scaled, kLightest));
      const Ints entries = (weights > 0 ? earliest & ~index_mask : broadcast(RoughTimes::kNever));
      store(&lanes_.weights[index][lane], Floats(entries | index));
      // A weight that had to be raised may come at any later time.
      const Ints bounded = scaled < kLightest ? broadcast(RoughTimes::kNever) : latest;
      store(&latest_[index][lane], weights > 0 ? bounded : Ints{});
      positives -= weights > 0;
      valid &= (weights >= 0) & (weights < kInfinity<float>);
    }
    store(positives_ + lane, positives);
    return lane_bits(~valid);
  }

  // An insertion sort, of four entries at a time, that keeps the first `places`.
  MYLIB_INLINE void sort_first(int places, int lane) {
    constexpr int kAtOnce = 4;
    const Ints last = broadcast(std::numeric_limits<int32_t>::max());
    const int length = lanes_.length();
    for (int place = 0; place < places; ++place) {
      store(&sorted_[place][lane], last);
    }
    for (int first = 0; first < length; first += kAtOnce) {
      Ints moving[kAtOnce];
      for (int next = 0; next < kAtOnce; ++next) {
        moving[next] =
            first + next < length ? Ints(load(&lanes_.weights[first + next][lane])) : last;
      }
      for (int place = 0, end = std::min(places, first + kAtOnce); place < end; ++place) {
        Ints staying = load(&sorted_[place][lane]);
        MYLIB_UNROLL
        for (Ints& own : moving) {
          own = greater(own, std::exchange(staying, lesser(own, staying)));
        }
        store(&sorted_[place][lane], staying);
      }
    }
  }

  // Returns whether the order is sure.
  MYLIB_INLINE bool write(int lane, int ranked, int64_t start, int64_t* indices) const {
    const int32_t index_mask = index_mask_;
    int64_t gaps = 0;
    for (int place = 0; place < ranked; ++place) {
      const int index = sorted_[place][lane] & index_mask;
      indices[place] = start + index;
      gaps |= int64_t{sorted_[place + 1][lane]} - index_mask - 1 - latest_[index][lane];
    }
    return gaps >= 0;
  }

  const MultinomialJob& job_;
  RowLanes lanes_;
  int32_t index_mask_;
  alignas(64) Transposed<int32_t> latest_;
  alignas(64) int32_t sorted_[kLongestInLanes + 1][kRowsAtOnce];
  alignas(64) int32_t positives_[kRowsAtOnce];
};

} // namespace mylib::cpu::MYLIB_ISA
