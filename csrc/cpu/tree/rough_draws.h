// Draws from a RoughRow, a vector at a time. What that cannot tell, it draws exactly.
#pragma once

#include <optional>

#include "cpu/support/parallel.h"
#include "cpu/support/random.h"
#include "cpu/tree/rough_row.h"
#include "cpu/tree/tile.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughDraws {
 public:
  static constexpr double kWorkPerDraw = 10;

  static bool suit(int64_t length, int64_t draws) {
    // A vector of draws visits every line of a tile, which takes longer with narrower vectors.
    constexpr int64_t kLongestForManyDraws =
        kVectorBytes == 64 ? 16 * kTile : kVectorBytes * kVectorBytes / 4;
    // With more, a Tree is quicker.
    constexpr int64_t kFewDraws = 2 * kVectorBytes, kMostDrawsPerTile = kVectorBytes;
    return RoughRow::suits(length, draws) &&
        (length <= kLongestForManyDraws ||
         draws <= kFewDraws + kMostDrawsPerTile * (length / kTile));
  }

  RoughDraws(
      const RoughRow& sums, const Row& row, Stream stream, const Draws& draws, int64_t* indices)
      : sums_(sums), row_(row), stream_(stream), draws_(draws), indices_(indices) {}

  void draw(int64_t begin, int64_t end) {
    const int64_t width = sums_.tiles() > 1 ? sums_.tiles() : row_.length;
    for (int64_t first = begin; first < end; first += kDrawsAtOnce) {
      const int count = std::min<int64_t>(kDrawsAtOnce, end - first);
      make_uniforms(first, count);
      width <= 2        ? draw_top<2>(first, count)
          : width <= 4  ? draw_top<4>(first, count)
          : width <= 8  ? draw_top<8>(first, count)
          : width <= 16 ? draw_top<16>(first, count)
                        : draw_top<kStrands>(first, count);
      if (const int tiles = sums_.tiles(); tiles > 1) {
        const bool shares_vectors = kVectorBytes == 64 && count / tiles >= kDrawsToShareVectors;
        shares_vectors ? draw_by_tile(first, count) : draw_singly(first, count);
      }
    }
  }

 private:
  // A whole number of what Philox makes at once.
  static constexpr int kDrawsAtOnce = 32 * kBlocksAtOnce;
  // For each tile.
  static constexpr int kDrawsToShareVectors = 4;

  double uniform_at(int64_t column, int level) const {
    return uniform_of_level(stream_.block(purpose_of_level(level), draws_.number(column)), level);
  }

  MYLIB_INLINE void make_uniforms(int64_t first, int count) {
    const auto counters =
        counters_in_stream(stream_, purpose_of_level(0), draws_.number(first), draws_.step);
    const int64_t* indices = indices_ + first;
    const auto make = [&]<int kLevels>() __attribute__((always_inline)) {
      generate_words(stream_.key, count, counters, [&](int draw, const BlockWords& words) {
        prefetch_ahead(indices + draw, kLanes<float> * sizeof(int64_t), 0);
        for (int level = 0; level < kLevels; ++level) {
          store(uniforms_[level] + draw, words.rough_uniforms(level));
        }
      });
    };
    sums_.tiles() == 1 ? make.operator()<1>() : make.operator()<2>();
  }

  // To the indices for a row of one tile, and otherwise to `tiles_`.
  template <int kWidth>
  void draw_top(int64_t first, int count) {
    const int level = sums_.tiles() > 1;
    int64_t* indices = indices_ + first;
    const auto use = [&](int draw, int size, auto picks) __attribute__((always_inline)) {
      level == 0 ? store_widened(indices + draw, picks.indices, size)
                 : store(tiles_ + draw, picks.indices);
      if (const uint64_t unsure = picks.unsure & low_bits(size)) [[unlikely]] {
        draw_top_exactly(first, draw, unsure);
      }
    };
    sums_.top().pick<kWidth>(uniforms_[level], count, use);
  }

  __attribute__((noinline)) void draw_top_exactly(int64_t first, int draw, uint64_t lanes) {
    const int tiles = sums_.tiles();
    if (!exact_top_) {
      alignas(64) float buffer[kTile];
      for (int tile = 0; tile < tiles && tiles > 1; ++tile) {
        const int size = tile_size(row_.length, tile);
        top_weights_[tile] = sum_tile(read(row_, tile * kTile, size, buffer), size);
      }
      if (tiles == 1) {
        std::copy_n(read(row_, 0, row_.length, buffer), row_.length, top_weights_);
      }
      exact_top_.emplace(top_weights_, tiles > 1 ? tiles : row_.length);
    }
    for_each_bit(lanes, [&](int lane) {
      const int index = exact_top_->pick(uniform_at(first + draw + lane, tiles > 1));
      indices_[first + draw + lane] = tiles_[draw + lane] = index;
    });
  }

  void draw_singly(int64_t first, int count) {
    for (int start = 0; start < count; start += RoughTile::kMostAtOnce) {
      const int size = std::min(RoughTile::kMostAtOnce, count - start);
      const RoughTile* leaves[RoughTile::kMostAtOnce];
      int32_t picked[RoughTile::kMostAtOnce];
      for (int place = 0; place < size; ++place) {
        leaves[place] = &sums_.leaf(tiles_[start + place]);
      }
      RoughTile::pick_each(leaves, uniforms_[0] + start, size, picked);
      for (int32_t draw = start; draw < start + size; ++draw) {
        indices_[first + draw] = tiles_[draw] * kTile + picked[draw - start];
        if (picked[draw - start] < 0) [[unlikely]] {
          const int32_t unsure = draw;
          draw_exactly(tiles_[draw], first, &unsure, 1);
        }
      }
    }
  }

  // The draws that have reached one tile share vectors.
  void draw_by_tile(int64_t first, int count) {
    int64_t* indices = indices_ + first;
    std::fill(tiles_ + count, tiles_ + round_up(count, kLanes<float>), -1);
    for (int tile = 0; tile < sums_.tiles(); ++tile) {
      float uniforms[kDrawsAtOnce + kLanes<float>];
      int32_t draws[kDrawsAtOnce + kLanes<float>];
      int found = 0;
      for (int draw = 0; draw < count; draw += kLanes<float>) {
        const uint64_t chosen = lane_bits(load(tiles_ + draw) == tile);
        store_chosen(uniforms + found, load(uniforms_[0] + draw), chosen);
        found = store_chosen(draws + found, lane_numbers<int32_t>() + draw, chosen) - draws;
      }
      alignas(64) int32_t picked[kDrawsAtOnce];
      int32_t unsure[kDrawsAtOnce + kLanes<float>];
      int32_t* unsure_end = unsure;
      sums_.leaf(tile).pick<kStrands>(
          uniforms, found, [&](int place, int size, RoughTile::Picks picks) {
            store(picked + place, picks.indices + tile * kTile);
            unsure_end =
                store_chosen(unsure_end, load(draws + place), picks.unsure & low_bits(size));
          });
#pragma GCC unroll 4
      for (int place = 0; place < found; ++place) {
        indices[draws[place]] = picked[place];
      }
      if (unsure_end > unsure) {
        draw_exactly(tile, first, unsure, unsure_end - unsure);
      }
    }
  }

  __attribute__((noinline)) void draw_exactly(
      int tile, int64_t first, const int32_t* draws, int count) {
    const int size = tile_size(row_.length, tile);
    alignas(64) float buffer[kTile];
    const OpenTile exact(read(row_, tile * kTile, size, buffer), size);
    for (int place = 0; place < count; ++place) {
      const int64_t column = first + draws[place];
      indices_[column] = tile * kTile + exact.pick(uniform_at(column, 0));
    }
  }

  const RoughRow& sums_;
  const Row& row_;
  const Stream stream_;
  const Draws& draws_;
  int64_t* const indices_;
  // By level.
  alignas(64) float uniforms_[2][kDrawsAtOnce];
  alignas(64) int32_t tiles_[kDrawsAtOnce];
  // The top tile by Note [Tiles], which is summed when a draw first needs it.
  std::optional<OpenTile<double>> exact_top_;
  alignas(64) double top_weights_[kTile];
};

} // namespace mylib::cpu::MYLIB_ISA
