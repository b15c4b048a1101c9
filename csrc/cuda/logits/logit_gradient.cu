// The backward pass of log_prob_and_entropy. See Note [Gradient].
#include "core/jobs/logit_gradient.h"
#include "cuda/logits/logits.cuh"
#include "cuda/tree/short_rows.cuh"

namespace mylib::cuda {
namespace {

struct GradientTask {
  LogitGradientJob job;
  // These are for sorted tokens: each chunk's sum of g, and each column's g.
  int64_t chunks = 0;
  double* chunk_sums = nullptr;
  float* terms = nullptr;
};

// This and the next are called by a whole warp.
template <int kAtOnce, class Term>
__device__ double sum_by_strands(int64_t begin, int64_t end, Term term) {
  double sum = 0;
#pragma unroll kAtOnce
  for (int64_t place = begin + lane(); place < end; place += kStrands) {
    sum += term(place);
  }
  return warp_reduce(sum, Sum{});
}

template <class Value>
__device__ RowGradient<Value> gradient_of(const GradientTask& task, int64_t row) {
  const LogitRow<Value> logits = task.job.logits_of<Value>(row);
  const auto of_chunk = [&](int64_t chunk) { return task.chunk_sums[row * task.chunks + chunk]; };
  const double sum = task.job.order
      ? sum_by_strands<4>(0, task.chunks, of_chunk)
      : task.job.token_sum(row, [&](int64_t token) { return logits.filtered(token); });
  return task.job.gradient_of(row, logits, sum);
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    sum_chunks(const __grid_constant__ GradientTask task) {
  await_earlier_kernels();
  const LogitGradientJob& job = task.job;
  by_warps(job.rows.count, task.chunks, [&](int64_t row, int64_t chunk) {
    const LogitRow<Value> logits = job.logits_of<Value>(row);
    const int64_t first = chunk * job.kColumnsPerChunk;
    const int64_t end = lesser(first + job.kColumnsPerChunk, job.tokens_per_row);
    const double sum = sum_by_strands<1>(first, end, [&](int64_t column) {
      return task.terms[row * job.tokens_per_row + column] = job.kept_gradient(
                 row, column, [&](int64_t token) { return logits.filtered(token); });
    });
    if (lane() == 0) {
      task.chunk_sums[row * task.chunks + chunk] = sum;
    }
  });
}

// Overwrites what write_gradients gave the sorted tokens. The lane of each one's first column does.
template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_token_gradients(const __grid_constant__ GradientTask task) {
  await_earlier_kernels();
  const LogitGradientJob& job = task.job;
  by_warps(job.rows.count, divide_up(job.tokens_per_row, kWarp), [&](int64_t row, int64_t part) {
    const RowGradient<Value> gradient = gradient_of<Value>(task, row);
    const int64_t column = part * kWarp + lane();
    const int64_t token = column < job.tokens_per_row ? job.token(row, column) : -1;
    const bool is_first = token >= 0 && job.summaries[row].has_gradient() &&
        (column == 0 || job.token(row, column - 1) != token);
    const Value logit = is_first ? gradient.logits.filtered(token) : -kInfinity<Value>;
    const int64_t end = is_first ? job.column_after(row, token, column + 1) : column;
    const float* terms = task.terms + row * job.tokens_per_row;
    float sum = gradient.of_exponent(gradient.tempering.exponent(logit, gradient.top));
    const bool is_long = end - column > kStrands;
#pragma unroll 4
    for (int64_t own = column; own < end && !is_long; ++own) {
      sum += terms[own];
    }
    // At most one lane's run is long.
    if (const int owner = __ffs(__ballot_sync(kAllLanes, is_long)) - 1; owner >= 0) {
      const float of_run = sum_by_strands<16>(
          part * kWarp + owner, from_lane(end, owner), [&](int64_t own) { return terms[own]; });
      sum = is_long ? sum + of_run : sum;
    }
    if (is_first) {
      job.visit_gradients<Value>(row, [&]<class Stored>(Stored* gradients) {
        gradients[token] = rounded_to<Stored>(gradient.finished(logit, sum));
      });
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_gradients(const __grid_constant__ GradientTask task) {
  await_earlier_kernels();
  const LogitGradientJob& job = task.job;
  by_warps(job.rows.count, divide_up(job.length(), kTile), [&](int64_t row, int64_t tile) {
    // A row without a gradient is not read, and so comes as all removed.
    const LogitRow<Value> stored = job.logits_of<Value>(row);
    const Strand<Value> logits =
        load_strand(stored, tile, job.summaries[row].has_gradient() ? kAllLines : 0);
    const RowGradient<Value> gradient = gradient_of<Value>(task, row);
    Strand<float> sums = from_exponents(logits, gradient.tempering, gradient.top, [&](float own) {
      return gradient.of_exponent(own);
    });
    if (!job.order) {
      job.add_token_terms(row, [&](int64_t token, float term) {
        if (const uint64_t index = token - tile * kTile; index < kTile) {
          const int place = int(index) - lane();
          sums.for_each(
              [&](int depth, float& own) { own = depth * kStrands == place ? own + term : own; });
        }
      });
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
  await_earlier_kernels();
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
    job.add_token_terms(
        row, [&](int64_t token, float term) { sums[token] = float(sums[token]) + term; });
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
  GradientTask task = {job};
  if (launcher.plan.shape == Shape::kThreadPerRow) {
    return launcher.launch<write_short_gradients<Value>>(
        StagedRows<Value>::grid(rows, job.length(), true), task);
  }
  if (job.order) {
    task.chunks = divide_up(job.tokens_per_row, job.kColumnsPerChunk);
    task.chunk_sums = launcher.array<double>(rows * task.chunks);
    task.terms = launcher.array<float>(rows * job.tokens_per_row);
    launcher.launch<sum_chunks<Value>>(launcher.warp_each_spread(rows * task.chunks), task);
  }
  launcher.launch<write_gradients<Value>>(
      launcher.warp_each_spread(rows * divide_up(job.length(), kTile)), task);
  if (job.order) {
    launcher.launch<write_token_gradients<Value>>(
        launcher.warp_each_spread(rows * divide_up(job.tokens_per_row, kWarp)), task);
  }
}

} // namespace

template <>
Fault run(const LogitGradientJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kGradient, job.rows, job.tokens_per_row);
  const auto serve = job.rows.are_double() ? differentiate<double> : differentiate<float>;
  return run_checked(job, context, problem, serve);
}

} // namespace mylib::cuda
