// multinomial on short rows. One has too little work for a vector, so the vectors run across rows.
#pragma once

#include "core/jobs/multinomial.h"
#include "core/race.h"
#include "core/tiles.h"
#include "cpu/support/driver.h"
#include "cpu/support/random.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kRowsAtOnce = 2 * kBlocksAtOnce;
constexpr int kLongestForDraws = 128;
constexpr int kLongestForRace = 24;

inline bool suits_short_rows(const MultinomialJob& job, int64_t length) {
  if (job.is_race()) {
    return length <= kLongestForRace;
  }
  // Each draw compares with every bucket, and with few rows the other lanes idle.
  const int64_t draws = job.draws.count;
  return length <= kLongestForDraws &&
      (job.rows.count < kLanes<double> ? draws <= 8 : draws <= 64 || draws <= 4096 / length);
}

inline double work_for_short_row(const MultinomialJob& job, int64_t length) {
  return job.is_race() ? 40 * length : 3 * length + 40 * job.draws.count;
}

// A row a lane.
using Transposed = double[kLongestForDraws][kRowsAtOnce];

// Serves up to kRowsAtOnce rows of one length. `Lanes` says which, with
//   count, length
//   int64_t row(lane), start(lane)              `start` is added to the indices drawn
//   void load<Value>(int lanes, Transposed&)    the lanes past `count` may hold any finite weights
//   void fill(purpose, index, blocks)           each row's block at that index
template <class Job, class Lanes>
class ShortRows {
 public:
  ShortRows(const Job& job, BadRows<Job>& bad_rows) : job_(job), bad_rows_(bad_rows) {}

  void serve(const Lanes& rows) {
    rows_ = &rows;
    count_ = rows.count;
    lanes_ = round_up(count_, kLanes<double>);
    if (rows.length != length_) {
      length_ = rows.length;
      number_buckets();
    }
    with_value_type(
        job_.rows, [&]<class Value>(Value) { rows.template load<Value>(lanes_, weights_); });
    if (job_.is_race()) {
      return race();
    }
    if (job_.rows.first.dtype == kDtypeOf<double>) {
      shrink_huge_rows();
    }
    sum_buckets();
    for (int64_t column = 0; column < job_.draws.count; ++column) {
      draw(column);
    }
    for (int row = 0; row < count_; ++row) {
      if (!is_valid_total(totals_[row])) {
        bad_rows_.reject(rows.row(row), job_.treatment(totals_[row]));
      }
    }
  }

 private:
  void number_buckets() {
    int bucket = 0;
    for (int strand = 0; strand < std::min(length_, kStrands); ++strand) {
      for (int index = strand; index < length_; index += kStrands) {
        index_of_bucket_[bucket++] = index;
      }
    }
  }

  void shrink_huge_rows() {
    for (int row = 0; row < lanes_; ++row) {
      double heaviest = 0;
      for (int index = 0; index < length_; ++index) {
        heaviest = greater(heaviest, weights_[index][row]);
      }
      const WeightScale scale = WeightScale::for_heaviest(heaviest);
      for (int index = 0; scale.is_shrunk && index < length_; ++index) {
        weights_[index][row] = scale.applied(weights_[index][row]);
      }
    }
  }

  // Replaces each weight by its bucket's end. See Note [Tiles].
  void sum_buckets() {
    const int length = length_;
    for (int row = 0; row < lanes_; row += kLanes<double>) {
      Vector<double> base = {};
      Vector<double> lowest = {};
      for (int strand = 0; strand < std::min(length, kStrands); ++strand) {
        Vector<double> prefix = load(&weights_[strand][row]);
        lowest = lesser(lowest, prefix);
        store(&weights_[strand][row], base + prefix);
        for (int index = strand + kStrands; index < length; index += kStrands) {
          const Vector<double> weight = load(&weights_[index][row]);
          lowest = lesser(lowest, weight);
          prefix += weight;
          store(&weights_[index][row], base + prefix);
        }
        base += prefix;
      }
      store(totals_ + row, lowest < 0 ? broadcast(kNan) : base);
    }
  }

  void draw(int64_t column) {
    const int length = length_;
    PhiloxBlock blocks[kRowsAtOnce + kBlocksAtOnce];
    rows_->fill(Purpose::kLowLevels, job_.draws.number(column), blocks);
    double points[kRowsAtOnce] = {};
    for (int row = 0; row < count_; ++row) {
      points[row] = point_in_buckets(uniform_of_level(blocks[row], 0), totals_[row]);
    }
    int64_t passed[kRowsAtOnce];
    for (int row = 0; row < count_; row += kLanes<double>) {
      const Vector<double> point = load(points + row);
      Vector<int64_t> sum = {};
#pragma GCC unroll 4
      for (int index = 0; index < length; ++index) {
        sum -= load(&weights_[index][row]) <= point;
      }
      store(passed + row, sum);
    }
    const Draws draws = job_.draws;
    for (int row = 0; row < count_; ++row) {
      draws.of_row(rows_->row(row))[column] = rows_->start(row) + index_of_bucket_[passed[row]];
    }
  }

  // Ranks every key. Zero weights tie for last, and so come out in the order that "fill" wants.
  void race() {
    const int length = length_;
    int64_t keys[kLongestForRace][kRowsAtOnce];
    PhiloxBlock coarse[kRowsAtOnce + kBlocksAtOnce] = {};
    PhiloxBlock fine[kRowsAtOnce + kBlocksAtOnce] = {};
    int64_t positives[kRowsAtOnce] = {};
    int64_t valid[kRowsAtOnce] = {};
    for (int index = 0; index < length; ++index) {
      if (index % kCoarsePerBlock == 0) {
        rows_->fill(Purpose::kRaceCoarse, index / kCoarsePerBlock, coarse);
      }
      rows_->fill(Purpose::kRaceFine, index, fine);
      uint64_t leading[kRowsAtOnce];
      for (int row = 0; row < lanes_; ++row) {
        leading[row] = coarse_bits(coarse[row], index % kCoarsePerBlock);
      }
      for (int row = 0; row < lanes_; ++row) {
        const double weight = weights_[index][row];
        const uint64_t key = arrival_key(leading[row], fine[row].low, weight);
        // Signed, which is what vectors can compare.
        keys[index][row] = (weight > 0 ? key : ~uint64_t{0}) ^ uint64_t { 1 } << 63;
        positives[row] += weight > 0;
        valid[row] += is_valid_weight(weight);
      }
    }
    int8_t order[kRowsAtOnce][kLongestForRace];
    for (int row = 0; row < lanes_; row += kLanes<int64_t>) {
      for (int index = 0; index < length; ++index) {
        const Vector<int64_t> own = load(&keys[index][row]);
        Vector<int64_t> rank = broadcast<int64_t>(index);
        for (int other = 0; other < index; ++other) {
          rank += load(&keys[other][row]) > own;
        }
        for (int other = index + 1; other < length; ++other) {
          rank -= load(&keys[other][row]) < own;
        }
        for (int lane = 0; lane < kLanes<int64_t>; ++lane) {
          order[row + lane][rank[lane]] = index;
        }
      }
    }
    const int ranked = std::min<int64_t>(job_.draws.count, length);
    for (int row = 0; row < count_; ++row) {
      const int64_t number = rows_->row(row);
      const int64_t start = rows_->start(row);
      std::transform(order[row], order[row] + ranked, job_.draws.of_row(number), [=](int8_t index) {
        return start + index;
      });
      if (valid[row] < length || !job_.accepts(positives[row])) {
        bad_rows_.reject(number);
      } else if (job_.on_shortfall == OnShortfall::kPad) {
        mask_columns(job_, number, positives[row], 1);
      }
    }
  }

  const Job& job_;
  BadRows<Job>& bad_rows_;
  const Lanes* rows_;
  int length_ = 0;
  int count_;
  int lanes_;
  // With a spare entry, since an invalid row may pass every bucket.
  uint8_t index_of_bucket_[kLongestForDraws + 1] = {};
  alignas(64) Transposed weights_;
  alignas(64) double totals_[kRowsAtOnce];
};

} // namespace mylib::cpu::MYLIB_ISA
