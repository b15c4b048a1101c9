// A tile of float weights, summed in float, in which a vector of draws is searched at once.
//
// The sums are rounded, so it cannot tell a draw that lies near the end of a bucket: about one in a
// hundred for a whole tile, and one in 40,000 for ten weights. The others are those of OpenTile.
#pragma once

#include "core/tiles.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughTile {
 public:
  struct Picks {
    Ints indices;
    // A bit for each lane whose index is not to be used.
    uint64_t unsure;
  };

  // How often a whole tile's total is rounded.
  static constexpr int kMostRoundings = kStrandLength + 6;

  // Returns the total, or NaN for a negative weight. Each weight may have been rounded already.
  MYLIB_INLINE float fill(const float* weights, int size, int roundings = 0) {
    Floats sums[kVectors];
    Floats lowest = {};
    const auto add_line = [&](int depth, auto load_at) __attribute__((always_inline)) {
      MYLIB_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const Floats own = load_at(depth * kStrands + vector * kLanes<float>);
        lowest = lesser(lowest, own);
        store(prefixes_[depth] + vector * kLanes<float>, sums[vector] += own);
      }
    };
    MYLIB_UNROLL
    for (Floats& sum : sums) {
      sum = Floats{};
    }
    depths_ = divide_up(size, kStrands);
    for (int depth = 0; depth + 1 < depths_; ++depth) {
      prefetch_ahead(weights + depth * kStrands, kStrands * sizeof(float));
      add_line(depth, [&](int start) { return load(weights + start); });
    }
    add_line(depths_ - 1, [&](int start) {
      return load_first(weights + lesser(start, size), size - start, 0.0f);
    });
    Floats before = {};
    MYLIB_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Floats through = running_sums(sums[vector]);
      store(bases_ + vector * kLanes<float>, before + moved_up<1>(through));
      before += through[kLanes<float> - 1];
    }
    total_ = lane_bits(lowest < 0) == 0 ? before[0] : float(kNan);
    // An end and a point are each rounded once for each depth, and under 12 times more, by up to
    // 2^-24 of the total.
    margin_ = is_usable() ? total_ * 0x1p-23f * (depths_ + 12 + roundings) : kInfinity<float>;
    return total_;
  }

  // Otherwise it can tell no draw.
  bool is_usable() const {
    return total_ > 0x1p-100f && total_ < 0x1p100f;
  }

  // For one uniform that is cut to 24 bits. It is -1 if it cannot tell.
  MYLIB_INLINE int pick(float uniform) const {
    const float point = uniform * total_;
    // Floats that are not negative order as their bits do.
    using Bits = int32_t __attribute__((may_alias));
    const int strand =
        (count_32_up_to(reinterpret_cast<const Bits*>(bases_), bit_cast<int32_t>(point)) - 1) &
        (kStrands - 1);
    const float rest = point - bases_[strand];
    const auto prefix = [&](int depth) { return prefixes_[lesser(depth, depths_ - 1)][strand]; };
    int depth = 0;
    MYLIB_UNROLL
    for (int step = kStrandLength / 2; step > 0; step /= 2) {
      depth += step & -int(prefix(depth + step - 1) < rest);
    }
    const float before = prefix(depth - (depth > 0)) * (depth > 0);
    return lesser(rest - before, prefix(depth) - rest) >= margin_ ? depth * kStrands + strand : -1;
  }

  // For uniforms that are cut to 24 bits. Only the first kWidth strands may have weight.
  template <int kWidth>
  MYLIB_INLINE Picks pick(Floats uniforms) const {
    const Floats points = uniforms * total_;
    Ints strands = {};
    Floats bases = {};
    MYLIB_UNROLL
    for (int step = kWidth / 2; step > 0; step /= 2) {
      const Floats next = look_up<kWidth>(bases_, strands + step);
      strands = next <= points ? strands + step : strands;
      bases = next <= points ? next : bases;
    }
    const Floats rests = points - bases;
    Floats nearest = rests;
    Floats gaps = rests;
    Ints indices = strands;
    for (int depth = 0; depth < (kWidth < kStrands ? 1 : depths_); ++depth) {
      gaps = look_up<kWidth>(prefixes_[depth], strands) - rests;
      indices += Ints(gaps) >> 31 & kStrands;
      nearest = lesser(nearest, Floats(Ints(gaps) & 0x7fffffff));
    }
    // The last gap is negative for a point past its strand's end.
    return {indices, ~lanes_reaching(lesser(nearest, gaps), margin_) & low_bits(kLanes<float>)};
  }

 private:
  static constexpr int kVectors = kStrands / kLanes<float>;

  template <int kDistance>
  static MYLIB_INLINE Floats moved_up(Floats lanes) {
    return shuffled(Floats{}, lanes, [](int lane) { return kLanes<float> + lane - kDistance; });
  }

  template <int kDistance = 1>
  static MYLIB_INLINE Floats running_sums(Floats lanes) {
    if constexpr (kDistance < kLanes<float>) {
      return running_sums<2 * kDistance>(lanes + moved_up<kDistance>(lanes));
    } else {
      return lanes;
    }
  }

  alignas(64) float prefixes_[kStrandLength][kStrands];
  alignas(64) float bases_[kStrands];
  int depths_;
  float total_;
  float margin_;
};

} // namespace mylib::cpu::MYLIB_ISA
