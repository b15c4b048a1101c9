// The arithmetic of the inverse CDF that both devices share.
//
// Note [Tiles]
// A tile is 1,024 weights. Strand s of a tile is its elements s, s + 32, ..., summed left to right
// in double: a warp's coalesced loads, and 32 vertical accumulators on a CPU.
//  - A tile's buckets run strand after strand. A bucket ends at the left-to-right sum of the
//    strands before it, plus its own strand's prefix. Ends never decrease, and a zero weight has no
//    width.
//  - A tile's node holds its strands' sum, folded by halves. Nodes are the weights of the level
//    above.
// A draw descends from the one tile at the top, with a fresh uniform at each level.
#pragma once

#include "core/philox.h"

namespace mylib {

constexpr int kStrands = 32;
constexpr int kStrandLength = 32;
constexpr int kTile = kStrands * kStrandLength;
constexpr int kMaxLevels = 4;
constexpr int64_t kMaxCategories = int64_t{1} << 40;

// `sum` is on a scale that `top` names: the tile's largest logit, or for weights whether they were
// shrunk. The level above brings its nodes to the scale of the largest `top` among them.
struct alignas(16) Node {
  double sum;
  double top;
};

// A tile with a huge float64 weight is shrunk, so that no sum at any level can overflow.
struct WeightScale {
  static constexpr double kHuge = 0x1p900;
  static constexpr double kShrink = 0x1p-128;

  bool is_shrunk = false;

  static MYLIB_INLINE WeightScale for_heaviest(double heaviest) {
    return {heaviest >= kHuge};
  }

  // A negative weight stays as it is, since shrinking could round it to a valid -0.
  MYLIB_INLINE double applied(double weight) const {
    return is_shrunk && weight > 0 ? weight * kShrink : weight;
  }

  MYLIB_INLINE double top() const {
    return is_shrunk;
  }

  static MYLIB_INLINE double rescaled(Node node, double top) {
    return node.top == top ? node.sum : node.sum * kShrink;
  }
};

// A negative weight is made to poison its sums with NaN, as NaN and infinity do by themselves.
MYLIB_INLINE bool is_valid_total(double total) {
  return total > 0 && total < kInfinity<double>;
}

MYLIB_INLINE int tile_size(int64_t length, int64_t tile) {
  return lesser<int64_t>(kTile, length - tile * kTile);
}

// The least power of two that holds it.
MYLIB_INLINE int width_of_tile(int size) {
  return 1 << bit_width(size - 1);
}

// These three work on the sums of a tile's strands.
template <class Sum>
MYLIB_INLINE Sum fold_by_halves(const Sum* sums) {
  Sum halves[kStrands / 2];
  for (int strand = 0; strand < kStrands / 2; ++strand) {
    halves[strand] = sums[strand] + sums[strand + kStrands / 2];
  }
  MYLIB_UNROLL
  for (int half = kStrands / 4; half > 0; half /= 2) {
    for (int strand = 0; strand < half; ++strand) {
      halves[strand] += halves[strand + half];
    }
  }
  return halves[0];
}

// Writes where each strand's buckets start, and returns where the last one ends.
MYLIB_INLINE double write_bases(const double* sums, double* bases) {
  double total = 0;
  MYLIB_UNROLL
  for (int strand = 0; strand < kStrands; ++strand) {
    bases[strand] = total;
    total += sums[strand];
  }
  return total;
}

MYLIB_INLINE int strand_at(const double* bases, double point) {
  int64_t passed = 0;
  for (int strand = 0; strand < kStrands; ++strand) {
    passed += bases[strand] <= point;
  }
  return greater<int>(passed - 1, 0);
}

// Level 0 is the row. Each level has one weight for each tile of the level below.
struct Levels {
  int count = 0;
  int64_t lengths[kMaxLevels + 1] = {};
  // Where each level's tiles start, when a row's tiles are numbered through all levels.
  int64_t first_tiles[kMaxLevels + 1] = {};

  MYLIB_INLINE explicit Levels(int64_t length) {
    lengths[0] = length;
    do {
      lengths[count + 1] = divide_up(lengths[count], kTile);
      first_tiles[count + 1] = first_tiles[count] + lengths[count + 1];
      ++count;
    } while (lengths[count] > 1);
  }

  MYLIB_INLINE int64_t tiles(int level) const {
    return lengths[level + 1];
  }

  MYLIB_INLINE int64_t all_tiles() const {
    return first_tiles[count];
  }
};

// One block serves two levels.
MYLIB_INLINE Purpose purpose_of_level(int level) {
  return level < 2 ? Purpose::kLowLevels : Purpose::kHighLevels;
}

MYLIB_INLINE uint64_t bits_of_level(PhiloxBlock block, int level) {
  return level % 2 == 0 ? block.low : block.high;
}

MYLIB_INLINE double uniform_of_level(PhiloxBlock block, int level) {
  return unit_interval(bits_of_level(block, level));
}

// What a total is first multiplied by, so that it is not too small to divide by. That is exact.
MYLIB_INLINE double boost_of(double total) {
  return total > 0x1p-900 ? 1 : 0x1p200;
}

// Note [Last bucket set to 1]
// Torch7 kept its cumulative distribution in double and set the last bucket to 1, so that no
// uniform fell off the end. This is that fix without the divisions: the last bucket of positive
// weight ends at `total` exactly, and the point returned is always below it. A draw takes the first
// bucket that ends above the point, so u = 0 also passes over leading zero weights.
MYLIB_INLINE double point_in_buckets(double uniform, double total) {
  if (total >= 0x1p-900) {
    // Rounds to less than total even for the largest uniform, 1 - 2^-53.
    return uniform * total;
  }
  // Subnormal sums are exact, but the product would round to their coarse grid: round it down.
  const double enlarged = uniform * (total * 0x1p200);
  const double point = enlarged * 0x1p-200;
  return point * 0x1p200 > enlarged ? bit_cast<double>(bit_cast<uint64_t>(point) - 1) : point;
}

} // namespace mylib
