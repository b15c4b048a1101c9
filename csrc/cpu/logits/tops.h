// The largest logit of each tile, by which later passes skip most of a row.
#pragma once

#include "cpu/logits/load.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kBlocksInTile = kTile / kBlock;

// A bit for each block of a whole tile whose top is at least `least`.
template <class Value>
MYLIB_INLINE uint64_t blocks_reaching(const Value* block_tops, int64_t tile, Value least) {
  uint64_t blocks = 0;
  for (int block = 0; block < kBlocksInTile; block += kLanes<Value>) {
    blocks |= lanes_reaching(load(block_tops + tile * kBlocksInTile + block), least) << block;
  }
  return blocks;
}

// Calls use(tile), in order, for those whose top is at least `least`, until that returns false.
// Finding them 64 at a time leaves few branches that are hard to predict.
template <class Value, class Use>
MYLIB_INLINE void for_each_tile_reaching(
    const Value* tile_tops, int64_t begin, int64_t end, Value least, Use use) {
  for (int64_t first = begin; first < end; first += 64) {
    uint64_t tiles = match_bits(tile_tops + first, lesser<int64_t>(64, end - first), [=](auto top) {
      return top >= least;
    });
    for (; tiles != 0; tiles &= tiles - 1) {
      if (!use(first + std::countr_zero(tiles))) {
        return;
      }
    }
  }
}

// Whether loading them one by one costs less than loading their tile.
inline bool are_few_blocks(uint64_t blocks) {
  return std::popcount(blocks) <= 6;
}

template <class Value>
class Tops {
 public:
  // Reads the row, and also finds each strand's top and each block's. Returns whether the row is
  // valid.
  bool find(const LogitRow<Value>& row) {
    expect(row);
    has_strands_ = true;
    of_strands_.reserve(tiles_ * (kStrands + kBlocksInTile));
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

  int64_t tiles() const {
    return tiles_;
  }

  Value of_row() const {
    return tiles_ == 1 ? of_tiles_[0] : largest(of_tiles(), tiles_);
  }

  const Value* of_tiles() const {
    return of_tiles_.data();
  }

  const Value* of_strands() const {
    return of_strands_.data();
  }

  // Null unless `find` read the row. Only whole tiles have them.
  Value* of_blocks() const {
    return has_strands_ ? &of_strands_[strands()] : nullptr;
  }

  int64_t strands() const {
    return has_strands_ ? tiles_ * kStrands : 0;
  }

  // Calls use(first index, logits, size) for parts of the row, in order, that hold every logit of
  // at least `least`, until that returns false. A part is at most a tile.
  template <class Use>
  void for_each_part(const LogitRow<Value>& row, Value least, Use use) const {
    for_each_part(row, least, 0, tiles_, use);
  }

  // The same for some of the tiles.
  template <class Use>
  void for_each_part(
      const LogitRow<Value>& row, Value least, int64_t begin, int64_t end, Use use) const {
    alignas(64) Value buffer[kTile];
    for_each_tile_reaching(of_tiles(), begin, end, least, [&](int64_t tile) {
      uint64_t blocks = has_strands_ && tile_size(row.length(), tile) == kTile
          ? blocks_reaching(of_blocks(), tile, least)
          : ~uint64_t{0};
      const int most = are_few_blocks(blocks) ? kBlock : kTile;
      for (blocks = most == kTile ? 1 : blocks; blocks != 0; blocks &= blocks - 1) {
        const int64_t first = tile * kTile + std::countr_zero(blocks) * kBlock;
        const int size = lesser<int64_t>(most, row.length() - first);
        if (!use(first, load_part(row, first, size, buffer), size)) {
          return false;
        }
      }
      return true;
    });
  }

 private:
  // A NaN makes the tile's top +inf, which is invalid too.
  void find_in_tile(int64_t tile) {
    constexpr int kVectors = kStrands / kLanes<Value>;
    const int size = tile_size(row_.length(), tile);
    Value* strand_tops = &of_strands_[tile * kStrands];
    Value* block_tops = of_blocks() + tile * kBlocksInTile;
    alignas(64) Value buffer[kTile];
    of_tiles_[tile] = with_whole_tile(row_, tile, buffer, [=](auto* stored) {
      Vector<Value> tops[kVectors];
      std::fill_n(tops, kVectors, broadcast(-kInfinity<Value>));
      NanFinder<Value> nans;
      Vector<Value> blocks[kBlocksInTile];
      const auto add_block = [&](int start) __attribute__((always_inline)) {
        prefetch_ahead(stored + start, kBlock * sizeof *stored);
        Vector<Value> top;
        for (int vector = 0; vector < kVectors; ++vector) {
          const Vector<Value> upper = load_widened(stored + start + vector * kLanes<Value>);
          const Vector<Value> lower =
              load_widened(stored + start + vector * kLanes<Value> + kStrands);
          if constexpr (kVectorBytes == 64) {
            // Or GCC would load each twice, in an order that the hardware does not foresee.
            seal(stored);
          }
          const Vector<Value> both = maximum(upper, lower);
          nans.add(upper, lower);
          tops[vector] = maximum(tops[vector], both);
          top = vector == 0 ? both : maximum(top, both);
        }
        blocks[start / kBlock] = top;
      };
      // With 32 wide registers, a whole tile's blocks stay in them.
      if (kVectorBytes == 64 && size == kTile) {
        MYLIB_UNROLL
        for (int start = 0; start < kTile; start += kBlock) {
          add_block(start);
        }
      } else {
        for (int start = 0; start < size; start += kBlock) {
          add_block(start);
        }
      }
      for (int block = 0; size == kTile && block < kBlocksInTile; block += kLanes<Value>) {
        store(block_tops + block, largest_lane_of_each<Value>(blocks + block));
      }
      Vector<Value> top = tops[0];
      for (int vector = 0; vector < kVectors; ++vector) {
        store(strand_tops + vector * kLanes<Value>, tops[vector]);
        top = greater(top, tops[vector]);
      }
      return nans.has_found() ? kInfinity<Value> : largest_lane(top);
    });
  }

  LogitRow<Value> row_;
  int64_t tiles_;
  bool has_strands_;
  // The blocks' tops follow them.
  Buffer<Value> of_strands_;
  Buffer<Value> of_tiles_;
};

} // namespace mylib::cpu::MYLIB_ISA
