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
  // Each draw compares with every bucket, and with few rows the other lanes idle. A row that is
  // served alone costs more to start on, and less for each draw.
  constexpr int64_t kMostDrawsOfFewRows = 8, kMostDraws = 40, kMostComparisons = 640;
  const int64_t draws = job.draws.count;
  return length <= kLongestForDraws && draws * length <= kMostComparisons &&
      draws <= (job.rows.count < kLanes<double> ? kMostDrawsOfFewRows : kMostDraws);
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
    find_streams();
    if (job_.is_race()) {
      return race();
    }
    if (job_.rows.first.dtype == kDtypeOf<double>) {
      shrink_huge_rows();
    }
    sum_buckets();
    draw();
    for (int row = 0; row < count_; ++row) {
      if (!is_valid_total(totals_[row])) {
        bad_rows_.reject(rows.row(row), job_.treatment(totals_[row]));
      }
    }
  }

 private:
  void find_streams() {
    const Seeding& seeding = job_.seeding;
    for (int row = 0; row < count_ && seeding.is_regular; ++row) {
      row_words_[row] = seeding.first.row_word + (rows_->row(row) & -seeding.row_step);
    }
    for (int row = 0; row < count_ && !seeding.is_regular; ++row) {
      const Stream stream = seeding.stream(rows_->row(row));
      keys_[row] = stream.key;
      row_words_[row] = stream.row_word;
    }
  }

  // Calls use(first row, low halves, high halves) with the rows' blocks at one index, a vector at a
  // time. It may go on past the last row, up to kRowsAtOnce.
  template <class Use>
  MYLIB_INLINE void with_blocks(Purpose purpose, uint64_t index, Use use) const {
    const Seeding& seeding = job_.seeding;
    if (seeding.is_regular && count_ > 2) {
      const Words positions = broadcast(position_of(purpose, index));
      const auto counters_at = [&](int row) { return Counters{positions, load(row_words_ + row)}; };
      return generate(seeding.first.key, count_, counters_at, use);
    }
    for (int first = 0; first < count_; first += kLanes<uint64_t>) {
      Words low = {}, high = {};
      for (int row = first; row < std::min(count_, first + kLanes<uint64_t>); ++row) {
        const Stream stream = {
            seeding.is_regular ? seeding.first.key : keys_[row], row_words_[row]};
        const PhiloxBlock block = stream.block(purpose, index);
        low[row - first] = block.low;
        high[row - first] = block.high;
      }
      use(first, low, high);
    }
  }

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

  void draw() {
    const int length = length_;
    const int count = count_;
    const Draws draws = job_.draws;
    bool has_tiny_total = false;
    for (int row = 0; row < count; ++row) {
      has_tiny_total |= boost_of(totals_[row]) > 1;
    }
    // So that each row's indices are written a few at a time.
    constexpr int kColumnsAtOnce = 8;
    alignas(64) int64_t passed[kColumnsAtOnce][kRowsAtOnce];
    for (int64_t first = 0; first < draws.count; first += kColumnsAtOnce) {
      const int columns = std::min<int64_t>(kColumnsAtOnce, draws.count - first);
      for (int column = 0; column < columns; ++column) {
        alignas(64) uint64_t bits[kRowsAtOnce];
        with_blocks(
            Purpose::kLowLevels, draws.number(first + column),
            [&](int row, Words low, Words) { store(bits + row, low); });
        for (int row = 0; row < count; row += kLanes<double>) {
          Vector<double> point = unit_intervals(load(bits + row)) * load(totals_ + row);
          for (int lane = 0; has_tiny_total && lane < kLanes<double>; ++lane) {
            point[lane] = point_in_buckets(unit_interval(bits[row + lane]), totals_[row + lane]);
          }
          Vector<int64_t> sum = {};
#pragma GCC unroll 4
          for (int index = 0; index < length; ++index) {
            sum -= load(&weights_[index][row]) <= point;
          }
          store(passed[column] + row, sum);
        }
      }
      const auto write = [&](int width, auto index_of) __attribute__((always_inline)) {
        for (int row = 0; row < count; ++row) {
          int64_t* indices = draws.of_row(rows_->row(row)) + first;
          const int64_t start = rows_->start(row);
          for (int column = 0; column < width; ++column) {
            indices[column] = start + index_of(passed[column][row]);
          }
        }
      };
      const auto index_of = [&](int64_t bucket) { return index_of_bucket_[bucket]; };
      columns == kColumnsAtOnce ? write(kColumnsAtOnce, index_of)
          : columns == 1        ? write(1, index_of)
                                : write(columns, index_of);
    }
  }

  // Ranks every key. Zero weights tie for last, and so come out in the order that "fill" wants.
  void race() {
    const int length = length_;
    int64_t keys[kLongestForRace][kRowsAtOnce];
    alignas(64) uint64_t coarse[2][kRowsAtOnce];
    alignas(64) uint64_t fine[kRowsAtOnce];
    int64_t positives[kRowsAtOnce] = {};
    int64_t valid[kRowsAtOnce] = {};
    for (int index = 0; index < length; ++index) {
      if (index % kCoarsePerBlock == 0) {
        with_blocks(
            Purpose::kRaceCoarse, index / kCoarsePerBlock, [&](int row, Words low, Words high) {
              store(coarse[0] + row, low);
              store(coarse[1] + row, high);
            });
      }
      with_blocks(
          Purpose::kRaceFine, index, [&](int row, Words low, Words) { store(fine + row, low); });
      for (int row = 0; row < lanes_; ++row) {
        const uint32_t leading =
            coarse_bits({coarse[0][row], coarse[1][row]}, index % kCoarsePerBlock);
        const double weight = weights_[index][row];
        const uint64_t key = arrival_key(leading, fine[row], weight);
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
  // Each row's Stream. The keys are only set where they differ.
  uint64_t keys_[kRowsAtOnce];
  alignas(64) uint64_t row_words_[kRowsAtOnce] = {};
};

} // namespace mylib::cpu::MYLIB_ISA
