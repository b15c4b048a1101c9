// The levels of tiles over one row, and draws that descend them. See Note [Tiles].
#pragma once

#include <cassert>

#include "core/jobs/job.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/random.h"
#include "cpu/support/read.h"
#include "cpu/tree/rough_tile.h"
#include "cpu/tree/stored_tile.h"

namespace mylib::cpu::MYLIB_ISA {

// How the draws of a group find their entries in one level's tiles.
enum class Lookup {
  // Nothing is stored, so each sums its tile's weights again.
  kSumAgain,
  // First the strand, and then the entry in it.
  kStrands,
  // The same for a level of one tile, whose strands a vector of draws finds together.
  kStrandsInLanes,
  // From the guess of the tile's guide.
  kGuided,
};

// A Source has a type `Weight`, and a relative `kWork` a weight. A `source` turns a row into those:
//   const Weight* leaf(int64_t tile, int size, Weight* buffer, double& top);
//   void rescale(const Node* nodes, int count, double top, double* weights) const;
// `leaf` may return null for a tile of zeros, in a row of several tiles. An optional
// `leaf_nodes(begin, end, nodes)` gives those tiles' nodes, which can be cheaper than weights.
template <class Source>
class Tree {
 public:
  static constexpr double kWorkPerSearch = 50;

  Tree() = default;

  Tree(int64_t length, int64_t draws) {
    fit(length, draws);
  }

  // `draws` is the same in every call.
  void fit(int64_t length, int64_t draws) {
    if (length == levels_.lengths[0]) {
      return;
    }
    levels_ = Levels(length);
    if (levels_.count > 1) {
      nodes_.reserve(levels_.all_tiles());
    }
    for (int level = 0; level < levels_.count; ++level) {
      const int64_t tiles = levels_.tiles(level);
      const bool is_stored = draws > std::max<int64_t>(kDrawsToStore, kDrawsPerTileToStore * tiles);
      const bool is_guided = draws > kDrawsPerTileToGuide * tiles && tiles <= kMostTilesToGuide;
      assert(is_stored || !is_guided);
      lookups_[level] = !is_stored ? Lookup::kSumAgain
          : is_guided              ? Lookup::kGuided
          : tiles == 1             ? Lookup::kStrandsInLanes
                                   : Lookup::kStrands;
      // The guides follow the tiles, so that both get the same huge pages.
      const int64_t guide_bytes = is_guided ? tiles * sizeof(StoredTile::Guide) : 0;
      const int64_t room = tiles + divide_up(guide_bytes, sizeof(StoredTile));
      stored_[level] = is_stored ? memory_[level].reserve(room) : nullptr;
      guides_[level] =
          is_guided ? reinterpret_cast<StoredTile::Guide*>(stored_[level] + tiles) : nullptr;
    }
  }

  // Reads the row, but for the top tile. For a row of one tile that is left to `draw`.
  void build(auto&& source) {
    build_below(source, levels_.count - 1, 0);
  }

  // For a row of several tiles, after `build`.
  Node leaf_node(int64_t tile) const {
    return nodes_[tile];
  }

  // A tile's weights, on the scale of its own top, after `build`.
  void copy_weights(auto&& source, int level, int64_t tile, double* to) const {
    double top;
    bool has_weight = false;
    with_weights(source, level, tile, top, [&](auto* weights, int size) {
      std::copy_n(weights, size, to);
      has_weight = true;
    });
    std::fill_n(to, has_weight ? 0 : tile_size(levels_.lengths[level], tile), 0);
    seal(to);
  }

  // The top tile's total and scale, after `build`.
  Node root(auto&& source) const {
    Node root = {};
    with_weights(source, levels_.count - 1, 0, root.top, [&](auto* weights, int size) {
      root.sum = OpenTile(weights, size).total();
    });
    return root;
  }

  // For `draw_from_rough`: what share of the row a draw sums again, on average, for each unit of
  // the margin. It is infinite unless draws walk down several levels.
  double share_in_doubt() const {
    double share = levels_.count > 1 ? 0 : kInfinity<double>;
    for (int level = 1; level < levels_.count; ++level) {
      const double tiles = levels_.tiles(level);
      share += is_stored(level) ? kInfinity<double> : 2 * levels_.lengths[level] / (tiles * tiles);
    }
    return share;
  }

  // Returns the root, after `build`. Nothing is drawn unless its total is valid.
  Node draw(auto&& source, Stream stream, const Draws& draws, int64_t row) {
    const int top_level = levels_.count - 1;
    int64_t* indices = draws.of_row(row);
    Node root = {};
    with_weights(source, top_level, 0, root.top, [&](auto* weights, int size) {
      if (is_stored(top_level)) {
        root.sum = store_tile(top_level, 0, weights, size).total;
        return;
      }
      const OpenTile top(weights, size);
      root.sum = top.total();
      for (int64_t column = 0; column < draws.count && is_valid_total(root.sum); ++column) {
        const uint64_t number = draws.number(column);
        const int index = top.pick(uniform_at(stream, number, top_level));
        indices[column] = walk_down(source, stream, number, top_level - 1, index);
      }
    });
    if (is_stored(top_level) && is_valid_total(root.sum)) {
      const double work = is_stored(0) ? kWorkPerSearch : kTile * Source::kWork;
      parallel_for(draws.count, work, [&](int64_t begin, int64_t end) {
        for (int64_t column = begin; column < end; column += kDrawsAtOnce) {
          const int count = std::min<int64_t>(kDrawsAtOnce, end - column);
          draw_group(source, stream, draws.number(column), draws.step, count, indices + column);
        }
      });
    }
    return root;
  }

  // As `draw`, after a `build` whose shares of any tile are only right to within `margin`. Where a
  // uniform lies that near the end of a bucket, what is below that tile is built again, from this
  // source. Returns false if a total is not valid.
  bool draw_from_rough(
      auto&& source, Stream stream, const Draws& draws, int64_t row, double margin) {
    for (int64_t column = 0; column < draws.count; ++column) {
      const uint64_t number = draws.number(column);
      int64_t tile = 0;
      int level = levels_.count - 1;
      for (; level > 0; --level) {
        assert(!is_stored(level));
        const double uniform = uniform_at(stream, number, level);
        bool is_valid = false;
        int index = -1;
        double top;
        with_weights(source, level, tile, top, [&](auto* weights, int size) {
          const OpenTile own(weights, size);
          is_valid = is_valid_total(own.total());
          if (is_valid && uniform >= margin && uniform + margin < 1) {
            const int first = own.pick(uniform - margin);
            index = first == own.pick(uniform + margin) ? first : -1;
          }
        });
        if (!is_valid) {
          return false;
        }
        if (index < 0) {
          build_below(source, level, tile);
          break;
        }
        tile = tile * kTile + index;
      }
      draws.of_row(row)[column] = walk_down(source, stream, number, level, tile);
    }
    return true;
  }

 private:
  // Enough for their cache misses to overlap, and a whole number of vectors of random bits.
  static constexpr int kDrawsAtOnce = 144;
  // Storing a tile costs about as much as summing it twice more, or a dozen walks down it.
  static constexpr int kDrawsPerTileToStore = 2;
  static constexpr int kDrawsToStore = 12;
  // Filling a guide costs about what this many draws then save.
  static constexpr int kDrawsPerTileToGuide = 400;
  // Far outside the cache, a guide takes half as much memory again and saves little.
  static constexpr int kMostTilesToGuide = 1 << 15;
  // With no more than these, a level needs no prefetching.
  static constexpr int kTilesInCache = 32;

  static double uniform_at(Stream stream, uint64_t number, int level) {
    return uniform_of_level(stream.block(purpose_of_level(level), number), level);
  }

  // Makes the nodes of all the tiles that lie below one.
  void build_below(auto& source, int above, int64_t ancestor) {
    for (int level = 0; level < above; ++level) {
      const int shift = (above - level) * std::countr_zero(unsigned{kTile});
      const int64_t first = ancestor << shift;
      const int64_t count = std::min(levels_.tiles(level) - first, int64_t{1} << shift);
      parallel_for(count, kTile * Source::kWork, [&](int64_t begin, int64_t end) {
        if constexpr (requires { source.leaf_nodes(begin, end, nodes_.data()); }) {
          if (level == 0 && !is_stored(0)) {
            return source.leaf_nodes(first + begin, first + end, nodes_.data());
          }
        }
        for (int64_t tile = first + begin; tile < first + end; ++tile) {
          Node& node = nodes_[levels_.first_tiles[level] + tile];
          node.sum = 0;
          with_weights(source, level, tile, node.top, [&](auto* weights, int size) {
            node.sum = is_stored(level) ? store_tile(level, tile, weights, size).folded
                                        : sum_tile(weights, size);
          });
        }
      });
    }
  }

  // From a tile of some level down to the row. Level -1 has the row's entries.
  int64_t walk_down(auto& source, Stream stream, uint64_t number, int level, int64_t index) const {
    for (; level >= 0; --level) {
      assert(index < levels_.tiles(level));
      index = pick(source, level, index, uniform_at(stream, number, level));
    }
    return index;
  }

  bool is_stored(int level) const {
    return stored_[level] != nullptr;
  }

  template <class Weight>
  StoredTile::Sums store_tile(int level, int64_t tile, const Weight* weights, int size) {
    return stored_[level][tile].fill(
        weights, size, guides_[level] ? guides_[level] + tile : nullptr);
  }

  template <class Use>
  void with_weights(auto& source, int level, int64_t tile, double& top, Use use) const {
    const int size = tile_size(levels_.lengths[level], tile);
    if (level == 0) {
      alignas(64) typename Source::Weight buffer[kTile];
      if (const auto* weights = source.leaf(tile, size, buffer, top)) {
        use(weights, size);
      }
      return;
    }
    const Node* nodes = &nodes_[levels_.first_tiles[level - 1] + tile * kTile];
    alignas(64) double weights[kTile];
    std::transform(nodes, nodes + size, weights, [](Node node) { return node.top; });
    top = largest(weights, size);
    source.rescale(nodes, size, top, weights);
    use(static_cast<const double*>(weights), size);
  }

  // The tile that lies `ahead` tiles further on arrives meanwhile.
  __attribute__((noinline)) int64_t
  pick(auto& source, int level, int64_t tile, double uniform, int64_t ahead = 0) const {
    int32_t index = 0;
    double top;
    with_weights(source, level, tile, top, [&]<class Weight>(const Weight* weights, int size) {
      if constexpr (std::is_same_v<Weight, float>) {
        RoughTile rough;
        rough.fill(weights, size, ahead);
        if ((index = rough.pick(uniform)) >= 0) {
          return;
        }
      }
      index = OpenTile(weights, size).pick(uniform);
    });
    return tile * kTile + index;
  }

  void draw_group(
      auto& source, Stream stream, uint64_t first, uint64_t step, int count, int64_t* indices)
      const {
    // The low and high halves of the blocks, which serve an even level and the odd one above it.
    uint64_t halves[2][kDrawsAtOnce + kBlocksAtOnce];
    std::fill_n(indices, count, 0);
    for (int level = levels_.count - 1; level >= 0; --level) {
      const auto counters = counters_in_stream(stream, purpose_of_level(level), first, step);
      if (level % 2 == 1) {
        generate(stream.key, count, counters, [&](int at, Words low, Words high) {
          store(halves[0] + at, low);
          store(halves[1] + at, high);
        });
      } else if (level == levels_.count - 1) {
        generate(stream.key, count, counters, [&](int at, Words low, Words) {
          store(halves[0] + at, low);
        });
      }
      descend(source, level, halves[level % 2], count, indices);
    }
  }

  // Takes each draw from its tile of this level to an entry of that tile. Where that needs several
  // steps, each is taken for the whole group, so that the cache misses overlap.
  MYLIB_INLINE void descend(
      auto& source, int level, const uint64_t* bits, int count, int64_t* indices) const {
    const StoredTile* tiles = stored_[level];
    const StoredTile::Guide* guides = guides_[level];
    const bool is_cached = levels_.tiles(level) <= kTilesInCache;
    int32_t fractions[kDrawsAtOnce];
    int32_t guesses[kDrawsAtOnce];
    const auto each = [&](auto step) __attribute__((always_inline)) {
      for (int draw = 0; draw < count; ++draw) {
        step(draw);
      }
    };
    const auto land = [&](int draw, int index) {
      if (index == StoredTile::kUnsure) [[unlikely]] {
        indices[draw] = pick(source, level, indices[draw], unit_interval(bits[draw]));
      } else {
        indices[draw] = indices[draw] * kTile + index;
      }
    };
    const auto guess = [&](int draw) { return guides[indices[draw]].guess(fractions[draw]); };
    each([&](int draw) { fractions[draw] = StoredTile::fraction_of(bits[draw]); });
    switch (lookups_[level]) {
      case Lookup::kSumAgain:
        each([&](int draw) {
          const int64_t ahead = indices[lesser(draw + 1, count - 1)] - indices[draw];
          indices[draw] = pick(source, level, indices[draw], unit_interval(bits[draw]), ahead);
        });
        break;
      case Lookup::kStrandsInLanes:
        std::fill(fractions + count, fractions + round_up(count, kLanes<int32_t>), 0);
        for (int draw = 0; draw < count; draw += kLanes<int32_t>) {
          store(guesses + draw, tiles->strands_of(load(fractions + draw)));
        }
        each([&](int draw) { land(draw, tiles->search_strand(guesses[draw], fractions[draw])); });
        break;
      case Lookup::kStrands:
        // GCC deletes a call that only prefetches, unless it is inlined early. So these are loops.
        for (int draw = 0; !is_cached && draw < count; ++draw) {
          tiles[indices[draw]].prefetch_strand(-1);
        }
        each([&](int draw) {
          guesses[draw] = tiles[indices[draw]].strand_of(fractions[draw]);
          tiles[indices[draw]].prefetch_strand(guesses[draw]);
        });
        each([&](int draw) {
          land(draw, tiles[indices[draw]].search_strand(guesses[draw], fractions[draw]));
        });
        break;
      case Lookup::kGuided:
        if (is_cached) {
          each([&](int draw) {
            land(draw, tiles[indices[draw]].search_from(guess(draw), fractions[draw]));
          });
          break;
        }
        each([&](int draw) { guesses[draw] = guess(draw); });
        for (int draw = 0; draw < count; ++draw) {
          tiles[indices[draw]].prefetch_from(guesses[draw]);
        }
        each([&](int draw) {
          land(draw, tiles[indices[draw]].search_from(guesses[draw], fractions[draw]));
        });
    }
    // Only passed under Note [Other writers].
    const int64_t last = levels_.lengths[level] - 1;
    each([&](int draw) { indices[draw] = lesser(indices[draw], last); });
  }

  Levels levels_{0};
  Lookup lookups_[kMaxLevels] = {};
  Buffer<Node> nodes_;
  Buffer<StoredTile> memory_[kMaxLevels];
  // Null for a level whose tiles are summed again for each draw.
  StoredTile* stored_[kMaxLevels] = {};
  // Null for a level with too few draws a tile.
  StoredTile::Guide* guides_[kMaxLevels] = {};
};

} // namespace mylib::cpu::MYLIB_ISA
