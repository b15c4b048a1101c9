// A few draws with replacement from each of many rows that are too long for lanes.
//
// Such a row has too few draws for a vector, and each step of a draw waits for the one before. So
// the rows share the making of random bits, and several take each step together.
#pragma once

#include "cpu/multinomial/row_lanes.h"
#include "cpu/tree/rough_row.h"

namespace mylib::cpu::MYLIB_ISA {

class FewDraws {
 public:
  static bool suit(const MultinomialJob& job) {
    return job.draws.count <= kMostDraws && job.length() <= kMostTiles * kTile &&
        RoughRow::suits(job.length(), job.draws.count) && job.rows.count >= kLanes<double> &&
        job.rows.first.stride == 1 && !job.rows.are_double();
  }

  static double work_for(int64_t length, int64_t draws) {
    return length + 30 * draws;
  }

  explicit FewDraws(const MultinomialJob& job) : job_(job) {}

  // The rows are consecutive. Returns a bit for each that is left to its own worker.
  template <class Lanes>
  uint64_t serve(const Lanes& rows) {
    const int draws = job_.draws.count;
    streams_.open(job_.seeding, rows);
    for (int column = 0; column < draws; ++column) {
      streams_.with_blocks(
          purpose_of_level(0), job_.draws.number(column), [&](int lane, const BlockWords& words) {
            store(uniforms_[0][column] + lane, words.rough_uniforms(0));
            store(uniforms_[1][column] + lane, words.rough_uniforms(1));
          });
    }
    const int together = std::clamp<int>(kCachedWeights / rows.length, 1, kMostTogether);
    uint64_t unsure = 0;
    for (int first = 0; first < rows.count; first += together) {
      unsure |= serve_together(rows.row(first), first, std::min(together, rows.count - first))
          << first;
    }
    return unsure;
  }

 private:
  static constexpr int kMostDraws = 8;
  static constexpr int kMostTogether = RoughTile::kMostAtOnce / kMostDraws;
  static constexpr int kMostTiles = 8;
  // For the draws of the rows that go together, and a vector to spare.
  static constexpr int kRoom = RoughTile::kMostAtOnce + kLanes<float>;
  static constexpr int kCachedWeights = 4200;

  uint64_t serve_together(int64_t first_row, int first_lane, int count) {
    const int columns = job_.draws.count;
    const int top_level = job_.length() > kTile;
    const RoughTile* tiles[RoughTile::kMostAtOnce];
    float uniforms[2][kRoom];
    for (int row = 0, draw = 0; row < count; ++row) {
      sums_[row].fill(job_.rows[first_row + row]);
#pragma GCC unroll 1
      for (int column = 0; column < columns; ++column, ++draw) {
        tiles[draw] = &sums_[row].top();
        uniforms[0][draw] = uniforms_[0][column][first_lane + row];
        uniforms[1][draw] = uniforms_[1][column][first_lane + row];
      }
    }
    const int draws = count * columns;
    int32_t picked[2][kRoom];
    if (top_level > 0) {
      std::fill_n(uniforms[1] + draws, kLanes<float>, 0);
      for (int row = 0; row < count; ++row) {
        int32_t* own = picked[1] + row * columns;
        const auto use = [&](int column, int size, RoughTile::Picks picks) {
          store(own + column, picks.indices);
          for_each_bit(picks.unsure & low_bits(size), [&](int lane) { own[column + lane] = -1; });
        };
        sums_[row].top().pick<kMostTiles>(uniforms[1] + row * columns, columns, use);
      }
      for (int row = 0, draw = 0; row < count; ++row) {
#pragma GCC unroll 1
        for (int column = 0; column < columns; ++column, ++draw) {
          tiles[draw] = &sums_[row].leaf(greater(picked[1][draw], 0));
        }
      }
    }
    RoughTile::pick_each(tiles, uniforms[0], draws, picked[0]);
    int64_t* indices = job_.draws.of_row(first_row);
    uint64_t unsure = 0;
    for (int draw = 0; draw < draws; ++draw) {
      const int tile = top_level > 0 ? picked[1][draw] : 0;
      indices[draw] = tile * kTile + picked[0][draw];
      if ((tile | picked[0][draw]) < 0) [[unlikely]] {
        unsure |= uint64_t{1} << draw / columns;
      }
    }
    return unsure;
  }

  const MultinomialJob& job_;
  LaneStreams streams_;
  // By level.
  alignas(64) float uniforms_[2][kMostDraws][kRowsAtOnce];
  RoughRow sums_[kMostTogether];
};

} // namespace mylib::cpu::MYLIB_ISA
