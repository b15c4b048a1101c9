// token_logprobs, and the forward pass of log_prob_and_entropy.
#include "core/jobs/token_logprobs.h"

#include "cpu/logits/filtered_lanes.h"
#include "cpu/logits/filtered_row.h"
#include "cpu/logits/shortlist.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
class ScoreWorker {
 public:
  explicit ScoreWorker(const TokenLogprobsJob& job)
      : job_(job), row_(job, 0), best_(std::min(job.best_to_find(), job.length())) {}

  bool serve(int64_t row, const Row& values) {
    if (job_.is_ignored(row)) {
      job_.write_ignored(row);
      return true;
    }
    uint64_t depths = 0;
    const Node root = row_.open(row, values) ? row_.root_and_depths(depths) : Node{};
    if (!is_valid_total(root.sum)) {
      return false;
    }
    const LogitSource<Value>& source = row_.source();
    for (int64_t column = 0; column < job_.tokens_per_row; ++column) {
      const int64_t token = job_.token(row, column);
      if (token < -1) {
        return false;
      }
      const int64_t above =
          token < 0 || !job_.ranks ? 0 : count_above(source.row.unfiltered(token));
      job_.write_score(source.row, source.tempering, root, row, column, token, above);
    }
    job_.write_entropy(row, root, shared_log(root.sum), depths, source.row.threshold);
    return job_.top_n == 0 || write_best(row, root);
  }

 private:
  // Calls use(first index, logits, size) for the parts of some tiles with a kept logit of at least
  // `least`.
  template <class Use>
  void for_each_part(Value least, int64_t begin, int64_t end, Use use) const {
    const LogitRow<Value>& row = row_.source().row;
    row_.tops().for_each_part(
        row, greater(least, row.threshold.value), begin, end,
        [&](int64_t first, const Value* logits, int size) {
          use(first, logits, size);
          return true;
        });
  }

  int64_t count_above(Value logit) const {
    const Value least = logit == -kInfinity<Value> ? -kLargest<Value> : next_above(logit);
    const auto count_part = [&](int64_t begin, int64_t end) {
      int64_t above = 0;
      for_each_part(least, begin, end, [&](int64_t, const Value* logits, int size) {
        above += count_matches(logits, size, [=](auto own) { return own >= least; });
      });
      return above;
    };
    return parallel_reduce(row_.tops().tiles(), kTile / 2, count_part, std::plus{});
  }

  // Returns false if the row keeps too many.
  bool write_best(int64_t row, Node root) {
    Value least = job_.wants_all_kept ? -kLargest<Value> : row_.bound_of_best(job_.top_n);
    best_.clear();
    for_each_part(least, 0, row_.tops().tiles(), [&](int64_t first, const Value* logits, int size) {
      for (int start = 0; start < size; start += 64) {
        for_each_match(
            logits + start, lesser(64, size - start), [=](auto logit) { return logit >= least; },
            [&](int index) {
              const Value logit = logits[start + index];
              // A later tie cannot enter a full list.
              if (std::isfinite(logit) &&
                  best_.offer(Contender::by_logit(logit, first + start + index))) {
                least = next_above<Value>(best_.last().logit);
              }
            });
      }
    });
    const Contender* best = best_.sorted();
    for (int64_t column = 0; column < job_.top_n; ++column) {
      const Contender own =
          column < best_.count() ? best[column] : Contender::by_logit(-kInfinity<double>, -1);
      const float logprob =
          job_.top_logprobs ? row_.source().tempering.log_probability(own.logit, root) : 0;
      job_.write_top(row, column, own.index, logprob);
    }
    return best_.count() <= job_.top_n;
  }

  const TokenLogprobsJob& job_;
  FilteredRow<Value> row_;
  Shortlist best_;
};

class ScoreLanes {
 public:
  explicit ScoreLanes(const TokenLogprobsJob& job) : job_(job), rows_(job) {}

  uint64_t serve(int64_t first, int count) {
    rows_.open(first, count);
    Floats depths;
    uint64_t served = rows_.weigh_with_depths(depths);
    rows_.take_logarithms();
    const double unit = Masses(job_.length()).unit;
    for_each_bit(served, [&](int lane) {
      // What `depths_in_row` comes to for a row's only tile.
      const uint64_t own = int64_t(unit * depths[lane]);
      job_.write_entropy(
          first + lane, rows_.root(lane), rows_.log_total(lane), own, rows_.threshold(lane));
      served ^= uint64_t{job_.is_ignored(first + lane)} << lane;
    });
    for (int64_t column = 0; column < job_.tokens_per_row; ++column) {
      int64_t tokens[kRowsInLanes];
      int places[kRowsInLanes] = {};
      for_each_bit(served, [&](int lane) {
        tokens[lane] = job_.token(first + lane, column);
        places[lane] = greater<int64_t>(tokens[lane], 0);
        served ^= uint64_t{tokens[lane] < -1} << lane;
      });
      Floats unfiltered = rows_.logits_of(places);
      const Floats logprobs = rows_.log_probabilities()(unfiltered);
      for_each_bit(job_.ranks ? served & rows_.filtered_lanes() : 0, [&](int lane) {
        unfiltered[lane] = job_.logit_at(first + lane, places[lane]);
      });
      Ints above = {};
      for (int index = 0; job_.ranks && index < rows_.columns().length(); ++index) {
        above -= rows_.columns().data()[index] > unfiltered;
      }
      for_each_bit(served, [&](int lane) {
        job_.write_score(first + lane, column, tokens[lane], logprobs[lane], above[lane]);
      });
    }
    return served;
  }

 private:
  const TokenLogprobsJob& job_;
  FilteredLanes rows_;
};

} // namespace

template <>
Fault run(const TokenLogprobsJob& job) {
  const double work =
      (6.0 + (job.ranks ? job.tokens_per_row : 0)) * job.length() + 20.0 * job.tokens_per_row;
  return suits_lanes(job) && job.top_n == 0
      ? serve_in_lanes<ScoreLanes, ScoreWorker<float>>(job, work)
      : serve_by_dtype<ScoreWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
