// Finds each row's first tokens, by Note [Gumbel race] or by logit. A block screens each part of a
// long row, and in a later launch the row's own block merges the parts' lists.
#pragma once

#include "core/gumbel.h"
#include "cuda/logits/logits.cuh"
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
  // `wanted` is at least 1.
  Contenders(const LogitSampler<Value>& sampler, int64_t wanted, Launcher& launcher)
      : sampler_(sampler),
        share_(round_up(kEntrantsPerWinner * lesser(wanted, length()), kScreenedAtOnce)),
        parts_(divide_up(length(), share_)),
        room_(
            launcher,
            lesser(wanted, length()),
            sampler.job.rows.count * parts_,
            threads_for(divide_up(length(), kEntrantsPerThread), kThreads)),
        lists_(launcher, parts_ > 1 ? sampler.job.rows.count * parts_ : 0, room_.wanted) {}

  // Launches a kernel that calls `for_each_row`, and before that once more if rows have parts.
  template <auto kKernel, class Task>
  static void launch(Task task, Launcher& launcher) {
    Contenders& own = task.contenders;
    Grid grid = own.room_.grid;
    if (own.parts_ > 1) {
      launcher.launch<kKernel>(grid, task);
    }
    own.is_last_launch_ = true;
    grid.blocks = lesser(grid.blocks, own.sampler_.job.rows.count);
    launcher.launch<kKernel>(grid, task);
  }

  __device__ const LogitSampler<Value>& sampler() const {
    return sampler_;
  }

  // In the last launch, calls use(row, sorted list) with a block for each row. A row that is known
  // to be bad has an empty list.
  template <class Use>
  __device__ void for_each_row(Use use) const {
    by_blocks(
        sampler_.job.rows.count, is_last_launch_ ? 1 : parts_, [&](int64_t row, int64_t part) {
          Shortlist<Contender> list(room_);
          if (is_last_launch_ && parts_ > 1) {
            lists_.merge(row * parts_, parts_, list);
          } else if (!kHasNoise || is_valid_total(sampler_.roots[row].sum)) {
            TokenEntrants<Value, kHasNoise> entrants = {sampler_.source(row)};
            if constexpr (kHasNoise) {
              entrants.stream = sampler_.job.seeding.stream(row);
              entrants.temperature = sampler_.job.settings[kTemperature].at(row);
              entrants.top = sampler_.roots[row].top;
            }
            screen_range(entrants, part * share_, lesser(length(), (part + 1) * share_), list);
          }
          is_last_launch_ ? use(row, list) : lists_.save(row * parts_ + part, list);
        });
  }

 private:
  MYLIB_INLINE int64_t length() const {
    return sampler_.job.length();
  }

  LogitSampler<Value> sampler_;
  int64_t share_;
  int64_t parts_;
  ShortlistRoom<Contender> room_;
  PartialLists<Contender> lists_;
  bool is_last_launch_ = false;
};

} // namespace mylib::cuda
