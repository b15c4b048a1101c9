// sample_logits by Note [Gumbel race].
#include "core/jobs/logit_race.h"

#include <mutex>

#include "cpu/logits/filtered_row.h"
#include "cpu/logits/shortlist.h"
#include "cpu/support/driver.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
class LogitRaceWorker {
 public:
  explicit LogitRaceWorker(const LogitRaceJob& job)
      : job_(job), row_(job, 0), winners_(std::min(job.draws.count, job.length())) {}

  bool serve(int64_t row, const Row& values) {
    job_.note_shortfall(row, 0);
    const bool is_open = row_.open(row, values);
    const Node root = is_open && job_.logprobs ? row_.root() : Node{1, 0};
    if (!is_open || !is_valid_total(root.sum) || !row_.find_tops()) {
      const bool is_padded = job_.pads_empty_row(row) && is_empty(row);
      mask_columns(job_, row, is_padded ? 0 : job_.draws.count, 1);
      return is_padded;
    }
    race(job_.locate(row).stream);
    const int64_t count = winners_.count();
    if (count < job_.draws.count && job_.on_shortfall == OnShortfall::kError) {
      job_.note_shortfall(row, count);
      return false;
    }
    const LogitSource<Value>& source = row_.source();
    const Contender* winners = winners_.sorted();
    for (int64_t column = 0; column < count; ++column) {
      job_.draws.of_row(row)[column] = winners[column].index;
      if (job_.logprobs) {
        job_.write_logprob(source.row, source.tempering, root, row, column);
      }
    }
    if (job_.on_shortfall != OnShortfall::kFill) {
      mask_columns(job_, row, count, 1);
      return true;
    }
    int64_t column = count;
    for (int64_t token = 0; token < job_.length() && column < job_.draws.count; ++token) {
      if (source.row.filtered(token) == -kInfinity<Value>) {
        job_.write_filler(row, column++, token);
      }
    }
    return column == job_.draws.count;
  }

 private:
  bool is_empty(int64_t row) const {
    Inspection inspection;
    inspect_entries(job_, row, 0, job_.length(), 1, inspection);
    return inspection.first_bad == kNowhere && inspection.drawable == 0;
  }

  void race(Stream stream) {
    const LogitSource<Value>& source = row_.source();
    // So many tokens come no later than the least of them can, which spares a row that rises.
    const Value rival =
        job_.draws.count == 1 ? source.row_top : row_.bound_of_best(job_.draws.count);
    const Screen<Value> first_screen(source.tempering, rival);
    winners_.clear();
    const int64_t tiles = row_.tops().tiles();
    // Each thread fills a list of its own, which only pays while that is short beside its tiles.
    const Parts parts(tiles, job_.draws.count <= tiles ? 4 * kTile : 0);
    if (parts.count() == 1) {
      return race_tiles(stream, first_screen, 0, tiles, winners_);
    }
    std::mutex merging;
    parts.run([&](int64_t, int64_t begin, int64_t end) {
      Shortlist own(job_.draws.count);
      race_tiles(stream, first_screen, begin, end, own);
      const std::lock_guard lock(merging);
      std::for_each_n(own.sorted(), own.count(), [&](Contender one) { winners_.offer(one); });
    });
  }

  void race_tiles(
      Stream stream,
      const Screen<Value>& first_screen,
      int64_t begin,
      int64_t end,
      Shortlist& winners) const {
    const LogitSource<Value>& source = row_.source();
    const double temperature = row_.filters().settings[kTemperature];
    Screen<Value> screen = first_screen;
    for (int64_t tile = begin; tile < end; ++tile) {
      const Value top = source.tile_tops[tile];
      if (top < source.row.threshold.value || !first_screen.admits_logit(0, top)) {
        continue;
      }
      const int size = tile_size(job_.length(), tile);
      alignas(64) Value buffer[kTile];
      const Value* __restrict logits = load_tile(source.row, tile, buffer);
      const CoarseBits coarse(stream, tile, size, logits);
      alignas(64) int32_t is_admitted[kTile];
      with_exponent(screen.tempering, screen.rival, [&, own = screen](auto exponent_of) {
        for (int index = 0; index < size; ++index) {
          is_admitted[index] = own.admits(coarse[index], exponent_of(logits[index]));
        }
      });
      for_each_match(
          is_admitted, size, [](auto flag) { return flag != 0; },
          [&](int index) {
            const Value logit = logits[index];
            // Only a logit that was written since is not finite.
            if (std::isfinite(logit) && first_screen.admits_logit(coarse[index], logit) &&
                screen.admits_logit(coarse[index], logit) &&
                winners.offer(
                    Contender::by_time(
                        logit, tile * kTile + index, temperature, stream, coarse[index]))) {
              screen =
                  Screen<Value>(source.tempering, winners.last().logit, winners.last().exponential);
            }
          });
    }
  }

  const LogitRaceJob& job_;
  FilteredRow<Value> row_;
  Shortlist winners_;
};

} // namespace

template <>
Fault run(const LogitRaceJob& job) {
  return serve_by_dtype<LogitRaceWorker>(job, 6.0 * job.length() + 500.0 * job.draws.count);
}

} // namespace mylib::cpu::MYLIB_ISA
