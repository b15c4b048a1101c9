// The largest logit of each tile, by which later passes skip most of a row.
#pragma once

#include "cpu/logits/load.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class Tops {
 public:
  // Reads the row, and also finds each strand's top. Returns whether the row is valid.
  bool find(const LogitRow<Value>& row) {
    expect(row);
    has_strands_ = true;
    of_strands_.reserve(tiles_ * kStrands);
    parallel_for(tiles_, kTile, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        find_in_tile(tile);
      }
    });
    return std::isfinite(of_row());
  }

  // For a caller that reads the row anyway: where it must write the tiles' tops.
  Value* expect(const LogitRow<Value>& row) {
    row_ = row;
    tiles_ = divide_up(row.length(), kTile);
    has_strands_ = false;
    return of_tiles_.reserve(tiles_);
  }

  const LogitRow<Value>& row() const {
    return row_;
  }

  Value of_row() const {
    return *std::max_element(of_tiles(), of_tiles() + tiles_);
  }

  const Value* of_tiles() const {
    return of_tiles_.data();
  }

  const Value* of_strands() const {
    return of_strands_.data();
  }

  int64_t strands() const {
    return has_strands_ ? tiles_ * kStrands : 0;
  }

  // Calls use(first index, logits, size) for each tile with a logit of at least `least`, until that
  // returns false.
  template <class Use>
  void for_each_tile(const LogitRow<Value>& row, Value least, Use use) const {
    alignas(64) Value buffer[kTile];
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      if (of_tiles_[tile] >= least &&
          !use(tile * kTile, load_tile(row, tile, buffer), tile_size(row.length(), tile))) {
        return;
      }
    }
  }

 private:
  // A NaN makes the tile's top +inf, which is invalid too.
  void find_in_tile(int64_t tile) {
    constexpr int kVectors = kStrands / kLanes<Value>;
    const int size = tile_size(row_.length(), tile);
    alignas(64) Value buffer[kTile];
    const Value* logits = load_tile(row_, tile, buffer);
    Vector<Value> tops[kVectors];
    for (Vector<Value>& top : tops) {
      top = broadcast(-kInfinity<Value>);
    }
    auto is_nan = tops[0] != tops[0];
    int start = 0;
    for (; start + kStrands <= size; start += kStrands) {
      prefetch_ahead(logits + start, kStrands * sizeof(Value));
      for (int vector = 0; vector < kVectors; ++vector) {
        const Vector<Value> logit = load(logits + start + vector * kLanes<Value>);
        tops[vector] = greater(tops[vector], logit);
        is_nan |= logit != logit;
      }
    }
    Value* strand_tops = &of_strands_[tile * kStrands];
    memcpy(strand_tops, tops, sizeof tops);
    bool has_nan = lane_bits(is_nan) != 0;
    for (int strand = 0; start + strand < size; ++strand) {
      strand_tops[strand] = greater(strand_tops[strand], logits[start + strand]);
      has_nan |= std::isnan(logits[start + strand]);
    }
    of_tiles_[tile] = has_nan ? kInfinity<Value> : largest(strand_tops, kStrands);
  }

  LogitRow<Value> row_;
  int64_t tiles_;
  bool has_strands_;
  Buffer<Value> of_strands_;
  Buffer<Value> of_tiles_;
};

} // namespace mylib::cpu::MYLIB_ISA
