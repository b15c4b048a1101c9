// A tile's buckets, kept for many draws.
//
// Each end is kept as a 30-bit fraction of the total, to compare with a uniform's leading bits:
// half the memory of doubles, and a strand is a few vector comparisons. About one draw in 300,000
// falls too near an end to tell. The caller then sums the tile again, so the samples are those of
// OpenTile.
#pragma once

#include "cpu/tree/tile.h"

namespace mylib::cpu::MYLIB_ISA {

class alignas(64) StoredTile {
 public:
  static constexpr int kUnsure = -1;

  struct Sums {
    double folded;
    double total;
  };

  static int32_t fraction_of(uint64_t random_bits) {
    return random_bits >> 34;
  }

  template <class Weight>
  Sums fill(const Weight* weights, int size, bool is_guided) {
    // Row d holds the strands' sums before depth d, so row d + 1 holds them through it.
    alignas(64) double prefixes[kStrandLength + 1][kStrands];
    StrandSums<Weight> strands;
    strands.add_tile(weights, size, [&](int depth) { strands.write(prefixes[depth]); });
    const int depths = divide_up(size, kStrands);
    strands.write(prefixes[depths]);
    alignas(64) double bases[kStrands];
    const double total = strands.write_bases(bases);
    if (is_valid_total(total)) {
      // A total too small to divide by is first enlarged, which is exact.
      const double boost = total > 0x1p-900 ? 1 : 0x1p200;
      for (int depth = 0; boost > 1 && depth <= depths; ++depth) {
        for (double& sum : depth == 0 ? bases : prefixes[depth]) {
          sum *= boost;
        }
      }
      write_ends(prefixes + 1, depths, bases, 0x1p30 / (total * boost));
      if (is_guided) {
        write_guide();
      }
    }
    return {is_valid_total(total) ? strands.fold() : total, total};
  }

  // The index in the tile, or kUnsure: first across the strands, then down one.
  int search(int32_t fraction) const {
    const int strand = count_32_up_to(fractions_, fraction) - 1;
    const int32_t* own = ends() + strand * kStrandLength;
    const int depth = std::min(count_32_up_to(own, fraction), kStrandLength - 1);
    if (own[depth - 1] < fraction - 1 && own[depth] > fraction + 1) [[likely]] {
      return depth * kStrands + strand;
    }
    return kUnsure;
  }

  // For a guided tile, a bucket at or shortly before the one drawn.
  unsigned guess(int32_t fraction) const {
    return guide_[fraction >> kCellBits];
  }

  void prefetch_from(unsigned guess) const {
    __builtin_prefetch(ends() + guess);
    __builtin_prefetch(ends() + guess + kLanes<int32_t> - 1);
  }

  // As `search`, but mostly with one vector of ends from the guess on.
  int search_from(unsigned guess, int32_t fraction) const {
    const Vector<int32_t> gaps = load(ends() + guess) - fraction;
    const uint64_t surely_above = lane_bits(gaps > 1);
    if (surely_above != 0 && surely_above == lane_bits(gaps > -2)) [[likely]] {
      const unsigned bucket = guess + __builtin_ctzll(surely_above);
      return bucket % kStrandLength * kStrands + bucket / kStrandLength;
    }
    return search(fraction);
  }

 private:
  using Doublex4 = double __attribute__((vector_size(32)));
  using Int32x4 = int32_t __attribute__((vector_size(16)));

  static constexpr int kCellBits = 20;
  static constexpr int kCells = 1 << (30 - kCellBits);

  const int32_t* ends() const {
    return fractions_ + kStrands;
  }

  // For each cell of fractions, the number of buckets that surely end before it.
  void write_guide() {
    std::fill_n(fractions_ + kStrands + kTile, kLanes<int32_t>, -2);
    std::fill_n(guide_, kCells, 0);
    for (int bucket = 0; bucket < kTile; ++bucket) {
      // Ends only leave their range under Note [Other writers].
      guide_[lesser<unsigned>(kCells, (ends()[bucket] + 1u) >> kCellBits) + 1] = bucket + 1;
    }
    unsigned passed = 0;
    for (int cell = 0; cell < kCells; ++cell) {
      passed = greater<unsigned>(passed, guide_[cell]);
      guide_[cell] = passed;
    }
  }

  // Transposes blocks of four depths by four strands.
  void write_ends(
      const double (*prefixes)[kStrands], int depths, const double* bases, double scale) {
    for (int strand = 0; strand < kStrands; strand += 4) {
      Doublex4 base;
      memcpy(&base, bases + strand, sizeof base);
      for (int depth = 0; depth < depths; depth += 4) {
        Int32x4 rows[4];
        for (int next = 0; next < 4; ++next) {
          Doublex4 prefix;
          memcpy(&prefix, prefixes[std::min(depth + next, depths - 1)] + strand, sizeof prefix);
          rows[next] = __builtin_convertvector((base + prefix) * scale, Int32x4);
        }
        const Int32x4 even[] = {interleave<0>(rows[0], rows[2]), interleave<1>(rows[0], rows[2])};
        const Int32x4 odd[] = {interleave<0>(rows[1], rows[3]), interleave<1>(rows[1], rows[3])};
        const Int32x4 columns[] = {
            interleave<0>(even[0], odd[0]), interleave<1>(even[0], odd[0]),
            interleave<0>(even[1], odd[1]), interleave<1>(even[1], odd[1])};
        for (int next = 0; next < 4; ++next) {
          const int bucket = (strand + next) * kStrandLength + depth;
          memcpy(fractions_ + kStrands + bucket, &columns[next], sizeof(Int32x4));
        }
      }
    }
    for (int strand = 0; strand < kStrands; ++strand) {
      int32_t* own = fractions_ + kStrands + strand * kStrandLength;
      const Int32x4 end = Int32x4{} + own[depths - 1];
      fractions_[strand] = end[0];
      for (int depth = round_up(depths, 4); depth < kStrandLength; depth += 4) {
        memcpy(own + depth, &end, sizeof end);
      }
    }
    fractions_[kStrands - 1] = -2;
  }

  // The ends of all strands but the last, a sentinel below every fraction, the buckets' ends, and
  // a vector of sentinels.
  int32_t fractions_[kStrands + kTile + kLanes<int32_t>];
  uint16_t guide_[kCells + 2];
};

} // namespace mylib::cpu::MYLIB_ISA
