// The backward pass of log_prob_and_entropy. See Note [Gradient].
#include "core/jobs/logit_gradient.h"
#include "cuda/logits/logits.cuh"
#include "cuda/tree/short_rows.cuh"

namespace mylib::cuda {
namespace {

struct GradientTask {
  LogitGradientJob job;
  // For each row, where there are too many tokens for each tile to add them up again.
  double* token_sums;
};

template <class Value>
__device__ double token_sum(const LogitGradientJob& job, int64_t row) {
  const LogitRow<Value> logits = job.logits_of<Value>(row);
  return job.token_sum(row, [&](int64_t token) { return logits.filtered(token); });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    sum_tokens(const __grid_constant__ GradientTask task) {
  by_lanes(task.job.rows.count, [&](int64_t row, int rows) {
    if (lane() < rows) {
      task.token_sums[row] = token_sum<Value>(task.job, row);
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_gradients(const __grid_constant__ GradientTask task) {
  const LogitGradientJob& job = task.job;
  by_warps(job.rows.count, divide_up(job.length(), kTile), [&](int64_t row, int64_t tile) {
    // A row without a gradient is not read, and so comes as all removed.
    const LogitRow<Value> stored = job.logits_of<Value>(row);
    const Strand<Value> logits =
        load_strand(stored, tile, job.summaries[row].has_gradient() ? kAllLines : 0);
    const RowGradient<Value> gradient = job.gradient_of(
        row, stored, task.token_sums ? task.token_sums[row] : token_sum<Value>(job, row));
    Strand<float> sums = exponents_of(logits, gradient.tempering, gradient.top);
    sums.for_each([&](int, float& own) { own = gradient.of_exponent(own); });
    const auto columns = job.columns_of(row, tile * kTile, logits.size);
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      if (const uint64_t index = job.token(row, column) - tile * kTile; index < kTile) {
        const float more = job.logprob_gradient(row, column);
        const int place = int(index) - lane();
        sums.for_each(
            [&](int depth, float& own) { own = depth * kStrands == place ? own + more : own; });
      }
    }
    job.visit_gradients<Value>(row, [&]<class Stored>(Stored* gradients) {
      Stored* to = gradients + tile * kTile + lane();
      logits.for_each([&](int depth, Value logit) {
        if (depth * kStrands + lane() < logits.size) {
          to[depth * kStrands] = rounded_to<Stored>(gradient.finished(logit, sums.values[depth]));
        }
      });
    });
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_short_gradients(const __grid_constant__ GradientTask task) {
  const LogitGradientJob& job = task.job;
  const int length = job.length();
  const StagedRows<Value> staged(length);
  by_lanes(job.rows.count, [&](int64_t row, int rows) {
    const LogitRow<Value> stored = job.logits_of<Value>(row);
    staged.load(stored.stored, stored.mask);
    Value* own = staged.own_row();
    const auto threshold = stored.threshold.from(0);
    const bool has_gradient = job.summaries[row].has_gradient();
    const auto logit_at = [&](int index) {
      return has_gradient ? threshold.applied(own[index], index) : -kInfinity<Value>;
    };
    const RowGradient<Value> gradient = job.gradient_of(row, stored, job.token_sum(row, logit_at));
    Value* sums = staged.own_scratch();
#pragma unroll 4
    for (int index = 0; index < length; ++index) {
      sums[index] = gradient.of_exponent(gradient.tempering.exponent(own[index], gradient.top));
    }
    for (int64_t column = 0; column < job.tokens_per_row; ++column) {
      if (const int64_t token = job.token(row, column); token >= 0) {
        sums[token] = float(sums[token]) + job.logprob_gradient(row, column);
      }
    }
#pragma unroll 4
    for (int index = 0; index < length; ++index) {
      own[index] = gradient.finished(logit_at(index), sums[index]);
    }
    job.visit_gradients<Value>(from_lane(row, 0), [&](auto* to) { staged.store(to, rows); });
  });
}

template <class Value>
void differentiate(const Checked<LogitGradientJob>& job, Launcher& launcher) {
  const int64_t rows = job.rows.count;
  if (launcher.plan.shape == Shape::kThreadPerRow) {
    return launcher.launch<write_short_gradients<Value>>(
        StagedRows<Value>::grid(rows, job.length(), true), {job, nullptr});
  }
  const bool has_many = job.tokens_per_row > job.kMostUnsortedTokens;
  const GradientTask task = {job, launcher.array<double>(has_many ? rows : 0)};
  if (has_many) {
    launcher.launch<sum_tokens<Value>>(warp_each(divide_up(rows, kWarp), kTileThreads), task);
  }
  launcher.launch<write_gradients<Value>>(
      warp_each(rows * divide_up(job.length(), kTile), kTileThreads), task);
}

} // namespace

template <>
Fault run(const LogitGradientJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kGradient, job.rows, job.tokens_per_row);
  const auto serve = job.rows.are_double() ? differentiate<double> : differentiate<float>;
  return run_checked(job, context, problem, serve);
}

} // namespace mylib::cuda
