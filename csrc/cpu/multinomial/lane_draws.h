// Draws with replacement from rows in lanes. See Note [Tagged ends].
#pragma once

#include "cpu/multinomial/row_lanes.h"
#include "cpu/support/driver.h"
#include "cpu/tree/tagged_ends.h"

namespace mylib::cpu::MYLIB_ISA {

class LaneDraws {
 public:
  static bool suits(const MultinomialJob& job, int64_t length) {
    // Each draw compares with every bucket, and with few rows the other lanes idle. A row that is
    // served alone costs more to start on, and less for each draw.
    constexpr int64_t kMostDrawsOfFewRows = 8, kMostDraws = 32 + kVectorBytes,
                      kMostComparisons = 2048;
    const int64_t draws = job.draws.count;
    return length <= kLongestInLanes && draws * length <= kMostComparisons &&
        draws <= (job.rows.count < kLanes<double> ? kMostDrawsOfFewRows : kMostDraws);
  }

  static double work_for(int64_t length, int64_t draws) {
    return 2 * length + 15 * draws;
  }

  explicit LaneDraws(const MultinomialJob& job) : job_(job), draws_(job.draws) {}

  // Returns a bit for each row that is left to its own worker, as invalid ones are.
  template <class Lanes>
  uint64_t serve(const Lanes& rows) {
    lanes_.open(job_, rows);
    for (int lane = 0; lane < lanes_.lanes(); lane += kLanes<float>) {
      sum_buckets(lane);
    }
    uint64_t unsure = 0;
    for (int64_t first = 0; first < draws_.count; first += kColumnsAtOnce) {
      const int columns = std::min<int64_t>(kColumnsAtOnce, draws_.count - first);
      alignas(64) float uniforms[kColumnsAtOnce][kRowsAtOnce];
      for (int column = 0; column < columns; ++column) {
        const auto use = [own = uniforms[column]](int lane, const BlockWords& words) {
          store(own + lane, words.rough_uniforms(0));
        };
        lanes_.streams.with_blocks(Purpose::kLowLevels, draws_.number(first + column), use);
      }
      alignas(64) Picked picked;
      for (int column = 0; column < columns; ++column) {
        unsure |= pick(uniforms[column], picked[column]);
      }
      columns == kColumnsAtOnce ? write_all(rows, first, picked)
          : columns == 1        ? write(rows, first, 1, picked)
          : columns == 2        ? write(rows, first, 2, picked)
                                : write(rows, first, columns, picked);
    }
    return unsure & low_bits(rows.count);
  }

 private:
  // So that each row's indices are written a few at a time.
  static constexpr int kColumnsAtOnce = 8;
  using Picked = uint32_t[kColumnsAtOnce][kRowsAtOnce];
  static constexpr int kDepths = std::bit_ceil(unsigned{kLongestInLanes / kStrands});
  // A tag is the bucket's strand over its depth.
  using Search = EndSearch<std::bit_width(unsigned{kStrands * kDepths - 1})>;

  // Replaces each weight by its bucket's tagged end. See Note [Tiles].
  MYLIB_INLINE void sum_buckets(int lane) {
    const int length = lanes_.length();
    Floats base = {};
    Floats lowest = {};
    for (int strand = 0; strand < std::min(length, kStrands); ++strand) {
      Floats prefix = load(&lanes_.weights[strand][lane]);
      Floats low = prefix;
      for (int index = strand, tag = strand * kDepths;; ++tag) {
        store(&lanes_.weights[index][lane], Search::tagged(base + prefix, tag));
        if ((index += kStrands) >= length) {
          break;
        }
        const Floats weight = load(&lanes_.weights[index][lane]);
        low = minimum(low, weight);
        prefix += weight;
      }
      lowest = minimum(lowest, low);
      base += prefix;
    }
    store(totals_ + lane, lowest < 0 ? broadcast<float>(kNan) : base);
    // An end and a point are each rounded once for each strand and depth, and under 4 times more,
    // by up to 2^-24 of the total. Subnormal products lose up to their last place.
    const float roundings = std::min(length, kStrands) + divide_up(length, kStrands) + 4;
    store(margins_ + lane, base * (roundings * 0x1p-23f) + 0x1p-147f);
  }

  // One draw from each row. Returns a bit for each that is unsure.
  MYLIB_INLINE uint64_t pick(const float* uniforms, uint32_t* indices) const {
    uint64_t sure = 0;
    for (int lane = 0; lane < lanes_.lanes(); lane += kLanes<float>) {
      Search search(load(uniforms + lane) * load(totals_ + lane), load(margins_ + lane));
      search.scan(lanes_.length(), [&](int index) { return load(&lanes_.weights[index][lane]); });
      const auto tags = Vector<uint32_t>(search.tags());
      store(indices + lane, tags % kDepths * kStrands | tags / kDepths);
      sure |= search.sure() << lane;
    }
    return ~sure;
  }

  template <class Lanes>
  MYLIB_INLINE void write(
      const Lanes& rows, int64_t first, int columns, const Picked& picked) const {
    const Draws draws = draws_;
    for (int lane = 0, count = rows.count; lane < count; ++lane) {
      int64_t* indices = draws.of_row(rows.row(lane)) + first;
      const int64_t start = rows.start(lane);
      for (int column = 0; column < columns; ++column) {
        indices[column] = start + picked[column][lane];
      }
    }
  }

  // The same for all the columns. It first packs each row's into bytes.
  template <class Lanes>
  MYLIB_INLINE void write_all(const Lanes& rows, int64_t first, const Picked& picked) const {
    static_assert(kLongestInLanes <= 256 && std::endian::native == std::endian::little);
    alignas(64) uint32_t packed[kRowsAtOnce][2];
    for (int lane = 0; lane < lanes_.lanes(); lane += kLanes<float>) {
      Vector<uint32_t> halves[2] = {};
      MYLIB_UNROLL
      for (int column = 0; column < kColumnsAtOnce; ++column) {
        halves[column / 4] |= load(picked[column] + lane) << column % 4 * 8;
      }
      store(packed[lane], interleave<0>(halves[0], halves[1]));
      store(packed[lane + kLanes<float> / 2], interleave<1>(halves[0], halves[1]));
    }
    const Draws draws = draws_;
    for (int lane = 0, count = rows.count; lane < count; ++lane) {
      const uint8_t* own = reinterpret_cast<const uint8_t*>(packed[lane]);
      int64_t* indices = draws.of_row(rows.row(lane)) + first;
      const int64_t start = rows.start(lane);
      prefetch_ahead(indices, 1, kRowsAtOnce * draws.count * sizeof(int64_t));
      for (int column = 0; column < kColumnsAtOnce; column += kLanes<int64_t>) {
        store(indices + column, load_bytes<int64_t>(own + column) + start);
      }
    }
  }

  const MultinomialJob& job_;
  const Draws draws_;
  RowLanes lanes_;
  alignas(64) float totals_[kRowsAtOnce];
  alignas(64) float margins_[kRowsAtOnce];
};

} // namespace mylib::cpu::MYLIB_ISA
