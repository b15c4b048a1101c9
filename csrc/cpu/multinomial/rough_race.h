// The race of a short row of float weights. See Note [Race].
//
// The row is sorted by its earliest times, and only the few neighbours whose RoughTimes overlap get
// their exact ones.
#pragma once

#include "cpu/multinomial/marks.h"
#include "cpu/multinomial/rough_times.h"
#include "cpu/support/bitonic.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughRace {
 public:
  static constexpr int kLongest = kTile;

  // This sorts the whole row, while marks leave out most of those that cannot win.
  static bool suits(int64_t length, int64_t draws) {
    constexpr int64_t kLongestForFewDraws = 3 * kVectorBytes, kMorePerDraw = 5;
    return length <= kLongest && length <= kLongestForFewDraws + kMorePerDraw * draws;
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
    sort_vectors(sorted_, divide_up(length, kLanes<int32_t>));
    return positives_;
  }

  // For no more winners than that.
  void write(int winners, int64_t* indices) const {
    for (int place = 0, next; place < winners; place = next) {
      indices[place] = sorted_[place] & index_mask_;
      int32_t reach = latest_[sorted_[place] & index_mask_];
      for (next = place + 1; next < positives_ && (sorted_[next] & ~index_mask_) <= reach; ++next) {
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
    store(sorted_ + first, entries | (lane_numbers<int32_t>() + first));
    store(latest_ + first, latest);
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
  // By index.
  alignas(64) int32_t latest_[kLongest];
  alignas(64) int32_t sorted_[kLongest];
};

} // namespace mylib::cpu::MYLIB_ISA
