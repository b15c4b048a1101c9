// Finds each row's first contenders: a block runs a heat over a share of the row, and then the
// row's own block runs the final.
#pragma once

#include "core/gumbel.h"
#include "cuda/logits/summary.cuh"
#include "cuda/support/shortlist.cuh"

namespace mylib::cuda {

template <class Value>
struct Heats {
  static constexpr int64_t kShortestShare = 4 * kThreads * kCoarsePerBlock;

  Summary<Value> summary;
  // By Note [Gumbel race], or else by logit.
  bool has_noise;
  ShortlistRoom<Contender> room;
  int64_t share;
  int64_t per_row;
  Contender* finalists = nullptr;
  int64_t* counts = nullptr;

  // `wanted` is at least 1.
  Heats(const Summary<Value>& summary, bool has_noise, int64_t wanted)
      : summary(summary),
        has_noise(has_noise),
        room(lesser(wanted, summary.job.length()), kThreads),
        share(round_up(8 * room.wanted, kShortestShare)),
        per_row(divide_up(summary.job.length(), share)) {}

  // Called by a whole block, for a valid row. The list comes sorted.
  __device__ Shortlist<Contender> run_final(int64_t row) const {
    Shortlist<Contender> list(room);
    for (int64_t first = 0; first < per_row * room.wanted; first += blockDim.x) {
      const int64_t place = first + threadIdx.x;
      const int64_t heat = place / room.wanted;
      const bool is_there =
          heat < per_row && place - heat * room.wanted < counts[row * per_row + heat];
      list.offer(is_there, [&](int) { return finalists[row * per_row * room.wanted + place]; });
    }
    list.cut();
    return list;
  }
};

template <class Value>
void launch_heats(const Heats<Value>& heats, const Launcher& launcher);

// Calls launch_final() while the finalists live.
template <class Value, class LaunchFinal>
void run_heats(Heats<Value>& heats, const Launcher& launcher, LaunchFinal launch_final) {
  const int64_t all = heats.summary.job.rows.count * heats.per_row;
  const Workspace workspace(
      launcher, array_of(heats.finalists, all * heats.room.wanted), array_of(heats.counts, all),
      array_of(heats.room.spilled, heats.room.spilled_count(heats.room.grid(all).blocks)));
  launch_heats(heats, launcher);
  launch_final();
}

} // namespace mylib::cuda
