// Short rows of weights, turned so that each vector holds one category of several rows.
#pragma once

#include <algorithm>

#include "core/jobs/multinomial.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/quads.h"
#include "cpu/support/random.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kRowsAtOnce = kWordVectorsAtOnce * kLanes<float>;
constexpr int kLongestInLanes = 192;

// A row a lane.
template <class T>
using Transposed = T[kLongestInLanes][kRowsAtOnce];

// Fills one vector's lanes from rows that lie `pitch` apart. It reads at least kQuad of each.
MYLIB_INLINE void turn_rows(
    const float* rows, int64_t pitch, int length, int lane, Transposed<float>& weights) {
  for (int start = 0; start < length; start += kQuad) {
    const int index = greater(0, lesser(start, length - kQuad));
    prefetch_ahead(rows + kLanes<float> * (pitch + start), kQuad * sizeof(Floats), 2048);
    Floats columns[kQuad];
    load_columns(rows + index, pitch, columns);
    for (int next = 0; next < kQuad; ++next) {
      store(&weights[index + next][lane], columns[next]);
    }
  }
}

// For each lane, the power of two that takes the heaviest weight of its row to below 4.
template <class Value>
MYLIB_INLINE Vector<Value> scales_of(const Transposed<Value>& weights, int length, int lane) {
  using Bits = std::conditional_t<sizeof(Value) == 4, int32_t, int64_t>;
  Vector<Value> heaviest[2] = {};
  for (int index = 0; index < length; index += 2) {
    heaviest[0] = greater(heaviest[0], load(&weights[index][lane]));
    heaviest[1] = greater(heaviest[1], load(&weights[lesser(index + 1, length - 1)][lane]));
  }
  const Vector<Value> top =
      lesser(greater(heaviest[0], heaviest[1]), broadcast(kLargest<Value> / 2));
  const Bits exponent = bit_cast<Bits>(kInfinity<Value>);
  return Vector<Value>(2 * bit_cast<Bits>(Value{1}) - (Vector<Bits>(top) & exponent));
}

// The classes below take up to kRowsAtOnce rows of one length. `Lanes` says which, with
//   count, length
//   int64_t row(lane), start(lane)          `start` is added to the indices drawn
//   void load(int lanes, Transposed<T>&)    the lanes past `count` may hold any weights
class LaneStreams {
 public:
  template <class Lanes>
  void open(const Seeding& seeding, const Lanes& rows) {
    count_ = rows.count;
    is_regular_ = seeding.is_regular;
    keys_[0] = seeding.first.key;
    for (int row = 0; row < count_ && is_regular_; ++row) {
      row_words_[row] = seeding.first.row_word + (rows.row(row) & -seeding.row_step);
    }
    for (int row = 0; row < count_ && !is_regular_; ++row) {
      const Stream stream = seeding.stream(rows.row(row));
      keys_[row] = stream.key;
      row_words_[row] = stream.row_word;
    }
  }

  // Calls use(first lane, BlockWords) with the rows' blocks at one index, a vector at a time.
  template <class Use>
  MYLIB_INLINE void with_blocks(Purpose purpose, uint64_t index, Use use) const {
    if (is_regular_ && count_ > 2) {
      const Words positions = broadcast(position_of(purpose, index));
      const auto counters_at = [&](int row) { return Counters{positions, load(row_words_ + row)}; };
      return generate_words(keys_[0], count_, counters_at, use);
    }
    for (int first = 0; first < count_; first += kLanes<float>) {
      BlockWords words = {};
      for (int row = first; row < std::min(count_, first + kLanes<float>); ++row) {
        const Stream stream = {keys_[is_regular_ ? 0 : row], row_words_[row]};
        words.set(row - first, stream.block(purpose, index));
      }
      use(first, words);
    }
  }

 private:
  int count_;
  // Whether all rows have the first one's key.
  bool is_regular_;
  uint64_t keys_[kRowsAtOnce];
  alignas(64) uint64_t row_words_[kRowsAtOnce] = {};
};

// The rows as floats. It is a copy, so Note [Other writers] does not concern its readers.
class RowLanes {
 public:
  template <class Lanes>
  void open(const MultinomialJob& job, const Lanes& rows) {
    length_ = rows.length;
    lanes_ = round_up(rows.count, kLanes<float>);
    job.rows.are_double() ? load_doubles(rows) : rows.load(lanes_, weights);
    seal(weights);
    streams.open(job.seeding, rows);
  }

  int length() const {
    return length_;
  }

  // A whole number of vectors.
  int lanes() const {
    return lanes_;
  }

  LaneStreams streams;
  alignas(64) Transposed<float> weights;

 private:
  // Each row is scaled to suit floats. A weight that is too small for one keeps its sign.
  template <class Lanes>
  __attribute__((noinline)) void load_doubles(const Lanes& rows) {
    alignas(64) Transposed<double> wide;
    rows.load(lanes(), wide);
    for (int lane = 0; lane < lanes(); lane += kLanes<float>) {
      const Doubles scales = {
          scales_of(wide, length_, lane), scales_of(wide, length_, lane + kLanes<double>)};
      const auto scaled = [](Vector<double> own, Vector<double> scale) {
        const auto positive = greater(own * scale, broadcast(0x1p-120));
        return own > 0 ? positive : own < 0 ? broadcast(-1.0) : own;
      };
      for (int index = 0; index < length_; ++index) {
        const Doubles own = Doubles::at(&wide[index][lane]);
        store(
            &weights[index][lane],
            Doubles{scaled(own.low, scales.low), scaled(own.high, scales.high)}.narrowed());
      }
    }
  }

  int length_;
  int lanes_;
};

} // namespace mylib::cpu::MYLIB_ISA
