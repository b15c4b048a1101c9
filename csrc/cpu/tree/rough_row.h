// Draws from a row of up to two levels of RoughTiles. What those cannot tell, it draws exactly.
#pragma once

#include <optional>

#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/random.h"
#include "cpu/tree/rough_tile.h"
#include "cpu/tree/tile.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughRow {
 public:
  static bool suits(int64_t length, int64_t draws) {
    // A vector of draws visits every line of a tile, which takes longer with narrower vectors.
    constexpr int64_t kLongestForManyDraws = kVectorBytes * kVectorBytes / 8;
    constexpr int64_t kFewDraws = 2 * kVectorBytes;
    // With fewer draws, most tiles would be stored for nothing. With more, a Tree is quicker.
    constexpr int64_t kMostTilesPerDraw = 4, kMostDrawsPerTile = 10;
    const int64_t tiles = divide_up(length, kTile);
    return draws > 1 &&
        (tiles == 1 ? draws <= kFewDraws || length <= kLongestForManyDraws
                    : tiles <= std::min<int64_t>(kMostTiles, kMostTilesPerDraw * draws) &&
                 draws <= kMostDrawsPerTile * tiles);
  }

  // Returns false, and draws nothing, if a weight is invalid or their sum is extreme.
  bool draw(const Row& row, Stream stream, const Draws& draws, int64_t* indices) {
    constexpr double kWorkPerDraw = 15;
    row_ = row;
    tiles_ = divide_up(row.length, kTile);
    alignas(64) float buffer[kTile];
    if (tiles_ == 1) {
      top_.fill(read(row, 0, row.length, buffer), row.length);
    } else {
      float totals[kMostTiles];
      leaves_.reserve(tiles_);
      for (int tile = 0; tile < tiles_; ++tile) {
        const int size = tile_size(row.length, tile);
        totals[tile] = leaves_[tile].fill(read(row, tile * kTile, size, buffer), size);
      }
      top_.fill(totals, tiles_, RoughTile::kMostRoundings);
    }
    if (!top_.is_usable()) {
      return false;
    }
    const int width = tiles_ == 1 ? row.length : tiles_;
    parallel_for(draws.count, kWorkPerDraw, [&](int64_t begin, int64_t end) {
      width <= 8        ? draw_part<8>(stream, draws, indices, begin, end)
          : width <= 16 ? draw_part<16>(stream, draws, indices, begin, end)
                        : draw_part<kStrands>(stream, draws, indices, begin, end);
    });
    return true;
  }

 private:
  // So that they stay in the cache.
  static constexpr int kMostTiles = 64;
  // A whole number of vectors, and of what Philox makes at once.
  static constexpr int kDrawsAtOnce = 6 * kBlocksAtOnce;

  // The top tile by Note [Tiles], which is summed when a draw first needs it.
  class ExactTop {
   public:
    __attribute__((noinline)) int pick(const Row& row, int tiles, double uniform) {
      if (!tile_) {
        alignas(64) float buffer[kTile];
        for (int tile = 0; tile < tiles && tiles > 1; ++tile) {
          const int size = tile_size(row.length, tile);
          weights_[tile] = sum_tile(read(row, tile * kTile, size, buffer), size);
        }
        if (tiles == 1) {
          std::copy_n(read(row, 0, row.length, buffer), row.length, weights_);
        }
        tile_.emplace(weights_, tiles > 1 ? tiles : row.length);
      }
      return tile_->pick(uniform);
    }

   private:
    std::optional<OpenTile<double>> tile_;
    alignas(64) double weights_[kTile];
  };

  // The leading 24 bits of a vector of draws, which lie in the low halves of two.
  static MYLIB_INLINE Floats uniforms_of(const uint64_t* leading) {
    const Ints both = shuffled(
        Ints(load(leading)), Ints(load(leading + kLanes<uint64_t>)),
        [](int lane) { return 2 * lane; });
    return __builtin_convertvector(both, Floats) * 0x1p-24f;
  }

  template <int kWidth>
  void draw_part(
      Stream stream, const Draws& draws, int64_t* indices, int64_t begin, int64_t end) const {
    ExactTop exact;
    const int top_level = tiles_ > 1;
    const auto uniform_at = [&](int64_t column, int level) {
      return uniform_of_level(stream.block(purpose_of_level(level), draws.number(column)), level);
    };
    for (int64_t first = begin; first < end; first += kDrawsAtOnce) {
      const int count = std::min<int64_t>(kDrawsAtOnce, end - first);
      alignas(64) uint64_t leading[2][kDrawsAtOnce];
      store(leading[top_level] + round_up(count, kLanes<float>) - kLanes<uint64_t>, Words{});
      const auto generate = [&](auto use) __attribute__((always_inline)) {
        generate_in_stream(
            stream, purpose_of_level(0), draws.number(first), draws.step, count, use);
      };
      top_level == 0
          ? generate([&](int at, Words low, Words) { store(leading[0] + at, low >> 40); })
          : generate([&](int at, Words low, Words high) {
              store(leading[0] + at, low >> 40);
              store(leading[1] + at, high >> 40);
            });
      for (int draw = 0; draw < count; draw += kLanes<float>) {
        const auto [picked, unsure] = top_.pick<kWidth>(uniforms_of(leading[top_level] + draw));
        const int size = std::min(kLanes<float>, count - draw);
        store_widened(indices + first + draw, picked, size);
        for_each_bit(unsure & low_bits(size), [&](int lane) {
          const int64_t column = first + draw + lane;
          indices[column] = exact.pick(row_, tiles_, uniform_at(column, top_level));
        });
      }
      for (int draw = 0; draw < count && top_level > 0; ++draw) {
        const int64_t tile = indices[first + draw];
        int index = leaves_[tile].pick(int32_t(leading[0][draw]) * 0x1p-24f);
        if (index < 0) [[unlikely]] {
          index = pick_exactly(tile, uniform_at(first + draw, 0));
        }
        indices[first + draw] = tile * kTile + index;
      }
    }
  }

  __attribute__((noinline)) int pick_exactly(int64_t tile, double uniform) const {
    const int size = tile_size(row_.length, tile);
    alignas(64) float buffer[kTile];
    return OpenTile(read(row_, tile * kTile, size, buffer), size).pick(uniform);
  }

  Row row_;
  int tiles_;
  RoughTile top_;
  Buffer<RoughTile> leaves_;
};

} // namespace mylib::cpu::MYLIB_ISA
