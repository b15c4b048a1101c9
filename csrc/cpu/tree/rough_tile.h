// A tile of float weights, summed in float, in which a vector of draws is searched at once.
//
// The sums are rounded, so it cannot tell a draw that lies near the end of a bucket: about one in a
// hundred for a whole tile, and one in 40,000 for ten weights. The others are those of OpenTile.
#pragma once

#include "core/tiles.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/read.h"
#include "cpu/tree/tagged_ends.h"

namespace mylib::cpu::MYLIB_ISA {

class RoughTile {
 public:
  struct Picks {
    Ints indices;
    // A bit for each lane whose index is not to be used, and for all that lie past the vector.
    uint64_t unsure;
  };

  // For `pick_each`.
  static constexpr int kMostAtOnce = 64;

  // The tile that lies `ahead` tiles further on arrives meanwhile.
  MYLIB_INLINE void fill(const float* weights, int size, int64_t ahead = 1) {
    const int depths = divide_up(size, kStrands);
    const auto whole = [&](int start) {
      prefetch_ahead(weights + start, start % 16 == 0, ahead * kTile * sizeof(float));
      return load(weights + start);
    };
    sum(depths, 0, whole,
        [&](int start) { return load_first(weights + lesser(start, size), size - start, 0.0f); });
  }

  // With the totals of whole tiles for weights.
  MYLIB_INLINE void fill_above(const RoughTile* tiles, int count) {
    constexpr int kRoundingsOfTotal = kStrandLength + 6;
    const auto totals = [&](int start) {
      Floats own = {};
      for (int lane = 0; lane < lesser(kLanes<float>, count - start); ++lane) {
        own = lane_numbers<int32_t>() == lane ? broadcast(tiles[start + lane].total_) : own;
      }
      return own;
    };
    sum(divide_up(count, kStrands), kRoundingsOfTotal, totals, totals);
  }

  // Otherwise it can tell few draws or none.
  bool is_usable() const {
    return total_ > 0x1p-120f && total_ < 0x1p120f;
  }

  // Each draw has a tile of its own, and a uniform that is cut to 24 bits. An index is -1 if its
  // tile cannot tell. All draws take each step before any takes the next, so that they overlap.
  __attribute__((noinline)) static void pick_each(
      const RoughTile* const* tiles,
      const float* uniforms,
      int count,
      int32_t* __restrict indices) {
    using Bits = int32_t __attribute__((may_alias));
    int32_t lows[kMostAtOnce], highs[kMostAtOnce];
    for (int draw = 0; draw < count; ++draw) {
      const RoughTile& tile = *tiles[draw];
      const int32_t point = bit_cast<int32_t>(uniforms[draw] * tile.total_);
      indices[draw] =
          (count_32_up_to(reinterpret_cast<const Bits*>(tile.bases_), point) - 1) & (kStrands - 1);
    }
    for (int draw = 0; draw < count; ++draw) {
      const RoughTile& tile = *tiles[draw];
      const float rest = uniforms[draw] * tile.total_ - tile.bases_[indices[draw]];
      lows[draw] = bit_cast<int32_t>(rest - tile.margin_) & -kStrandLength;
      highs[draw] = bit_cast<int32_t>(rest + tile.margin_) | (kStrandLength - 1);
    }
    for (int draw = 0; draw < count; ++draw) {
      const RoughTile& tile = *tiles[draw];
      const Bits* ends = reinterpret_cast<const Bits*>(tile.ends_) + indices[draw];
      const int32_t low = lows[draw];
      for (uint64_t left = tile.depths_; left > 1; left -= left / 2) {
        const Bits* middle = ends + left / 2 * kStrands;
        ends =
            __builtin_expect_with_probability(middle[-kStrands] < low, true, 0.5) ? middle : ends;
      }
      const bool is_sure = low >= 0 &&
          uint32_t(highs[draw]) < bit_cast<uint32_t>(kInfinity<float>) && *ends > highs[draw];
      indices[draw] = is_sure ? (*ends & (kStrandLength - 1)) * kStrands + indices[draw] : -1;
    }
  }

  MYLIB_INLINE int pick(float uniform) const {
    const RoughTile* self = this;
    int32_t index;
    pick_each(&self, &uniform, 1, &index);
    return index;
  }

  // Calls use(first, size, Picks) for each vector of uniforms that are cut to 24 bits. Only the
  // first kWidth strands may have weight.
  template <int kWidth, class Use>
  MYLIB_INLINE void pick(const float* uniforms, int count, Use use) const {
    // Each step of a search waits for the one before, so several vectors take it together.
    constexpr int kTogether = kVectorBytes == 64 ? 4 : 2;
    int first = 0;
    for (; first + kTogether * kLanes<float> <= count; first += kTogether * kLanes<float>) {
      pick_vectors<kWidth, kTogether>(uniforms, first, kLanes<float>, use);
    }
    for (; first < count; first += kLanes<float>) {
      pick_vectors<kWidth, 1>(uniforms, first, lesser(kLanes<float>, count - first), use);
    }
  }

 private:
  using Search = EndSearch<std::bit_width(kStrandLength - 1u)>;
  static constexpr int kVectors = kStrands / kLanes<float>;

  // The last line comes from `last_at`. Each weight may have been rounded already.
  template <class WeightsAt, class LastAt>
  MYLIB_INLINE void sum(int depths, int roundings, WeightsAt weights_at, LastAt last_at) {
    Floats sums[kVectors];
    Floats lowest = {};
    const auto add_line = [&](int depth, auto load_at) __attribute__((always_inline)) {
      Floats low;
      MYLIB_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        const Floats own = load_at(depth * kStrands + vector * kLanes<float>);
        low = vector == 0 ? own : minimum(low, own);
        store(ends_[depth] + vector * kLanes<float>, Search::tagged(sums[vector] += own, depth));
      }
      lowest = minimum(lowest, low);
    };
    MYLIB_UNROLL
    for (Floats& sum : sums) {
      sum = Floats{};
    }
    for (int depth = 0; depth + 1 < depths; ++depth) {
      add_line(depth, weights_at);
    }
    add_line(depths - 1, last_at);
    Floats before = {};
    MYLIB_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const Floats through = running_sums(sums[vector]);
      store(bases_ + vector * kLanes<float>, before + moved_up<1>(through));
      before += through[kLanes<float> - 1];
    }
    depths_ = depths;
    total_ = lane_bits(lowest < 0) == 0 ? before[0] : float(kNan);
    // An end and a point are each rounded once for each depth, and under 12 times more, by up to
    // 2^-24 of the total. A subnormal product loses up to its last place.
    margin_ = total_ * (0x1p-23f * (depths + 12 + roundings)) + 0x1p-147f;
  }

  template <int kWidth, int kCount, class Use>
  MYLIB_INLINE void pick_vectors(const float* uniforms, int first, int size, Use use) const {
    Floats points[kCount];
    Ints strands[kCount];
    MYLIB_UNROLL
    for (int vector = 0; vector < kCount; ++vector) {
      points[vector] = load(uniforms + first + vector * kLanes<float>) * total_;
      strands[vector] = bases_[kWidth / 2] <= points[vector] ? broadcast(kWidth / 2) : Ints{};
    }
    MYLIB_UNROLL
    for (int step = kWidth / 4; step > 0; step /= 2) {
      MYLIB_UNROLL
      for (int vector = 0; vector < kCount; ++vector) {
        const Ints next = strands[vector] + step;
        strands[vector] = look_up<kWidth>(bases_, next) <= points[vector] ? next : strands[vector];
      }
    }
    Picks picks[kCount];
    MYLIB_UNROLL
    for (int vector = 0; vector < kCount; ++vector) {
      const Ints own = strands[vector];
      Search search(points[vector] - look_up<kWidth>(bases_, own), broadcast(margin_));
      search.scan(kWidth < kStrands ? 1 : depths_, [&](int depth) {
        return look_up<kWidth>(ends_[depth], own);
      });
      picks[vector] = {kWidth < kStrands ? own : search.tags() * kStrands + own, ~search.sure()};
    }
    MYLIB_UNROLL
    for (int vector = 0; vector < kCount; ++vector) {
      use(first + vector * kLanes<float>, size, picks[vector]);
    }
  }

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

  // From the start of their strands, and tagged with their depths.
  alignas(64) float ends_[kStrandLength][kStrands];
  alignas(64) float bases_[kStrands];
  int depths_;
  float total_;
  float margin_;
};

} // namespace mylib::cpu::MYLIB_ISA
