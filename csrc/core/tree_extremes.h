// The smallest positive weight of a SumTree, and its largest.
//
// They are kept for each strand and each tile of every level of Note [Sum tree], in memory of their
// own, since the layout of the tree's cells is a stored format. That memory starts with the two
// results, as doubles.
#pragma once

#include "core/sum_tree.h"

namespace mylib {

// How many eight-byte cells that memory has.
inline int64_t cells_of_extremes(const SumTreeMemory& tree) {
  return 2 + Levels(tree.length).all_tiles() * (kStrands + 1) * (tree.is_double ? 2 : 1);
}

template <class Value>
class TreeExtremes {
 public:
  // With null for `cells`, there are none to keep.
  MYLIB_INLINE TreeExtremes(const SumTree<Value>& tree, int64_t* cells)
      : tree_(tree), results_(reinterpret_cast<double*>(cells)) {}

  MYLIB_INLINE bool are_kept() const {
    return results_ != nullptr;
  }

  MYLIB_INLINE const void* of_leaf_strand(int64_t strand) const {
    return of_strands(0) + strand;
  }

  // These two make one pair of extremes again, from those below it.
  MYLIB_INLINE void refresh_strand(int level, int64_t strand) const {
    of_strands(level)[strand] = find_in_strand(level, strand);
  }

  MYLIB_INLINE void refresh_tile(int level, int64_t tile) const {
    of_tiles(level)[tile] = find_in_tile(level, tile);
    if (level == tree_.levels.count - 1) {
      publish();
    }
  }

  // Whether its strand's extremes may change if a leaf gets this weight.
  MYLIB_INLINE bool may_change(int64_t index, Value weight) const {
    const Pair now = of_strands(0)[strand_of(index)];
    const Bits before = bit_cast<Bits>(tree_.leaf(index));
    const Bits after = bit_cast<Bits>(weight);
    return (Bits(before - 1) == now.least) | (before == now.greatest) |
        (Bits(after - 1) < now.least) | (after > now.greatest);
  }

  // Refreshes the pairs above a leaf, as far up as they change. `publish` must follow.
  MYLIB_INLINE void refresh_above(int64_t index) const {
    for (int level = 0; level < tree_.levels.count; ++level, index /= kTile) {
      const int64_t strand = strand_of(index);
      if (!of_strands(level)[strand].become(find_in_strand(level, strand)) ||
          !of_tiles(level)[index / kTile].become(find_in_tile(level, index / kTile))) {
        return;
      }
    }
  }

  MYLIB_INLINE void publish() const {
    const Pair root = of_tiles(tree_.levels.count - 1)[0];
    results_[0] = root.greatest == 0 ? kInfinity<Value> : bit_cast<Value>(Bits(root.least + 1));
    results_[1] = bit_cast<Value>(root.greatest);
  }

 private:
  using Bits = typename Ordered<Value>::Bits;

  // A stored weight has no sign bit, so its bits are in the order of its value. `least` holds them
  // less one, which makes a zero the greatest.
  struct alignas(8) Pair {
    Bits least = ~Bits{0};
    Bits greatest = 0;

    MYLIB_INLINE void merge(Pair other) {
      least = lesser(least, other.least);
      greatest = greater(greatest, other.greatest);
    }

    // Returns whether that is a change.
    MYLIB_INLINE bool become(Pair other) {
      const bool differs = (least != other.least) | (greatest != other.greatest);
      *this = other;
      return differs;
    }
  };

  MYLIB_INLINE Pair* of_strands(int level) const {
    return reinterpret_cast<Pair*>(results_ + 2) + tree_.levels.first_tiles[level] * kStrands;
  }

  MYLIB_INLINE Pair* of_tiles(int level) const {
    return of_strands(tree_.levels.count) + tree_.levels.first_tiles[level];
  }

  MYLIB_INLINE Pair find_in_strand(int level, int64_t strand) const {
    Pair own;
    if (level == 0) {
      const Value* leaves = &tree_.leaf(index_in_strand(strand, 0));
      for (int depth = 0; depth < kStrandLength; ++depth) {
        const Bits bits = bit_cast<Bits>(leaves[depth]);
        own.merge({Bits(bits - 1), bits});
      }
      return own;
    }
    const int64_t end = lesser(tree_.levels.tiles(level - 1), (strand / kStrands + 1) * kTile);
    for (int64_t tile = index_in_strand(strand, 0); tile < end; tile += kStrands) {
      own.merge(of_tiles(level - 1)[tile]);
    }
    return own;
  }

  MYLIB_INLINE Pair find_in_tile(int level, int64_t tile) const {
    Pair own;
    for (int strand = 0; strand < kStrands; ++strand) {
      own.merge(of_strands(level)[tile * kStrands + strand]);
    }
    return own;
  }

  SumTree<Value> tree_;
  double* results_;
};

} // namespace mylib
