// The sums of a row's tiles, from a cheap exponential whose error is bounded.
#pragma once

#include <functional>

#include "cpu/logits/load.h"

namespace mylib::cpu::MYLIB_ISA {

// Note [Rough sums]
// To find the tile that a draw falls in, the tiles' sums need not be exact. Weights from a cubic,
// summed in float, cost half as much, and each sum is within a relative 9e-5 of the exact one. A
// share of the total then moves by at most half of that. So if a uniform falls in the same tile
// when it is moved by kRoughMargin either way, that is the tile which exact sums give. Otherwise
// the tiles that it chooses among are summed again, exactly. The same holds at each level of a long
// row. Within a tile of the row, a draw always uses exact weights.
constexpr double kRoughMargin = 0x1p-14;

// Adds rough weights, with as few operations as can be. They are measured from a whole number of
// octaves, so that one fma splits a logit's exponent exactly.
class RoughWeights {
 public:
  static bool suit(Tempering tempering, float top) {
    return tempering.is_ordinary() && std::abs(top * tempering.scale) < 0x1p20f;
  }

  RoughWeights(Tempering tempering, float top)
      : scale_(tempering.scale),
        octaves_(std::rint(top * scale_)),
        least_((octaves_ - 127) / scale_),
        // Brings the weights back to the top, and has the cubic's leading coefficient.
        unit_(shared_exp2(fmaf(-top, scale_, octaves_ - 1)) * 2 * 0.055171773) {}

  MYLIB_INLINE Floats add(Floats sums, Floats logits) const {
    const Floats clamped = at_least(logits, least_);
    const Floats rounder = broadcast(kExponentRounder - octaves_);
    const Floats rounded = fused(clamped, broadcast(scale_), rounder);
    const Floats fraction = fused(clamped, broadcast(scale_), rounder - rounded);
    // The minimax cubic, which is within a relative 7.5e-5 of 2^x on [-1/2, 1/2].
    Floats power = fused(fraction + 4.397382f, fraction, broadcast(12.5655f));
    power = fused(power, fraction, broadcast(18.123905f));
    return fused(power, Floats(Vector<uint32_t>(rounded) << 23), sums);
  }

  double total(float sum) const {
    return sum * unit_;
  }

 private:
  float scale_;
  float octaves_;
  float least_;
  double unit_;
};

// Gives the tiles from `begin` on their rough sums relative to `origin`, a logit of an earlier
// tile. So each is read once, and not first for its own top. Returns `end`, or the first tile that
// rises too far above the origin.
__attribute__((noinline)) inline int64_t sum_run_roughly(
    const LogitRow<float>& row,
    Tempering tempering,
    float origin,
    int64_t begin,
    int64_t end,
    Node* nodes) {
  constexpr int kChains = 4;
  // The error of bringing a sum to another scale grows with this.
  constexpr float kMostOctavesAbove = 32;
  const RoughWeights weights(tempering, origin);
  const float too_high = origin + kMostOctavesAbove / tempering.scale;
  alignas(64) float buffer[kTile];
  for (int64_t tile = begin; tile < end; ++tile) {
    const int size = tile_size(row.length(), tile);
    const TileFetcher<float> next(row.stored, tile);
    Floats sums[kChains] = {};
    Floats tops[2] = {broadcast(origin), broadcast(origin)};
    with_whole_tile(row, tile, buffer, [&](auto* stored) __attribute__((always_inline)) {
      for (int start = 0; start < size; start += kBlock) {
        next.fetch_block(start);
        MYLIB_UNROLL
        for (int vector = 0; vector < kBlock / kLanes<float>; ++vector) {
          const Floats logits = load_widened(stored + start + vector * kLanes<float>);
          tops[vector % 2] = at_least(tops[vector % 2], logits);
          sums[vector % kChains] = weights.add(sums[vector % kChains], logits);
        }
      }
    });
    if (lanes_reaching(greater(tops[0], tops[1]), too_high) != 0) {
      return tile;
    }
    const float sum = fold_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]), std::plus{});
    nodes[tile] = {weights.total(sum), origin};
  }
  return end;
}

} // namespace mylib::cpu::MYLIB_ISA
