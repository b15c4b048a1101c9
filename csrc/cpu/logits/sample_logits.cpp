// sample_logits. See Note [One threshold].
#include "core/jobs/sample_logits.h"

#include "cpu/logits/filtered_lanes.h"
#include "cpu/logits/filtered_row.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// With more draws, a row gains more from a stored tile than from sharing vectors.
bool has_few_draws(const LogitsJob& job) {
  // In lanes each draw walks its row, so longer rows afford fewer.
  constexpr int64_t kMostDraws = 48, kMostSteps = 8192;
  return job.draws.count <= std::min(kMostDraws, kMostSteps / job.length());
}

void write_only_token(const LogitsJob& job, int64_t row, int64_t token) {
  for (int64_t column = 0; column < job.draws.count; ++column) {
    job.draws.of_row(row)[column] = token;
    if (job.logprobs) {
      job.logprobs[row * job.draws.count + column] = 0;
    }
  }
}

template <class Value>
class LogitsWorker {
 public:
  explicit LogitsWorker(const LogitsJob& job) : job_(job), row_(job, job.draws.count) {}

  bool serve(int64_t row, const Row& values) {
    if (!row_.open(row, values)) {
      return false;
    }
    const LogitSource<Value>& source = row_.source();
    if (row_.filters().is_greedy) {
      // The best token is only missing if the row was written to.
      write_only_token(job_, row, source.row.threshold.last_tie);
      return source.row.threshold.last_tie != kNowhere;
    }
    const Stream stream = job_.locate(row).stream;
    if (!job_.logprobs && row_.draw_roughly(stream, job_.draws, row)) {
      return true;
    }
    const Node root = row_.draw(stream, job_.draws, row);
    if (!is_valid_total(root.sum)) {
      return false;
    }
    for (int64_t column = 0; job_.logprobs && column < job_.draws.count; ++column) {
      job_.write_logprob(source.row, source.tempering, root, row, column);
    }
    return true;
  }

 private:
  const LogitsJob& job_;
  FilteredRow<Value> row_;
};

class DrawLanes {
 public:
  explicit DrawLanes(const LogitsJob& job) : job_(job), rows_(job) {}

  uint64_t serve(int64_t first, int count) {
    rows_.open(first, count);
    const uint64_t served = rows_.weigh();
    if (job_.logprobs) {
      rows_.take_logarithms();
    }
    const Draws draws = job_.draws;
    for (int64_t column = 0; column < draws.count; ++column) {
      fill_across_rows(job_, Purpose::kLowLevels, draws.number(column), first, count, blocks_);
      double uniforms[kRowsInLanes];
      for (int lane = 0; lane < kRowsInLanes; ++lane) {
        uniforms[lane] = uniform_of_level(blocks_[lane], 0);
      }
      int tokens[kRowsInLanes];
      rows_.pick(uniforms, tokens);
      const Floats logprobs =
          job_.logprobs ? rows_.log_probabilities()(rows_.logits_of(tokens)) : Floats{};
      for_each_bit(served, [&](int lane) {
        const int64_t place = (first + lane) * draws.count + column;
        draws.indices[place] = tokens[lane];
        if (job_.logprobs) {
          job_.logprobs[place] = logprobs[lane];
        }
      });
    }
    return served;
  }

 private:
  const LogitsJob& job_;
  FilteredLanes rows_;
  PhiloxBlock blocks_[kRowsInLanes + kBlocksAtOnce] = {};
};

// For a call whose rows all have a temperature of 0.
class GreedyLanes {
 public:
  explicit GreedyLanes(const LogitsJob& job) : job_(job), columns_(job) {}

  uint64_t serve(int64_t first, int count) {
    columns_.load(first, count);
    const Floats tops = columns_.tops();
    Ints best = {};
    Ints has_nan = {};
    for (int index = columns_.length() - 1; index >= 0; --index) {
      const Floats logit = columns_.data()[index];
      best = logit == tops ? broadcast(index) : best;
      has_nan |= logit != logit;
    }
    const uint64_t served = low_bits(count) & ~lane_bits(has_nan) &
        lanes_within(tops, -kLargest<float>, kLargest<float>);
    for_each_bit(served, [&](int lane) { write_only_token(job_, first + lane, best[lane]); });
    return served;
  }

 private:
  const LogitsJob& job_;
  LogitColumns columns_;
};

} // namespace

template <>
Fault run(const LogitsJob& job) {
  using Source = LogitSource<float>;
  const double work = job.length() * Source::kWork + job.draws.count * Tree<Source>::kWorkPerSearch;
  if (suits_lanes(job) && job.has_shared_filters && job.shared_filters.is_greedy) {
    return serve_in_lanes<GreedyLanes, LogitsWorker<float>>(job, work);
  }
  if (suits_lanes(job) && has_few_draws(job)) {
    return serve_in_lanes<DrawLanes, LogitsWorker<float>>(job, work);
  }
  return serve_by_dtype<LogitsWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
