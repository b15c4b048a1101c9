// Finds the least logit that top-k, top-p and min-p keep. See Note [One threshold].
#pragma once

#include <functional>
#include <vector>

#include "core/filters.h"
#include "cpu/logits/load.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"

namespace mylib::cpu::MYLIB_ISA {

// Bins of falling weight, which narrow top-p's threshold down to the few logits of one bin. They
// steer the search and do not change its result.
struct NucleusBins {
  static constexpr int kCount = 1024;
  // Takes all that is so light that it hardly ever holds the threshold. Its mass is not summed.
  static constexpr int kLast = kCount - 1;

  float per_octave;

  NucleusBins(int64_t length, double top_p, double total)
      : per_octave(kLast / Masses::octaves_to_tail(length, top_p, total)) {}

  MYLIB_INLINE int of(float exponent) const {
    // Only a logit that was written since is above the top, or NaN.
    return lesser<float>(kLast, greater(0.0f, -exponent * per_octave));
  }
};

// The largest of the values with at least `needed` mass at or above it, or `otherwise`.
template <class Value, class MassOf>
Value select(Value* begin, Value* end, uint64_t needed, Value otherwise, MassOf mass_of) {
  while (begin < end) {
    Value* middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end, std::greater<>());
    uint64_t above = 0;
    for (const Value* value = begin; value < middle; ++value) {
      above += mass_of(*value);
    }
    if (above >= needed) {
      end = middle;
    } else if (above + mass_of(*middle) >= needed) {
      return *middle;
    } else {
      needed -= above + mass_of(*middle);
      begin = middle + 1;
    }
  }
  return otherwise;
}

template <class Value>
class ThresholdFinder {
 public:
  // Finds the largest logit of each strand and tile. Returns whether the row is valid.
  bool find_tops(const LogitRow<Value>& row) {
    row_ = row;
    tiles_ = divide_up(row.length(), kTile);
    strand_tops_.reserve(tiles_ * kStrands);
    tile_tops_.reserve(tiles_);
    parallel_for(tiles_, kTile, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        find_tops_of_tile(tile);
      }
    });
    top_ = *std::max_element(tile_tops(), tile_tops() + tiles_);
    return std::isfinite(top_);
  }

  const Value* tile_tops() const {
    return tile_tops_.data();
  }

  // `row_total` gives the sum of all weights, and is called only if top-p needs it.
  template <class RowTotal>
  Threshold<Value> threshold(const Filters& filters, Tempering tempering, RowTotal row_total) {
    const Masses masses(row_.length());
    const auto mass_of = [&](Value logit) { return masses.of(tempering.exponent(logit, top_)); };
    FilterChain<Value> chain(filters, row_.length(), top_);
    for (Search search = chain.next(); search.kind != Search::kNone; search = chain.next()) {
      const Value least = chain.threshold().value;
      if (search.kind == Search::kFirstBest) {
        chain.keep_ties_through(first_best());
      } else if (search.kind == Search::kCount) {
        chain.keep_from(top_k_threshold(search.amount));
      } else if (search.kind == Search::kMass) {
        std::erase_if(listed_, [&](Value logit) { return logit < least; });
        uint64_t total = 0;
        for (const Value logit : listed_) {
          total += mass_of(logit);
        }
        chain.keep_from(select_listed(Masses::needed(search.amount, total), least, mass_of));
      } else {
        const double total = row_total();
        uint64_t needed = Masses::needed(search.amount, total * masses.unit);
        if (row_.length() <= kMostToListWhole) {
          list_within(kKeepAll, top_);
        } else {
          const NucleusBins bins(row_.length(), search.amount, total);
          needed = list_crossing_bin(tempering, masses, bins, needed);
        }
        chain.keep_from(select_listed(needed, least, mass_of));
      }
    }
    return chain.threshold();
  }

 private:
  static constexpr Value kKeepAll = -kLargest<Value>;
  static constexpr int kMostToListWhole = 64;

  int64_t first_best() const {
    int64_t index = (std::find(tile_tops(), tile_tops() + tiles_, top_) - tile_tops()) * kTile;
    while (index + 1 < row_.length() && row_.unfiltered(index) != top_) {
      ++index;
    }
    return index;
  }

  // A NaN makes the tile's top +inf, which is invalid too.
  void find_tops_of_tile(int64_t tile) {
    constexpr int kVectors = kStrands / kLanes<Value>;
    const int size = tile_size(row_.length(), tile);
    alignas(64) Value buffer[kTile];
    const Value* logits = load_tile(row_, tile, buffer);
    Vector<Value> tops[kVectors];
    for (Vector<Value>& top : tops) {
      top = broadcast(-kInfinity<Value>);
    }
    auto is_nan = tops[0] != tops[0];
    int start = 0;
    for (; start + kStrands <= size; start += kStrands) {
      prefetch_ahead(logits + start, kStrands * sizeof(Value));
      for (int vector = 0; vector < kVectors; ++vector) {
        const Vector<Value> logit = load(logits + start + vector * kLanes<Value>);
        tops[vector] = greater(tops[vector], logit);
        is_nan |= logit != logit;
      }
    }
    Value* strand_tops = &strand_tops_[tile * kStrands];
    memcpy(strand_tops, tops, sizeof tops);
    bool has_nan = lane_bits(is_nan) != 0;
    for (int strand = 0; start + strand < size; ++strand) {
      strand_tops[strand] = greater(strand_tops[strand], logits[start + strand]);
      has_nan |= std::isnan(logits[start + strand]);
    }
    tile_tops_[tile] = has_nan ? kInfinity<Value> : largest(strand_tops, kStrands);
  }

  template <class MassOf>
  Value select_listed(uint64_t needed, Value otherwise, MassOf mass_of) {
    return select(listed_.data(), listed_.data() + listed_.size(), needed, otherwise, mass_of);
  }

  Value kth_listed(size_t k) {
    if (k > listed_.size()) {
      return kKeepAll;
    }
    std::nth_element(listed_.begin(), listed_.begin() + k - 1, listed_.end(), std::greater<>());
    return greater(listed_[k - 1], kKeepAll);
  }

  // Leaves every kept logit listed, among others.
  Value top_k_threshold(int64_t k) {
    // The k-th largest top of any disjoint groups is at most the k-th largest logit.
    const int64_t strands = tiles_ * kStrands;
    const int64_t groups = std::min(strands, round_up(4 * k, kStrands));
    listed_.assign(strand_tops_.data(), strand_tops_.data() + groups);
    for (int64_t start = groups; start < strands; start += groups) {
      for (int64_t group = 0; group < std::min(groups, strands - start); ++group) {
        listed_[group] = greater(listed_[group], strand_tops_[start + group]);
      }
    }
    list_within(kth_listed(k), top_);
    return kth_listed(k);
  }

  // Calls use(logits, size) for each tile with a logit of at least `least`.
  template <class Use>
  void for_each_tile(Value least, Use use) const {
    alignas(64) Value buffer[kTile];
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      if (tile_tops_[tile] >= least) {
        const int size = tile_size(row_.length(), tile);
        use(load_tile(row_, tile, buffer), size);
      }
    }
  }

  void list_within(Value low, Value high) {
    listed_.clear();
    for_each_tile(low, [&](const Value* logits, int size) {
      for_each_match(
          logits, size, [=](auto logit) { return (logit >= low) & (logit <= high); },
          [&](int64_t index) { listed_.push_back(logits[index]); });
    });
  }

  // The least finite logit whose bin is at most `bin`, as an Ordered integer.
  auto start_of_bin(Tempering tempering, NucleusBins bins, int bin) const {
    auto low = Ordered<Value>::of(kKeepAll);
    auto high = Ordered<Value>::of(top_) + 1;
    while (low < high) {
      const auto middle = low + (high - low) / 2;
      if (bins.of(tempering.exponent(Ordered<Value>::value(middle), top_)) <= bin) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  void weigh_tile(
      Tempering tempering,
      Masses masses,
      NucleusBins bins,
      const Value* logits,
      int size,
      uint64_t* bin_masses) const {
    alignas(64) float scaled[kTile];
    alignas(64) int32_t numbers[kTile];
    const Value top = top_;
    int heavy = 0;
    const auto write = [&](auto exponent_of) {
      for (int index = 0; index < size; ++index) {
        const float exponent = exponent_of(logits[index]);
        scaled[index] = masses.unrounded(exponent);
        numbers[index] = bins.of(exponent);
        heavy += numbers[index] < NucleusBins::kLast;
      }
    };
    if (tempering.is_ordinary()) {
      write([=](Value logit) { return tempering.ordinary_exponent(logit, top); });
    } else {
      write([=](Value logit) { return tempering.extreme_exponent(logit, top); });
    }
    const auto add = [&](int index) { bin_masses[numbers[index]] += int64_t(scaled[index]); };
    // Additions to the last bin are wasted, and wait for each other, but skipping them costs too.
    if (4 * heavy < 3 * size) {
      return for_each_match(numbers, size, [](auto bin) { return bin < NucleusBins::kLast; }, add);
    }
#pragma GCC unroll 8
    for (int index = 0; index < size; ++index) {
      add(index);
    }
  }

  // Lists the logits of the bin where the mass reaches `needed`. Returns what that bin must add.
  uint64_t list_crossing_bin(
      Tempering tempering, Masses masses, NucleusBins bins, uint64_t needed) {
    const auto start_of = [&](int bin) { return start_of_bin(tempering, bins, bin); };
    uint64_t bin_masses[NucleusBins::kCount] = {};
    for_each_tile(
        Ordered<Value>::value(start_of(NucleusBins::kLast - 1)), [&](auto* logits, int size) {
          weigh_tile(tempering, masses, bins, logits, size, bin_masses);
        });
    int crossing = 0;
    for (; crossing < NucleusBins::kLast && bin_masses[crossing] < needed; ++crossing) {
      needed -= bin_masses[crossing];
    }
    list_within(
        Ordered<Value>::value(start_of(crossing)),
        Ordered<Value>::value(start_of(crossing - 1) - 1));
    return needed;
  }

  LogitRow<Value> row_;
  int64_t tiles_;
  Value top_;
  Buffer<Value> strand_tops_;
  Buffer<Value> tile_tops_;
  std::vector<Value> listed_;
};

} // namespace mylib::cpu::MYLIB_ISA
