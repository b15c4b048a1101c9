// Finds each row's first tokens, by Note [Gumbel race] or by logit. A block screens each part of a
// long row, and in a later launch the row's own block merges the parts' lists. The few best logits
// lie in as many best tiles, so for those the row's block reads just these.
#pragma once

#include "core/gumbel.h"
#include "cuda/logits/logits.cuh"
#include "cuda/multinomial/key_bins.cuh"
#include "cuda/support/screening.cuh"

namespace mylib::cuda {

template <class Logit, bool kHasNoise>
struct TokenEntrants {
  using Value = Logit;

  LogitSource<Value> source;
  // These three are for the noise.
  Stream stream;
  double temperature;
  Value top;

  __device__ void load(int64_t first, Value* octet) const {
    const LogitRow<Value>& row = source.row;
    load_octet(row.stored, first, -kInfinity<Value>, octet);
    if (row.mask.data) {
      const int count = row.mask.covered(first, kCoarsePerBlock);
      const uint32_t allowed = row.mask.is_packed && count > 0
          ? row.mask.word(first / 32) >> first % 32
          : allowed_by_flags<kCoarsePerBlock, 1>(row.mask, first, count);
#pragma unroll
      for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
        octet[slot] = allowed & 1u << slot ? octet[slot] : -kInfinity<Value>;
      }
    }
    if (row.threshold.is_set()) {
      const auto threshold = row.threshold.from(first);
#pragma unroll
      for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
        octet[slot] = threshold.applied(octet[slot], slot);
      }
    }
  }

  __device__ PhiloxBlock coarse_bits(int64_t first) const {
    return kHasNoise ? stream.block(Purpose::kRaceCoarse, uint64_t(first) / kCoarsePerBlock)
                     : PhiloxBlock{};
  }

  __device__ float lateness(Value logit, float coarse) const {
    // About log2 of the noise, less the exponent.
    const float noise = bit_cast<int32_t>(coarse + 1) * 0x1p-23f;
    return kHasNoise ? fmaf(float(top - logit), source.tempering.scale, noise) : -float(logit);
  }

  __device__ auto gate(const Shortlist<Contender>& list) const {
    const bool is_full = list.is_full();
    const Value rival = is_full ? Value(list.last().logit) : -kLargest<Value>;
    if constexpr (kHasNoise) {
      // An extreme temperature is rare, and lets every token through.
      const Screen<Value> screen(
          source.tempering, rival, is_full ? list.last().exponential : kLargestExponential);
      const bool is_open = !source.tempering.is_ordinary();
      return [=](Value logit, float coarse, int64_t) {
        const float exponent = screen.tempering.ordinary_exponent(logit, rival);
        return (logit > -kInfinity<Value>)&(is_open | screen.admits(coarse, exponent));
      };
    } else {
      const int64_t rival_index = is_full ? list.last().index : kNowhere;
      // A later tie cannot enter.
      return [=, above = next_above(rival)](Value logit, float, int64_t first) {
        return logit >= (first < rival_index ? rival : above);
      };
    }
  }

  __device__ bool make(int64_t index, Contender& contender) const {
    const Value logit = source.row.filtered(index);
    contender = kHasNoise
        ? Contender::by_time(logit, index, temperature, stream, coarse_bits_of(stream, index))
        : Contender::by_logit(logit, index);
    return fabs(logit) < kInfinity<Value>;
  }
};

template <class Value, bool kHasNoise>
class Contenders {
 public:
  // `wanted` is at least 1. With noise the sampler needs its roots, and without, the leaves' nodes.
  Contenders(const LogitTree<Value>& tree, int64_t wanted, Launcher& launcher)
      : tree_(tree),
        takes_best_tiles_(!kHasNoise && wanted <= lesser(kMostBestTiles, tree.levels.tiles(0) / 2)),
        share_(round_up(kEntrantsPerWinner * lesser(wanted, length()), kScreenedAtOnce)),
        parts_(takes_best_tiles_ ? 1 : divide_up(length(), share_)),
        room_(
            launcher,
            lesser(wanted, length()),
            tree.rows() * parts_,
            threads_for(divide_up(length(), kEntrantsPerThread), kThreads)),
        tile_room_(launcher, lesser(wanted, kMostBestTiles), 1, room_.grid.threads),
        lists_(launcher, parts_ > 1 ? tree.rows() * parts_ : 0, room_.wanted) {}

  // Launches a kernel that calls `for_each_row`, and before that once more if rows have parts.
  template <auto kKernel, class Task>
  static void launch(Task task, Launcher& launcher) {
    Contenders& own = task.contenders;
    Grid grid = own.room_.grid;
    if (own.parts_ > 1) {
      launcher.launch<kKernel>(grid, task);
    }
    own.is_last_launch_ = true;
    grid.blocks = lesser(grid.blocks, own.tree_.rows());
    launcher.launch<kKernel>(grid, task);
  }

  __device__ const LogitSampler<Value>& sampler() const {
    return tree_.sampler;
  }

  // In the last launch, calls use(row, sorted list) with a block for each row. A row that is known
  // to be bad has an empty list.
  template <class Use>
  __device__ void for_each_row(Use use) const {
    by_blocks(tree_.rows(), is_last_launch_ ? 1 : parts_, [&](int64_t row, int64_t part) {
      Shortlist<Contender> list(room_);
      if (is_last_launch_ && parts_ > 1) {
        lists_.merge(row * parts_, parts_, list);
      } else if (!kHasNoise && takes_best_tiles_) {
        list_from_best_tiles(row, list);
      } else if (!kHasNoise || is_valid_total(sampler().roots[row].sum)) {
        TokenEntrants<Value, kHasNoise> entrants = {sampler().source(row)};
        if constexpr (kHasNoise) {
          entrants.stream = sampler().job.seeding.stream(row);
          entrants.temperature = sampler().job.settings[kTemperature].at(row);
          entrants.top = sampler().roots[row].top;
        }
        screen_range(entrants, part * share_, lesser(length(), (part + 1) * share_), list);
      }
      is_last_launch_ ? use(row, list) : lists_.save(row * parts_ + part, list);
    });
  }

 private:
  static constexpr int64_t kMostBestTiles = 64;

  __device__ void list_from_best_tiles(int64_t row, Shortlist<Contender>& list) const {
    Shortlist<Arrival> best(tile_room_);
    best.offer(tree_.levels.tiles(0), [&](int64_t tile, Arrival& own) {
      own = {~Ordered<double>::of(tree_.nodes_of(row)[tile].top), tile};
      return true;
    });
    best.cut();
    // The tiles' tops are that many logits, so no lower one is wanted.
    const Value least = greater<Value>(-kLargest<Value>, Ordered<double>::value(~best.last().key));
    const int place = lane() * warps_in_block() + warp_in_block();
    const int64_t tiles = place < list.wanted() ? best[place].index : -1;
    const TokenEntrants<Value, false> entrants = {sampler().source(row)};
    for (int turn = 0; turn * warps_in_block() < list.wanted(); ++turn) {
      const int64_t tile = from_lane(tiles, turn);
      list.nominate(
          tile < 0 ? 0 : entrants.source.logits(tile).depths_from(least),
          [&](int depth) { return tile * kTile + depth * kStrands + lane(); },
          [&](int64_t index, Contender& own) { return entrants.make(index, own); });
    }
    list.cut();
  }

  MYLIB_INLINE int64_t length() const {
    return tree_.sampler.job.length();
  }

  LogitTree<Value> tree_;
  bool takes_best_tiles_;
  int64_t share_;
  int64_t parts_;
  ShortlistRoom<Contender> room_;
  // In the same shared memory.
  ShortlistRoom<Arrival> tile_room_;
  PartialLists<Contender> lists_;
  bool is_last_launch_ = false;
};

} // namespace mylib::cuda
