// A row of logits under its mask and threshold, and the passes that a Tree makes over it.
#pragma once

#include <bit>
#include <cassert>

#include "cpu/logits/rough_sums.h"
#include "cpu/logits/tops.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"
#include "cpu/tree/tile.h"

namespace mylib::cpu::MYLIB_ISA {

// The few logits that a tile keeps, in order. Zeros change no strand's sum, so the others need no
// weights.
template <class Value>
class KeptLogits {
 public:
  explicit KeptLogits(Value least) : least_(least) {}

  // Takes the next block that keeps some. Returns whether they are still few.
  MYLIB_INLINE bool add(const Value* logits) {
    for_each_match(
        logits, kBlock, [&](auto logit) { return logit >= least_; },
        [&](int index) {
          strands_[count_] = index % kStrands;
          logits_[count_++] = logits[index];
        });
    return count_ <= kMost;
  }

  // The tile's sum, and its weighted depths unless `depths` is null. That must hold 0 before.
  double sum(Tempering tempering, Value top, float* depths) {
    if (count_ == 1) {
      // That is the top, at weight 1 and depth 0.
      return 1;
    }
    std::fill_n(logits_ + count_, kLanes<float>, least_);
    alignas(64) float exponents[kMost + kLanes<float>];
    alignas(64) float weights[kMost + kLanes<float>];
    with_exponents(tempering, top, [&](auto exponents_of) {
      for (int start = 0; start < count_; start += kLanes<float>) {
        const Floats own = exponents_of(load_logits(logits_ + start));
        store(exponents + start, own);
        store(weights + start, exp2_of_lanes(own));
      }
    });
    if (depths) {
      float sums[kStrands] = {};
      for (int place = 0; place < count_; ++place) {
        float& own = sums[strands_[place]];
        own = add_weighted_depth(own, weights[place], exponents[place]);
      }
      *depths = fold_by_halves(sums);
    }
    double sums[kStrands] = {};
    for (int place = 0; place < count_; ++place) {
      sums[strands_[place]] += weights[place];
    }
    return fold_by_halves(sums);
  }

 private:
  static constexpr int kMost = 32;

  Value least_;
  int count_ = 0;
  alignas(64) Value logits_[kMost + kBlock + kLanes<float>];
  int16_t strands_[kMost + kBlock];
};

template <class Value>
struct LogitSource {
  using Weight = float;
  static constexpr double kWork = 3;

  LogitRow<Value> row;
  Tempering tempering;
  // The largest logits of the tiles, of the row, and perhaps of the blocks. Only if `has_tops`.
  bool has_tops = false;
  const Value* tile_tops = nullptr;
  Value row_top = 0;
  const Value* block_tops = nullptr;

  // Whether a tile may add to the root. Each level drops what lies 127 octaves below its own top.
  bool has_weight(int64_t tile) const {
    return !has_tops ||
        (tile_tops[tile] >= row.threshold.value &&
         tempering.exponent(tile_tops[tile], row_top) > -128 * kMaxLevels);
  }
};

// What a pass over the row gives.
enum class Sums {
  kExact,
  // See Note [Rough sums].
  kRough,
  // Exact, and each tile's top, if the source lacks them.
  kWithTops,
  // Those, and each tile's weighted depths. See Note [Entropy].
  kWithDepths,
};

// One pass of a Tree over a LogitSource. Threads may share it, each with tiles of its own.
template <class Value, Sums kSums = Sums::kExact>
class LogitPass : private LogitSource<Value> {
  using Source = LogitSource<Value>;
  using Source::row, Source::tempering, Source::has_tops, Source::tile_tops, Source::block_tops,
      Source::has_weight;

 public:
  explicit LogitPass(
      const Source& source, Value* found_tops = nullptr, float* found_depths = nullptr)
      : Source(source), found_tops_(found_tops), found_depths_(found_depths) {}

  const float* leaf(int64_t tile, int size, float* weights, double& top) {
    if (!has_weight(tile)) {
      top = weightless_top(tile);
      return nullptr;
    }
    alignas(64) Value buffer[kTile];
    const Loaded own = load_leaf(tile, size, buffer);
    top = own.top;
    weigh(own, weights);
    return weights;
  }

  void leaf_nodes(int64_t begin, int64_t end, Node* nodes) {
    if (has_tops) {
      std::fill(nodes + begin, nodes + end, Node{0, -kInfinity<double>});
      for_each_tile_reaching(tile_tops, begin, end, row.threshold.value, [&](int64_t tile) {
        nodes[tile] = leaf_node(tile, tile_size(row.length(), tile));
        return true;
      });
      return;
    }
    for (int64_t tile = begin; tile < end;) {
      const Node node = nodes[tile] = leaf_node(tile, tile_size(row.length(), tile));
      ++tile;
      if constexpr (std::is_same_v<Value, float> && kSums == Sums::kRough) {
        if (sums_roughly(node.top)) {
          tile = sum_run_roughly(row, tempering, node.top, tile, end, nodes);
        }
      }
    }
  }

  void rescale(const Node* nodes, int count, double top, double* __restrict weights) const {
    with_exponent(tempering, Tempering::origin(top), [&](auto exponent_of) {
      for (int index = 0; index < count; ++index) {
        weights[index] = nodes[index].sum * shared_exp2(exponent_of(nodes[index].top));
      }
    });
  }

 private:
  static constexpr int kVectors = kStrands / kLanes<float>;

  // Unless it cuts the tile's ties, the threshold is not yet applied.
  struct Loaded {
    int64_t tile;
    const Value* logits;
    int size;
    Value top;
  };

  Node leaf_node(int64_t tile, int size) {
    if (!has_weight(tile)) {
      return {0, weightless_top(tile)};
    }
    alignas(64) Value buffer[kTile];
    const Value least = least_kept(tile);
    const bool may_be_sparse = row.threshold.is_set() && size == kTile && !cuts_ties(tile, size);
    Node node;
    if (may_be_sparse && block_tops) {
      const auto load_block = [&](int start) {
        return load_part(unfiltered(), tile * kTile + start, kBlock, buffer);
      };
      if (sum_if_sparse(tile, blocks_reaching(block_tops, tile, least), load_block, node)) {
        return node;
      }
    }
    const Loaded own = load_leaf(tile, size, buffer);
    if (may_be_sparse && !block_tops && !seems_dense(own.logits, least)) {
      const auto block_at = [&](int start) { return own.logits + start; };
      if (sum_if_sparse(tile, each_64_reaching(own.logits, kTile, least), block_at, node)) {
        return node;
      }
    }
    if constexpr (std::is_same_v<Value, float> && kSums == Sums::kRough) {
      if (sums_roughly(own.top)) {
        return {sum_roughly(own), own.top};
      }
    }
    alignas(64) float weights[kTile];
    weigh(own, weights);
    return {sum_weights(weights, size), own.top};
  }

  LogitRow<Value> unfiltered() const {
    return {row.stored, row.mask};
  }

  bool sums_roughly(Value top) const {
    return kSums == Sums::kRough && RoughWeights::suit(tempering, top);
  }

  double weightless_top(int64_t tile) const {
    return tile_tops[tile] < row.threshold.value ? -kInfinity<double> : tile_tops[tile];
  }

  bool cuts_ties(int64_t tile, int size) const {
    const int last_tie = row.threshold.from(tile * kTile).last_tie;
    return last_tie >= 0 && last_tie < size - 1;
  }

  Value least_kept(int64_t tile) const {
    const auto local = row.threshold.from(tile * kTile);
    return local.last_tie >= 0 ? local.value : next_above(local.value);
  }

  Loaded load_leaf(int64_t tile, int size, Value* buffer) {
    if (has_tops) {
      const Value* logits = load_tile(cuts_ties(tile, size) ? row : unfiltered(), tile, buffer);
      return {tile, logits, size, tile_tops[tile]};
    }
    Value top;
    const Value* logits = load_tile_and_top(row, tile, buffer, top);
    if constexpr (kSums >= Sums::kWithTops) {
      found_tops_[tile] = top;
    }
    return {tile, logits, size, top};
  }

  // `blocks` has a bit for each that keeps some, and block_at(start) gives its logits.
  template <class BlockAt>
  bool sum_if_sparse(int64_t tile, uint64_t blocks, BlockAt block_at, Node& node) {
    // Weighing the whole tile exactly costs more than roughly, so more blocks are then worth it.
    constexpr int kMostBlocksBesideExact = 13;
    assert(has_tops);
    if (sums_roughly(tile_tops[tile]) ? !are_few_blocks(blocks)
                                      : std::popcount(blocks) > kMostBlocksBesideExact) {
      return false;
    }
    KeptLogits<Value> kept(least_kept(tile));
    for (; blocks != 0; blocks &= blocks - 1) {
      if (!kept.add(block_at(std::countr_zero(blocks) * kBlock))) {
        return false;
      }
    }
    float* depths = kSums == Sums::kWithDepths ? found_depths_ + tile : nullptr;
    node = {kept.sum(tempering, tile_tops[tile], depths), tile_tops[tile]};
    return true;
  }

  // Calls use(start, which vector of strands, kept logits) through a tile, at whole depths, or
  // skip(start) for a block that keeps nothing. The next tile arrives meanwhile, also if this one
  // was copied.
  template <class Use, class Skip>
  MYLIB_INLINE void for_each_vector(Loaded own, Use use, Skip skip) const {
    const TileFetcher<Value> next(row.stored, own.tile);
    const Value least = least_kept(own.tile);
    const auto visit = [&](auto is_filtered) __attribute__((always_inline)) {
      for_each_block(
          own.logits, own.size, [&](int start, const Value* logits) __attribute__((always_inline)) {
            next.fetch_block(start);
            if (is_filtered && !any_of_64_reach(logits, least)) {
              return skip(start);
            }
            MYLIB_UNROLL
            for (int lane = 0; lane < kBlock; lane += kLanes<float>) {
              if (lane == kStrands && start + lane >= own.size) {
                break;
              }
              auto kept = load_logits(logits + lane);
              if (is_filtered) {
                kept = kept_if(kept, [=](auto logit) { return !(logit < least); });
              }
              use(start + lane, lane / kLanes<float> % kVectors, kept);
            }
          });
    };
    row.threshold.is_set() ? visit(std::true_type{}) : visit(std::false_type{});
  }

  // It may write zeros up to the end of the last block.
  __attribute__((noinline)) void weigh(Loaded own, float* __restrict weights) {
    const auto skip = [=](int start) {
      for (int lane = 0; lane < kBlock; lane += kLanes<float>) {
        store(weights + start + lane, Floats{});
      }
    };
    with_exponents(
        tempering, Tempering::origin(own.top),
        [&](auto exponents_of) __attribute__((always_inline)) {
          if (kSums != Sums::kWithDepths) {
            const auto write = [=](int start, int, auto logits) {
              store(weights + start, exp2_of_lanes(exponents_of(logits)));
            };
            return for_each_vector(own, write, skip);
          }
          Floats depths[kVectors] = {};
          const auto write = [&](int start, int vector, auto logits) {
            const Floats exponents = exponents_of(logits);
            const Floats weight = exp2_of_lanes(exponents);
            store(weights + start, weight);
            depths[vector] = add_weighted_depths(depths[vector], weight, exponents);
          };
          for_each_vector(own, write, skip);
          found_depths_[own.tile] = fold_strands(depths);
        });
  }

  __attribute__((noinline)) double sum_roughly(Loaded own) const
    requires std::is_same_v<Value, float>
  {
    const RoughWeights weights(tempering, own.top);
    Floats sums[kVectors] = {};
    const auto add = [&](int, int vector, Floats logits) {
      sums[vector] = weights.add(sums[vector], logits);
    };
    for_each_vector(own, add, [](int) {});
    return weights.total(fold_strands(sums));
  }

  static MYLIB_INLINE float fold_strands(const Floats (&sums)[kVectors]) {
    float own[kStrands];
    for (int vector = 0; vector < kVectors; ++vector) {
      store(own + vector * kLanes<float>, sums[vector]);
    }
    return fold_by_halves(own);
  }

  // As `sum_tile`, for weights at whole depths that cannot be negative.
  static double sum_weights(const float* weights, int size) {
    StrandSums<float> strands;
    for (int start = 0; start < size; start += kStrands) {
      strands.add_unchecked(weights + start);
    }
    return strands.fold();
  }

  Value* found_tops_;
  float* found_depths_;
};

} // namespace mylib::cpu::MYLIB_ISA
