// Sums and searches within one tile. See Note [Tiles].
#pragma once

#include <algorithm>

#include "core/tiles.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kStrandVectors = kStrands / kLanes<double>;

// The running sums of a tile's 32 strands.
template <class Weight>
struct StrandSums {
  Vector<double> sums[kStrandVectors];
  Vector<Weight> lowest = {};

  // GCC would clear `sums = {}` with a string instruction, which takes long to start.
  MYLIB_INLINE StrandSums() {
    MYLIB_UNROLL
    for (Vector<double>& sum : sums) {
      sum = Vector<double>{};
    }
  }

  MYLIB_INLINE void add_unchecked(const Weight* weights) {
    MYLIB_UNROLL
    for (int vector = 0; vector < kStrandVectors; vector += 2) {
      const Doubles own = Doubles::at(weights + vector * kLanes<double>);
      sums[vector] += own.low;
      sums[vector + 1] += own.high;
    }
  }

  MYLIB_INLINE void add(const Weight* weights) {
    add_unchecked(weights);
    Vector<Weight> low = load(weights);
    MYLIB_UNROLL
    for (int lane = kLanes<Weight>; lane < kStrands; lane += kLanes<Weight>) {
      low = minimum(low, load(weights + lane));
    }
    lowest = minimum(lowest, low);
  }

  // Sums a tile, and calls before(depth) ahead of each row of 32 weights.
  template <class Before>
  MYLIB_INLINE void add_tile(const Weight* weights, int size, Before before) {
    int depth = 0;
    for (; (depth + 1) * kStrands <= size; ++depth) {
      prefetch_ahead(weights + depth * kStrands, kStrands * sizeof(Weight));
      before(depth);
      add(weights + depth * kStrands);
    }
    if (depth * kStrands < size) {
      Weight padded[kStrands];
      for (int lane = 0; lane < kStrands; lane += kLanes<Weight>) {
        const int start = lesser(depth * kStrands + lane, size);
        store(padded + lane, load_first(weights + start, size - start, Weight{0}));
      }
      before(depth);
      add(padded);
    }
    if (lane_bits(lowest < 0) != 0) {
      sums[0] += kNan;
    }
  }

  MYLIB_INLINE void write(double* to) const {
    for (int vector = 0; vector < kStrandVectors; ++vector) {
      store(to + vector * kLanes<double>, sums[vector]);
    }
  }

  MYLIB_INLINE double fold() const {
    double own[kStrands];
    write(own);
    return fold_by_halves(own);
  }

  MYLIB_INLINE double write_bases(double* bases) const {
    double own[kStrands];
    write(own);
    return mylib::write_bases(own, bases);
  }
};

template <class Weight>
double sum_tile(const Weight* weights, int size) {
  StrandSums<Weight> strands;
  strands.add_tile(weights, size, [](int) {});
  return strands.fold();
}

// A tile that is summed for one draw, or a few, and searched by walking a strand.
template <class Weight>
class OpenTile {
 public:
  OpenTile(const Weight* weights, int size) : weights_(weights), size_(size) {
    StrandSums<Weight> strands;
    strands.add_tile(weights, size, [](int) {});
    total_ = strands.write_bases(bases_);
  }

  double total() const {
    return total_;
  }

  int pick(double uniform) const {
    const double point = point_in_buckets(uniform, total_);
    // The bounds on strand and index only matter if another thread writes to the input meanwhile.
    int index = std::min(strand_at(bases_, point), size_ - 1);
    const double base = bases_[index];
    double prefix = weights_[index];
    while (base + prefix <= point && index + kStrands < size_) {
      index += kStrands;
      prefix += weights_[index];
    }
    return index;
  }

 private:
  const Weight* weights_;
  int size_;
  double total_;
  double bases_[kStrands];
};

} // namespace mylib::cpu::MYLIB_ISA
