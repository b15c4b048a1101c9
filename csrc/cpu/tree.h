// The levels of tiles over one row, and draws that descend them. See Note [Tiles].
#pragma once

#include "../jobs.h"
#include "random.h"
#include "runtime.h"
#include "tile.h"

namespace mylib::cpu::MYLIB_ISA {

// A Source turns a row into weights. It has a type `Weight`, a relative `kWork` a weight, and
//   const Weight* leaf(int64_t tile, int size, Weight* buffer, double& top) const;
//   double rescaled(Node node, double top) const;
// `leaf` may return null for a tile of zeros, in a row of several tiles.
template <class Source>
class Tree {
 public:
  static constexpr double kWorkPerSearch = 60;

  Tree(int64_t length, int64_t draws) : levels_(length) {
    if (levels_.count > 1) {
      nodes_.reserve(levels_.all_tiles());
    }
    for (int level = 0; level < levels_.count; ++level) {
      // Storing a tile costs about as much as summing it twice more.
      if (draws > 2 * levels_.tiles(level)) {
        Stored& stored = stored_[level];
        stored.size = stored_size(levels_.lengths[level]);
        stored.starts.reserve(levels_.tiles(level) * stored.size);
        stored.totals.reserve(levels_.tiles(level));
      }
    }
  }

  // Reads the row, but for the top tile. For a row of one tile that is left to `draw`.
  void build(const Source& source) {
    for (int level = 0; level + 1 < levels_.count; ++level) {
      parallel_for(levels_.tiles(level), kTile * Source::kWork, [&](int64_t begin, int64_t end) {
        for (int64_t tile = begin; tile < end; ++tile) {
          Node& node = nodes_[levels_.first_tiles[level] + tile];
          node.sum = 0;
          with_weights(source, level, tile, node.top, [&](auto* weights, int size) {
            node.sum = stored_[level].size ? store(level, tile, weights, size).folded
                                           : sum_tile(weights, size);
          });
        }
      });
    }
  }

  // The top tile's total and scale, after `build`.
  Node root(const Source& source) const {
    Node root = {};
    with_weights(source, levels_.count - 1, 0, root.top, [&](auto* weights, int size) {
      root.sum = OpenTile(weights, size).total();
    });
    return root;
  }

  // Returns the root, after `build`. Nothing is drawn unless its total is valid.
  Node draw(const Source& source, Stream stream, const Draws& draws, int64_t row) {
    const int top_level = levels_.count - 1;
    int64_t* indices = draws.of_row(row);
    Node root = {};
    with_weights(source, top_level, 0, root.top, [&](auto* weights, int size) {
      if (stored_[top_level].size) {
        root.sum = store(top_level, 0, weights, size).total;
        return;
      }
      const OpenTile top(weights, size);
      root.sum = top.total();
      for (int64_t column = 0; column < draws.count && is_valid_total(root.sum); ++column) {
        const auto uniform = [&](int level) {
          const Block block = stream.block(purpose_of_level(level), draws.number(column));
          return uniform_of_level(block, level);
        };
        indices[column] = top.pick(uniform(top_level));
        for (int level = top_level - 1; level >= 0; --level) {
          indices[column] = pick(source, level, indices[column], uniform(level));
        }
      }
    });
    if (stored_[top_level].size && is_valid_total(root.sum)) {
      const double work = stored_[0].size ? kWorkPerSearch : kTile * Source::kWork;
      parallel_for(draws.count, work, [&](int64_t begin, int64_t end) {
        for (int64_t column = begin; column < end; column += kBatch) {
          const int count = std::min<int64_t>(kBatch, end - column);
          draw_batch(source, stream, draws.number(column), draws.step, count, indices + column);
        }
      });
    }
    return root;
  }

 private:
  static constexpr int kBatch = 144;

  struct Stored {
    // Doubles a tile, or 0 if this level's tiles are summed again for each draw.
    int size = 0;
    Buffer<double> starts;
    Buffer<double> totals;
  };

  template <class Use>
  void with_weights(const Source& source, int level, int64_t tile, double& top, Use use) const {
    const int size = tile_size(levels_.lengths[level], tile);
    if (level == 0) {
      alignas(64) typename Source::Weight buffer[kTile];
      if (const auto* weights = source.leaf(tile, size, buffer, top)) {
        use(weights, size);
      }
      return;
    }
    const Node* nodes = &nodes_[levels_.first_tiles[level - 1] + tile * kTile];
    top = -kInfinity<double>;
    for (int index = 0; index < size; ++index) {
      top = greater(top, nodes[index].top);
    }
    alignas(64) double weights[kTile];
    for (int index = 0; index < size; ++index) {
      weights[index] = source.rescaled(nodes[index], top);
    }
    use(static_cast<const double*>(weights), size);
  }

  template <class Weight>
  StoredSums store(int level, int64_t tile, const Weight* weights, int size) {
    Stored& stored = stored_[level];
    const StoredSums sums = store_tile(weights, size, stored.size, &stored.starts[tile * stored.size]);
    stored.totals[tile] = sums.total;
    return sums;
  }

  int64_t pick(const Source& source, int level, int64_t tile, double uniform) const {
    int index = 0;
    double top;
    with_weights(source, level, tile, top, [&](auto* weights, int size) {
      index = OpenTile(weights, size).pick(uniform);
    });
    return tile * kTile + index;
  }

  void draw_batch(
      const Source& source,
      Stream stream,
      uint64_t first,
      uint64_t step,
      int count,
      int64_t* indices) const {
    Block blocks[kBatch + kBlocksAtOnce];
    // The spare searches that round the batch up look for point 0 in tile 0.
    const int searches = round_up(count, kSearchesAtOnce);
    int64_t places[kBatch];
    double points[kBatch];
    std::fill_n(places, searches, 0);
    for (int level = levels_.count - 1; level >= 0; --level) {
      if (level == levels_.count - 1 || level % 2 == 1) {
        fill_blocks(stream, purpose_of_level(level), first, step, 0, count, blocks);
      }
      const Stored& stored = stored_[level];
      if (!stored.size) {
        for (int draw = 0; draw < count; ++draw) {
          places[draw] = pick(source, level, places[draw], uniform_of_level(blocks[draw], level));
        }
        continue;
      }
      for (int draw = 0; draw < count; ++draw) {
        const double total = stored.totals[places[draw]];
        points[draw] = point_in_buckets(uniform_of_level(blocks[draw], level), total);
        places[draw] *= kTile;
      }
      std::fill(places + count, places + searches, 0);
      std::fill(points + count, points + searches, 0);
      for (int draw = 0; draw < count; draw += kSearchesAtOnce) {
        bisect(stored.starts.data(), stored.size, points + draw, places + draw);
      }
    }
    std::copy_n(places, count, indices);
  }

  Levels levels_;
  Buffer<Node> nodes_;
  Stored stored_[kMaxLevels];
};

} // namespace mylib::cpu::MYLIB_ISA
