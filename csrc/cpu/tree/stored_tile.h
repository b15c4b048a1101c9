// A tile's buckets, kept for many draws.
//
// Each end is kept as a 30-bit fraction of the total, to compare with a uniform's leading bits:
// half the memory of doubles, and a strand is a few vector comparisons. About one draw in 300,000
// falls too near an end to tell. The caller then sums the tile again, so the samples are those of
// OpenTile.
#pragma once

#include "cpu/support/lane_math.h"
#include "cpu/support/quads.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"
#include "cpu/tree/tile.h"

namespace mylib::cpu::MYLIB_ISA {

class alignas(64) StoredTile {
 public:
  static constexpr int kUnsure = -1;

  struct Sums {
    double folded;
    double total;
  };

  // For each cell of fractions, a bucket at or shortly before the one drawn.
  class Guide {
   public:
    void fill(const StoredTile& tile) {
      std::fill_n(passed_, kCells, 0);
      for (int bucket = 0; bucket < kTile; ++bucket) {
        // Ends only leave their range under Note [Other writers].
        passed_[lesser<unsigned>(kCells, (tile.ends()[bucket] + 1u) >> kCellBits) + 1] = bucket + 1;
      }
      unsigned passed = 0;
      for (int cell = 0; cell < kCells; ++cell) {
        passed = greater<unsigned>(passed, passed_[cell]);
        passed_[cell] = passed;
      }
    }

    unsigned guess(int32_t fraction) const {
      return passed_[fraction >> kCellBits];
    }

   private:
    static constexpr int kCellBits = 20;
    static constexpr int kCells = 1 << (30 - kCellBits);

    // The number of buckets that surely end before each cell.
    uint16_t passed_[kCells + 2];
  };

  static int32_t fraction_of(uint64_t random_bits) {
    return random_bits >> 34;
  }

  // `guide` may be null.
  template <class Weight>
  Sums fill(const Weight* weights, int size, Guide* guide) {
    // Row d holds the strands' sums before depth d, so row d + 1 holds them through it.
    alignas(64) double prefixes[kStrandLength + 1][kStrands];
    StrandSums<Weight> strands;
    strands.add_tile(weights, size, [&](int depth) { strands.write(prefixes[depth]); });
    const int depths = round_up(divide_up(size, kStrands), kQuad);
    for (int depth = divide_up(size, kStrands); depth <= depths; ++depth) {
      strands.write(prefixes[depth]);
    }
    alignas(64) double bases[kStrands];
    const double total = strands.write_bases(bases);
    if (is_valid_total(total)) {
      const double boost = boost_of(total);
      for (int depth = 0; boost > 1 && depth <= depths; ++depth) {
        for (double& sum : depth == 0 ? bases : prefixes[depth]) {
          sum *= boost;
        }
      }
      write_ends(prefixes + 1, depths, bases, 0x1p30 / (total * boost));
      if (guide) {
        std::fill_n(fractions_ + kStrands + kTile, kLanes<int32_t>, -2);
        guide->fill(*this);
      }
    }
    return {is_valid_total(total) ? strands.fold() : total, total};
  }

  // The index in the tile, or kUnsure: first across the strands, then down one.
  __attribute__((noinline)) int search(int32_t fraction) const {
    return search_strand(strand_of(fraction), fraction);
  }

  // Its two steps. Many draws overlap better if all take the first before any takes the second.
  MYLIB_INLINE int strand_of(int32_t fraction) const {
    return count_32_up_to(fractions_, fraction) - 1;
  }

  Ints strands_of(Ints fractions) const {
    Ints strands = broadcast(kStrands - 1);
    MYLIB_UNROLL
    for (int strand = 0; strand < kStrands - 1; ++strand) {
      strands += fractions_[strand] > fractions;
    }
    return strands;
  }

  // The strands' own ends lie where strand -1 would.
  MYLIB_INLINE void prefetch_strand(int strand) const {
    prefetch_ahead(ends() + strand * kStrandLength, kStrandLength * sizeof(int32_t), 0);
  }

  MYLIB_INLINE int search_strand(int strand, int32_t fraction) const {
    const int32_t* own = ends() + strand * kStrandLength;
    // A fraction past the strand's end wraps round, and fails the check.
    const int64_t depth = count_32_up_to(own, fraction) & (kStrandLength - 1);
    if (own[depth - 1] < fraction - 1 && own[depth] > fraction + 1) [[likely]] {
      return depth * kStrands + strand;
    }
    return kUnsure;
  }

  MYLIB_INLINE void prefetch_from(unsigned guess) const {
    __builtin_prefetch(ends() + guess);
    __builtin_prefetch(ends() + guess + kLanes<int32_t> - 1);
  }

  // As `search`, but mostly with one vector of ends from the guess on.
  MYLIB_INLINE int search_from(unsigned guess, int32_t fraction) const {
    const Ints near = load(ends() + guess);
    const uint64_t surely_above = lanes_above(near, fraction + 1);
    if (surely_above != 0 && surely_above == lanes_above(near, fraction - 2)) [[likely]] {
      const unsigned bucket = guess + __builtin_ctzll(surely_above);
      return bucket % kStrandLength * kStrands + bucket / kStrandLength;
    }
    return search(fraction);
  }

 private:
  const int32_t* ends() const {
    return fractions_ + kStrands;
  }

  // `depths` is a multiple of kQuad.
  void write_ends(
      const double (*prefixes)[kStrands], int depths, const double* bases, double scale) {
    for (int strand = 0; strand < kStrands; strand += kLanes<int32_t>) {
      const Doubles base = Doubles::at(bases + strand);
      for (int depth = 0; depth < depths; depth += kQuad) {
        Ints rows[kQuad];
        for (int next = 0; next < kQuad; ++next) {
          const Doubles ends = base + Doubles::at(prefixes[depth + next] + strand);
          rows[next] = ends.map([=](auto end) { return end * scale; }).truncated();
        }
        store_columns(fractions_ + kStrands + strand * kStrandLength + depth, kStrandLength, rows);
      }
    }
    for (int strand = 0; strand < kStrands; ++strand) {
      int32_t* own = fractions_ + kStrands + strand * kStrandLength;
      const Quad<int32_t> end = Quad<int32_t>{} + own[depths - 1];
      fractions_[strand] = end[0];
      for (int depth = depths; depth < kStrandLength; depth += kQuad) {
        memcpy(own + depth, &end, sizeof end);
      }
    }
    fractions_[kStrands - 1] = -2;
  }

  // The ends of all strands but the last, a sentinel below every fraction, the buckets' ends, and
  // a vector of sentinels.
  int32_t fractions_[kStrands + kTile + kLanes<int32_t>];
};

} // namespace mylib::cpu::MYLIB_ISA
