// A row as one or two levels of RoughTiles.
#pragma once

#include "cpu/support/memory.h"
#include "cpu/tree/rough_tile.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughRow {
 public:
  // So that they stay in the cache.
  static constexpr int kMostTiles = 64;

  // With fewer draws, most tiles would be stored for nothing.
  static bool suits(int64_t length, int64_t draws) {
    constexpr int64_t kMostTilesPerDraw = 4;
    return divide_up(length, kTile) <= std::min<int64_t>(kMostTiles, kMostTilesPerDraw * draws);
  }

  // Returns false if a weight is invalid or their sum is extreme.
  MYLIB_INLINE bool fill(const Row& row) {
    tiles_ = divide_up(row.length, kTile);
    alignas(64) float buffer[kTile];
    if (tiles_ == 1) {
      top_.fill(read(row, 0, row.length, buffer), row.length);
    } else {
      leaves_.reserve(tiles_);
      for (int tile = 0; tile < tiles_; ++tile) {
        const int size = tile_size(row.length, tile);
        leaves_[tile].fill(read(row, tile * kTile, size, buffer), size);
      }
      top_.fill_above(leaves_.data(), tiles_);
    }
    return top_.is_usable();
  }

  int tiles() const {
    return tiles_;
  }

  const RoughTile& top() const {
    return top_;
  }

  const RoughTile& leaf(int tile) const {
    return leaves_[tile];
  }

 private:
  int tiles_;
  RoughTile top_;
  Buffer<RoughTile> leaves_;
};

} // namespace mylib::cpu::MYLIB_ISA
