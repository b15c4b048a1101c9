// A row of logits under its mask and filters, which every operator on logits starts from.
#pragma once

#include <bit>

#include "core/jobs/sample_logits.h"
#include "cpu/logits/threshold.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
struct LogitSource {
  using Weight = float;
  static constexpr double kWork = 3;

  LogitRow<Value> row;
  Tempering tempering;
  // Each tile's largest logit: if they are known, or where to write them.
  const Value* tile_tops = nullptr;
  Value* found_tops = nullptr;
  // With `tile_tops`, the row's.
  Value row_top = 0;
  // Where to write each tile's weighted depths, if they are wanted. See Note [Entropy].
  float* found_depths = nullptr;

  // Whether a tile may add to the root. Each level drops what lies 127 octaves below its own top.
  bool has_weight(int64_t tile) const {
    return !tile_tops ||
        (tile_tops[tile] >= row.threshold.value &&
         tempering.exponent(tile_tops[tile], row_top) > -128 * kMaxLevels);
  }

  bool cuts_ties(int64_t tile, int size) const {
    const int last_tie = row.threshold.from(tile * kTile).last_tie;
    return last_tie >= 0 && last_tie < size - 1;
  }

  Value least_kept(int64_t tile) const {
    const auto local = row.threshold.from(tile * kTile);
    return local.last_tie >= 0 ? local.value : next_above(local.value);
  }

  const float* leaf(int64_t tile, int size, float* __restrict weights, double& top) const {
    if (!has_weight(tile)) {
      top = tile_tops[tile] < row.threshold.value ? -kInfinity<double> : tile_tops[tile];
      return nullptr;
    }
    alignas(64) Value buffer[kTile];
    // Unless it cuts this tile's ties, the threshold is applied along with the exponential.
    const Value least = least_kept(tile);
    const Value* __restrict logits = load_tile(
        cuts_ties(tile, size) ? row : LogitRow<Value>{row.stored, row.mask}, tile, buffer);
    const Value own_top = tile_tops ? tile_tops[tile] : largest(logits, size);
    top = own_top;
    if (found_tops) {
      found_tops[tile] = own_top;
    }
    // The next tile arrives meanwhile, also if this one was copied.
    const char* stored = static_cast<const char*>(row.stored.data);
    const int bytes = row.stored.element_bytes();
    with_exponent(tempering, Tempering::origin(own_top), [&](auto exponent_of) {
      const auto kept = [=](Value logit) {
        const float weight = shared_exp2(exponent_of(logit));
        return logit < least ? 0 : weight;
      };
      int start = 0;
      for (; start + 64 <= size && !row.threshold.is_set(); start += 64) {
        prefetch_ahead(stored + (tile * kTile + start) * bytes, 64 * sizeof(Value));
        for (int lane = 0; lane < 64; ++lane) {
          weights[start + lane] = shared_exp2(exponent_of(logits[start + lane]));
        }
      }
      for (; start + 64 <= size; start += 64) {
        if (!any_of_64_reach(logits + start, least)) {
          for (int lane = 0; lane < 64; lane += kLanes<float>) {
            store(weights + start + lane, Vector<float>{});
          }
          continue;
        }
        for (int lane = 0; lane < 64; ++lane) {
          weights[start + lane] = kept(logits[start + lane]);
        }
      }
      for (; start < size; ++start) {
        weights[start] = kept(logits[start]);
      }
      if (found_depths) {
        found_depths[tile] = sum_depths(logits, weights, size, exponent_of);
      }
    });
    return weights;
  }

  template <class ExponentOf>
  static float sum_depths(
      const Value* logits, const float* weights, int size, ExponentOf exponent_of) {
    float sums[kStrands] = {};
    const auto add = [&](int start, int count) {
      for (int strand = 0; strand < count; ++strand) {
        const float exponent = exponent_of(logits[start + strand]);
        sums[strand] = add_weighted_depth(sums[strand], weights[start + strand], exponent);
      }
    };
    int start = 0;
    for (; start + kStrands <= size; start += kStrands) {
      add(start, kStrands);
    }
    add(start, size - start);
    return fold_by_halves(sums);
  }

  // Zeros change no strand's sum, so only the few logits that are kept are weighed.
  bool sum_if_sparse(int64_t tile, Node& node) const {
    constexpr int kMostKept = kTile / 8;
    using Lane = std::conditional_t<sizeof(Value) == 4, int32_t, int64_t>;
    if (!row.threshold.is_set() || !has_weight(tile) || tile_size(row.length(), tile) < kTile ||
        cuts_ties(tile, kTile)) {
      return false;
    }
    alignas(64) Value buffer[kTile];
    const Value* logits = load_tile<Value>({row.stored, row.mask}, tile, buffer);
    const Value least = least_kept(tile);
    // Gives up at once on a tile that looks dense.
    if (2 * std::popcount(lanes_within(load(logits), least, kLargest<Value>)) > kLanes<Value>) {
      return false;
    }
    alignas(64) Value kept[kMostKept + 64 + kLanes<float>];
    Lane strands[kMostKept + 64 + kLanes<Value>];
    int count = 0;
    const bool are_few = for_each_64_reaching(logits, kTile, least, [&](int start) {
      for (int first = 0; first < 64; first += kLanes<Value>) {
        const Vector<Value> own = load(logits + start + first);
        const uint64_t chosen = lanes_within(own, least, kLargest<Value>);
        store_chosen(strands + count, lane_numbers<Lane>() + first % kStrands, chosen);
        count = store_chosen(kept + count, own, chosen) - kept;
      }
      return count <= kMostKept;
    });
    if (!are_few) {
      return false;
    }
    std::fill_n(kept + count, kLanes<float>, least);
    alignas(64) float weights[kMostKept + kLanes<float>];
    with_exponent(tempering, tile_tops[tile], [&](auto exponent_of) {
      for (int start = 0; start < count; start += kLanes<float>) {
        for (int lane = 0; lane < kLanes<float>; ++lane) {
          weights[start + lane] = shared_exp2(exponent_of(kept[start + lane]));
        }
      }
    });
    double sums[kStrands] = {};
    for (int place = 0; place < count; ++place) {
      sums[strands[place]] += weights[place];
    }
    node.sum = fold_by_halves(sums);
    node.top = tile_tops[tile];
    if (found_depths) {
      float depths[kStrands] = {};
      for (int place = 0; place < count; ++place) {
        const float exponent = tempering.exponent(kept[place], tile_tops[tile]);
        depths[strands[place]] =
            add_weighted_depth(depths[strands[place]], weights[place], exponent);
      }
      found_depths[tile] = fold_by_halves(depths);
    }
    return true;
  }

  double rescaled(Node node, double top) const {
    return tempering.rescaled(node, top);
  }
};

template <class Value>
class FilteredRow {
 public:
  FilteredRow(const LogitsJob& job, int64_t draws)
      : job_(job), tree_(job.length(), draws), finder_(tops_), source_{{}, Tempering(1)} {}

  // Only checks the row.
  bool check(int64_t row, const Row& values) {
    return job_.filters(row).is_valid && tops_.find({values, job_.token_mask(row)});
  }

  // Finds the threshold. A row without one is not read, so its root must be checked too.
  bool open(int64_t row, const Row& values) {
    filters_ = job_.filters(row);
    source_ = {{values, job_.token_mask(row)}, filters_.first_tempering()};
    has_tops_ = false;
    if (!filters_.is_valid || !filters_.has_threshold()) {
      return filters_.is_valid;
    }
    const double total = filters_.needs_total() ? root().sum : find_tops();
    if (!is_valid_total(total)) {
      return false;
    }
    source_.tempering = filters_.tempering;
    source_.row.threshold = finder_.find(filters_, total);
    return true;
  }

  // Checks the logits without weighing them. After it or `root`, the tops are known.
  bool find_tops() {
    if (!has_tops_ && tops_.find(source_.row)) {
      use_tops();
    }
    return has_tops_;
  }

  // The largest logit, and the kept weights' sum relative to it.
  Node root() {
    source_.found_tops = has_tops_ ? nullptr : tops_.expect(source_.row);
    tree_.build(source_);
    const Node found = tree_.root(source_);
    source_.found_tops = nullptr;
    if (!has_tops_ && is_valid_total(found.sum)) {
      use_tops();
    }
    return found;
  }

  // The same, and in that pass the row's weighted depths. See Note [Entropy].
  Node root_and_depths(uint64_t& depths) {
    const int64_t tiles = divide_up(job_.length(), kTile);
    source_.found_depths = tile_depths_.reserve(tiles);
    std::fill_n(source_.found_depths, tiles, 0);
    const Node found = root();
    source_.found_depths = nullptr;
    const Masses masses(job_.length());
    depths = 0;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const Node node = tiles == 1 ? found : tree_.leaf_node(tile);
      depths += depths_in_row(node, tile_depths_[tile], source_.tempering, found.top, masses);
    }
    return found;
  }

  // Returns the root. Nothing is drawn unless its total is valid.
  Node draw(Stream stream, const Draws& draws, int64_t row) {
    tree_.build(source_);
    return tree_.draw(source_, stream, draws, row);
  }

  // A finite value at or somewhat below the `count`-th largest logit. It needs the tops.
  Value bound_of_best(int64_t count) {
    const int64_t tiles = divide_up(job_.length(), kTile);
    if (2 * count <= tiles) {
      const Measure<Value> counting({Search::kCount}, tiles, 0);
      const Value low = -kLargest<Value>;
      const Crossing<Value> bound =
          selector_.select(tops_.of_tiles(), tiles, low, source_.row_top, count, counting);
      return bound.is_found ? bound.value : low;
    }
    Settings best = {};
    best.values[kTemperature] = best.values[kTopP] = 1;
    best.values[kTopK] = count;
    return finder_.find(Filters(best, {}, job_.length()), 0).value;
  }

  const Filters& filters() const {
    return filters_;
  }

  const LogitSource<Value>& source() const {
    return source_;
  }

  const Tops<Value>& tops() const {
    return tops_;
  }

 private:
  void use_tops() {
    has_tops_ = true;
    source_.tile_tops = tops_.of_tiles();
    source_.row_top = tops_.of_row();
  }

  const LogitsJob& job_;
  Tree<LogitSource<Value>> tree_;
  Tops<Value> tops_;
  ThresholdFinder<Value> finder_;
  ListSelector<Value> selector_;
  Buffer<float> tile_depths_;
  Filters filters_;
  LogitSource<Value> source_;
  bool has_tops_;
};

} // namespace mylib::cpu::MYLIB_ISA
