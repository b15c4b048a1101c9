// The race of a short row of float weights. See Note [Race].
//
// The row is sorted by its earliest times, and only the few neighbours whose RoughTimes overlap get
// their exact ones.
#pragma once

#include "cpu/multinomial/marks.h"
#include "cpu/multinomial/rough_times.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughRace {
 public:
  static constexpr int kLongest = 512;

  // Sorting compares all pairs, while a longer row's marks leave out most who cannot win.
  static bool suits(int64_t length, int64_t draws) {
    constexpr int64_t kLongestForFewDraws = 2 * kVectorBytes;
    return length <= kLongest && length <= kLongestForFewDraws + draws * kVectorBytes / 40;
  }

  // For weights that `are_ordinary`. Returns how many are positive.
  int sort(const float* weights, int length, Stream stream) {
    weights_ = weights;
    stream_ = stream;
    index_mask_ = width_of_tile(round_up(length, kLanes<float>)) - 1;
    fill_blocks(stream, Purpose::kRaceCoarse, 0, 1, 0, divide_up(length, kCoarsePerBlock), coarse_);
    positives_ = 0;
    for (int first = 0; first < length; first += kLanes<float>) {
      const Floats own = load_first(weights + first, length - first, 0.0f);
      bound_times(first, own);
      positives_ += __builtin_popcountll(lane_bits(own > 0));
    }
    // Several vectors at a time, which share each load.
    for (int first = 0; first < length; first += 4 * kLanes<float>) {
      const int vectors = divide_up(length - first, kLanes<float>);
      vectors >= 4       ? place_by_rank<4>(first, length)
          : vectors == 3 ? place_by_rank<3>(first, length)
          : vectors == 2 ? place_by_rank<2>(first, length)
                         : place_by_rank<1>(first, length);
    }
    return positives_;
  }

  // For no more winners than that.
  void write(int winners, int64_t* indices) const {
    for (int place = 0, next; place < winners; place = next) {
      indices[place] = sorted_[place] & index_mask_;
      int32_t reach = latest_[sorted_[place] & index_mask_];
      for (next = place + 1; (sorted_[next] & ~index_mask_) <= reach && next < positives_; ++next) {
        reach = greater(reach, latest_[sorted_[next] & index_mask_]);
      }
      if (next > place + 1) [[unlikely]] {
        write_exactly(place, next, winners, indices);
      }
    }
  }

 private:
  using Coarse = uint16_t __attribute__((may_alias));

  // An earliest time's last bits make way for its index.
  MYLIB_INLINE void bound_times(int first, Floats weights) {
    Ints coarse;
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      coarse[lane] = reinterpret_cast<const Coarse*>(coarse_)[first + lane];
    }
    const auto [earliest, latest] = RoughTimes::of(coarse, weights);
    const Ints entries = weights > 0 ? earliest & ~index_mask_ : broadcast(RoughTimes::kNever);
    store(entries_ + first, entries | (lane_numbers<int32_t>() + first));
    store(latest_ + first, latest);
  }

  template <int kVectors>
  MYLIB_INLINE void place_by_rank(int first, int length) {
    Ints own[kVectors], ranks[kVectors];
    MYLIB_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      own[vector] = load(entries_ + first + vector * kLanes<float>);
      ranks[vector] = Ints{};
    }
#pragma GCC unroll 2
    for (int other = 0; other < length; ++other) {
      MYLIB_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        ranks[vector] = count_where_above(ranks[vector], own[vector], broadcast(entries_[other]));
      }
    }
    alignas(64) int32_t places[kVectors * kLanes<float>];
    MYLIB_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      store(places + vector * kLanes<float>, ranks[vector]);
    }
    // The lanes past the row's end all go to the place after it.
#pragma GCC unroll 16
    for (int lane = 0; lane < kVectors * kLanes<float>; ++lane) {
      sorted_[places[lane]] = entries_[first + lane];
    }
  }

  __attribute__((noinline)) void write_exactly(
      int begin, int end, int winners, int64_t* indices) const {
    struct Keyed {
      uint64_t key;
      int index;

      auto operator<=>(const Keyed&) const = default;
    } keyed[kLongest];
    for (int place = begin; place < end; ++place) {
      const int index = sorted_[place] & index_mask_;
      const uint32_t coarse = reinterpret_cast<const Coarse*>(coarse_)[index];
      keyed[place] = {key_of(stream_, index, coarse, weights_[index]), index};
    }
    std::sort(keyed + begin, keyed + end);
    for (int place = begin; place < std::min(end, winners); ++place) {
      indices[place] = keyed[place].index;
    }
  }

  const float* weights_;
  Stream stream_;
  int32_t index_mask_;
  int positives_;
  alignas(64) PhiloxBlock coarse_[kLongest / kCoarsePerBlock + kBlocksAtOnce] = {};
  alignas(64) int32_t entries_[kLongest];
  // By index.
  alignas(64) int32_t latest_[kLongest];
  int32_t sorted_[kLongest + 1] = {};
};

} // namespace mylib::cpu::MYLIB_ISA
