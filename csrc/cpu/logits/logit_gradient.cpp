// The backward pass of log_prob_and_entropy. See Note [Gradient].
#include "core/jobs/logit_gradient.h"

#include "cpu/logits/filtered_lanes.h"
#include "cpu/logits/token_terms.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// RowGradient::of_exponent for each lane.
MYLIB_INLINE Floats of_exponents(Floats exponents, Floats slopes, Floats intercepts) {
  return exp2_of_lanes(exponents) * fused(at_least(exponents, -127), slopes, intercepts);
}

template <class Value>
class GradientWorker {
 public:
  explicit GradientWorker(const LogitGradientJob& job) : job_(job) {}

  bool serve(int64_t row, const Row& values) {
    if (!job_.summaries[row].has_gradient()) {
      job_.visit_gradients<Value>(
          row, [&](auto* to) { memset(to, 0, values.length * sizeof *to); });
      return true;
    }
    LogitRow<Value> logits = job_.logits_of<Value>(row);
    logits.stored = values;
    const double sum = token_sum(job_, row, [&](int64_t token) { return logits.filtered(token); });
    const RowGradient<Value> gradient = job_.gradient_of(row, logits, sum);
    parallel_for(divide_up(values.length, kTile), 4 * kTile, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        write_tile(gradient, row, tile);
      }
    });
    return true;
  }

 private:
  void write_tile(const RowGradient<Value> gradient, int64_t row, int64_t tile) const {
    const int64_t first = tile * kTile;
    const int size = tile_size(job_.length(), tile);
    alignas(64) Value buffer[kTile];
    const Value* logits = load_tile(gradient.logits, tile, buffer);
    alignas(64) float sums[kTile];
    with_exponents(gradient.tempering, gradient.top, [&](auto exponents_of) {
      for_each_block(logits, size, [&](int start, const Value* own) {
        prefetch_ahead(own, kBlock * sizeof(Value));
        // After top-k or top-p, most blocks keep nothing.
        if (gradient.logits.threshold.is_set() && !any_of_64_reach(own, -kLargest<Value>)) {
          return void(std::fill_n(sums + start, kBlock, 0));
        }
        for (int lane = 0; lane < kBlock; lane += kLanes<float>) {
          const Floats exponents = exponents_of(load_logits(own + lane));
          store(
              sums + start + lane,
              of_exponents(exponents, broadcast(gradient.slope), broadcast(gradient.intercept)));
        }
      });
    });
    add_token_terms(job_, row, first, size, [&](int index, float term) { sums[index] += term; });
    job_.visit_gradients<Value>(row, [&]<class Stored>(Stored* gradients) {
      Stored* __restrict to = gradients + first;
      for (int index = 0; index < size; ++index) {
        to[index] = rounded_to<Stored>(gradient.finished(logits[index], sums[index]));
      }
    });
  }

  const LogitGradientJob& job_;
};

// See Note [Rows in lanes].
class GradientLanes {
 public:
  explicit GradientLanes(const LogitGradientJob& job) : job_(job), columns_(job) {}

  uint64_t serve(int64_t first, int count) {
    columns_.load(first, count);
    remove_filtered(first, count);
    Floats* logits = columns_.data();
    Floats tops = {}, scales = {}, intercepts = {}, slopes = {}, inverse_temperatures = {};
    uint64_t served = 0;
    for (int lane = 0; lane < count; ++lane) {
      const double sum =
          token_sum(job_, first + lane, [&](int64_t token) { return logits[token][lane]; });
      const RowGradient<float> own = job_.gradient_of<float>(first + lane, {}, sum);
      served |= uint64_t{job_.summaries[first + lane].has_gradient() && own.tempering.is_ordinary()}
          << lane;
      tops[lane] = own.top;
      scales[lane] = own.tempering.scale;
      intercepts[lane] = own.intercept;
      slopes[lane] = own.slope;
      inverse_temperatures[lane] = own.inverse_temperature;
    }
    const int length = columns_.length();
    Floats* sums = columns_.scratch();
    for (int index = 0; index < length; ++index) {
      sums[index] = of_exponents((logits[index] - tops) * scales, slopes, intercepts);
    }
    for (int lane = 0; lane < count; ++lane) {
      add_token_terms(
          job_, first + lane, 0, length, [&](int index, float term) { sums[index][lane] += term; });
    }
    for (int index = 0; index < length; ++index) {
      logits[index] =
          logits[index] > -kInfinity<float> ? sums[index] * inverse_temperatures : Floats{};
    }
    job_.visit_gradients<float>(first, [&]<class Stored>(Stored* to) {
      const auto column_at = [=](int index) { return logits[index]; };
      if constexpr (std::is_same_v<Stored, float>) {
        store_rows(to, count, length, column_at);
      } else {
        float* rows = reinterpret_cast<float*>(sums);
        store_rows(rows, count, length, column_at);
        std::transform(
            rows, rows + count * length, to, [](float own) { return rounded_to<Stored>(own); });
      }
    });
    return served;
  }

 private:
  void remove_filtered(int64_t first, int count) {
    Floats least = broadcast(-kInfinity<float>);
    Ints last_ties = {};
    for (int lane = 0; lane < count; ++lane) {
      const auto threshold = job_.summaries[first + lane].threshold<float>().from(0);
      least[lane] = threshold.value;
      last_ties[lane] = threshold.last_tie;
    }
    if (lane_bits(least > -kInfinity<float>) == 0) {
      return;
    }
    Floats* logits = columns_.data();
    for (int index = 0; index < columns_.length(); ++index) {
      const Floats own = logits[index];
      const Ints is_removed = (own < least) | ((own == least) & (index > last_ties));
      logits[index] = is_removed ? broadcast(-kInfinity<float>) : own;
    }
  }

  const LogitGradientJob& job_;
  LogitColumns columns_;
};

} // namespace

template <>
Fault run(const LogitGradientJob& job) {
  const double work = 4.0 * job.length() + 10.0 * job.tokens_per_row;
  // Alone, a row is not turned twice.
  return suits_lanes(job) && job.length() <= 128
      ? serve_in_lanes<GradientLanes, GradientWorker<float>>(job, work)
      : serve_by_dtype<GradientWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
