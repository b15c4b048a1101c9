// Note [Tiles], kept in memory for weights that change.
//
// Note [Sum tree]
// Each strand's weights lie together, and each tile keeps its strands' sums. So an update or a draw
// touches one strand and 32 sums a level. A sum is always made again from its terms, in the usual
// order: nothing drifts, and the samples are multinomial's.
//
// Where a tile would be shrunk, its stored sums are infinite, and so are those above it. Its real
// sums are then made from its entries each time. Exported programs hold this layout.
#pragma once

#include "core/tiles.h"

namespace mylib {

// The eight-byte cells of one tree.
struct SumTreeMemory {
  int64_t* cells;
  int64_t length;
  bool is_double;

  // Where each array starts. Cell 0 is the total.
  template <class Integer>
  struct Layout {
    Integer strand_sums;
    Integer shrunk_nodes;
    Integer nodes;
    Integer leaves;
    Integer end;
  };

  // An Integer may be a symbolic one.
  template <class Integer>
  static constexpr Layout<Integer> layout_for(
      Integer leaf_tiles, Integer all_tiles, bool is_double) {
    constexpr int64_t kLine = 8;
    const Integer shrunk_nodes = all_tiles * kStrands + kLine;
    const Integer nodes = shrunk_nodes + (all_tiles + (kLine - 1)) / kLine * kLine;
    const Integer leaves = nodes + (all_tiles - leaf_tiles) * kTile;
    return {
        kLine, shrunk_nodes, nodes, leaves, leaves + leaf_tiles * (is_double ? kTile : kTile / 2)};
  }

  MYLIB_INLINE Layout<int64_t> layout() const {
    const Levels levels(length);
    return layout_for(levels.tiles(0), levels.all_tiles(), is_double);
  }
};

// Strands are numbered through their level.
MYLIB_INLINE int64_t strand_of(uint64_t index) {
  return index / kTile * kStrands + index % kStrands;
}

MYLIB_INLINE int64_t index_in_strand(uint64_t strand, int depth) {
  return strand / kStrands * kTile + depth * kStrands + strand % kStrands;
}

// A draw's way through one tile: to a strand, and then down it.
struct Landing {
  int64_t strand;
  double base;
  double point;
  bool is_shrunk;
};

template <class Value>
class SumTree {
 public:
  Levels levels;

  explicit SumTree(const SumTreeMemory& memory) : levels(memory.length) {
    const auto layout = memory.layout();
    double* cells = reinterpret_cast<double*>(memory.cells);
    total_ = cells;
    strand_sums_ = cells + layout.strand_sums;
    shrunk_nodes_ = cells + layout.shrunk_nodes;
    nodes_ = cells + layout.nodes;
    leaves_ = reinterpret_cast<Value*>(cells + layout.leaves);
  }

  MYLIB_INLINE bool has_weight() const {
    return *total_ > 0;
  }

  MYLIB_INLINE Value& leaf(int64_t index) const {
    return leaves_[place_of(index)];
  }

  MYLIB_INLINE double* strand_sums(int level, int64_t tile) const {
    return strand_sums_ + (levels.first_tiles[level] + tile) * kStrands;
  }

  // Calls `use` with a pointer to a strand's entries.
  template <class Use>
  MYLIB_INLINE auto with_strand(int level, int64_t strand, Use use) const {
    return level == 0 ? use(leaves_ + strand * kStrandLength)
                      : use(nodes_of(level) + strand * kStrandLength);
  }

  // Goes through the strands and tiles above `count` changed leaves, from the bottom up, and has
  // `part` refresh them: the tree for its sums, or its TreeExtremes. An index of -1 is skipped.
  // for_each(n, body) calls body(0) to body(n - 1) in any order, and returns when all are done.
  template <class IndexAt, class ForEach, class Part>
  MYLIB_INLINE void refresh(
      int64_t count, IndexAt index_at, ForEach for_each, const Part& part) const {
    for (int level = 0; level < levels.count; ++level) {
      const int64_t tiles = levels.tiles(level);
      const auto entry_at = [&](int64_t item) { return index_at(item) >> level * kTileBits; };
      for_each(lesser(count, tiles * kStrands), [&](int64_t item) {
        if (count >= tiles * kStrands || entry_at(item) >= 0) {
          part.refresh_strand(level, count < tiles * kStrands ? strand_of(entry_at(item)) : item);
        }
      });
      for_each(lesser(count, tiles), [&](int64_t item) {
        if (count >= tiles || entry_at(item) >= 0) {
          part.refresh_tile(level, count < tiles ? entry_at(item) >> kTileBits : item);
        }
      });
    }
  }

  template <class ForEach, class Part>
  MYLIB_INLINE void refresh_all(ForEach for_each, const Part& part) const {
    refresh(kNowhere, [](int64_t) { return int64_t{0}; }, for_each, part);
  }

  MYLIB_INLINE void refresh_strand(int level, int64_t strand) const {
    strand_sums(level, 0)[strand] = with_strand(level, strand, [&](const auto* entries) {
      double sum = 0;
      double heaviest = 0;
      for (int depth = 0; depth < kStrandLength; ++depth) {
        sum += entries[depth];
        heaviest = greater<double>(heaviest, entries[depth]);
      }
      const bool is_huge =
          kMayShrink && level == 0 && WeightScale::for_heaviest(heaviest).is_shrunk;
      return is_huge ? kInfinity<double> : sum;
    });
  }

  MYLIB_INLINE void refresh_tile(int level, int64_t tile) const {
    const double sum = fold_by_halves(strand_sums(level, tile));
    double unshrunk = sum;
    if (is_mark_of_shrinking(sum)) {
      double sums[kStrands];
      write_shrunk_sums(level, tile, sums);
      const double shrunk = fold_by_halves(sums);
      shrunk_nodes_[levels.first_tiles[level] + tile] = shrunk;
      unshrunk = shrunk / WeightScale::kShrink;
    }
    if (level + 1 < levels.count) {
      nodes_of(level + 1)[place_of(tile)] = sum;
    } else {
      *total_ = unshrunk;
    }
  }

  MYLIB_INLINE Landing land(int level, int64_t tile, double uniform) const {
    double bases[kStrands];
    double total = write_bases(strand_sums(level, tile), bases);
    const bool is_shrunk = is_mark_of_shrinking(total);
    if (is_shrunk) {
      double sums[kStrands];
      write_shrunk_sums(level, tile, sums);
      total = write_bases(sums, bases);
    }
    const double point = point_in_buckets(uniform, total);
    const int strand = strand_at(bases, point);
    return {tile * kStrands + strand, bases[strand], point, is_shrunk};
  }

  // The index in the level. Its bounds only matter if the cells were written to from outside.
  MYLIB_INLINE int64_t pick(int level, const Landing& landing) const {
    const auto walk = [&](auto weight_at) {
      double prefix = 0;
      int passed = 0;
      MYLIB_UNROLL
      for (int depth = 0; depth + 1 < kStrandLength; ++depth) {
        prefix += weight_at(depth);
        passed += landing.base + prefix <= landing.point;
      }
      return lesser(index_in_strand(landing.strand, passed), levels.lengths[level] - 1);
    };
    if (landing.is_shrunk) {
      return walk([&](int depth) { return shrunk_weight(level, landing.strand, depth); });
    }
    return with_strand(level, landing.strand, [&](const auto* entries) {
      return walk([&](int depth) { return entries[depth]; });
    });
  }

  // How far through the bucket of the entry that `pick` gave the point lies, as a uniform.
  MYLIB_INLINE double remainder(int level, const Landing& landing, int64_t index) const {
    double before = 0;
    double through = 0;
    for (int depth = 0; depth <= index % kTile / kStrands; ++depth) {
      before = through;
      through += landing.is_shrunk ? shrunk_weight(level, landing.strand, depth)
                                   : entry(level, landing.strand, depth);
    }
    const double start = landing.base + before;
    const double width = landing.base + through - start;
    // Among subnormal sums the point was rounded down, so it stands for the middle of its step.
    const double boost = boost_of(width);
    const double passed = (landing.point - start) * boost + (boost > 1 ? 0x1p-875 : 0);
    return lesser(kLargestUniform, greater(0.0, passed / (width * boost)));
  }

 private:
  static constexpr int kTileBits = 10;
  static_assert(1 << kTileBits == kTile);
  static constexpr bool kMayShrink = std::is_same_v<Value, double>;

  static MYLIB_INLINE bool is_mark_of_shrinking(double sum) {
    return kMayShrink && sum == kInfinity<double>;
  }

  static MYLIB_INLINE int64_t place_of(uint64_t index) {
    return strand_of(index) * kStrandLength + index % kTile / kStrands;
  }

  // The entries of a level above the leaves.
  MYLIB_INLINE double* nodes_of(int level) const {
    return nodes_ + (levels.first_tiles[level] - levels.tiles(0)) * kTile;
  }

  MYLIB_INLINE double entry(int level, int64_t strand, int depth) const {
    return with_strand(
        level, strand, [&](const auto* entries) -> double { return entries[depth]; });
  }

  MYLIB_INLINE double shrunk_weight(int level, int64_t strand, int depth) const {
    const WeightScale scale = {true};
    const double own = entry(level, strand, depth);
    if (level == 0 || !is_mark_of_shrinking(own)) {
      return scale.applied(own);
    }
    const int64_t tile = lesser(index_in_strand(strand, depth), levels.lengths[level] - 1);
    return shrunk_nodes_[levels.first_tiles[level - 1] + tile];
  }

  MYLIB_INLINE void write_shrunk_sums(int level, int64_t tile, double* sums) const {
    for (int own = 0; own < kStrands; ++own) {
      sums[own] = 0;
      for (int depth = 0; depth < kStrandLength; ++depth) {
        sums[own] += shrunk_weight(level, tile * kStrands + own, depth);
      }
    }
  }

  double* total_;
  double* strand_sums_;
  // By tile, where its node is infinite.
  double* shrunk_nodes_;
  double* nodes_;
  Value* leaves_;
};

template <class Use>
auto with_sum_tree(const SumTreeMemory& memory, Use use) {
  return memory.is_double ? use(SumTree<double>(memory)) : use(SumTree<float>(memory));
}

} // namespace mylib
