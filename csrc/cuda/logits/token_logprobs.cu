// token_logprobs.
#include "core/jobs/token_logprobs.h"
#include "cuda/logits/heats.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct ScoreTask {
  Checked<TokenLogprobsJob> job;
  Heats<Value> heats;
  // For each row, its surprise and then how many logits lie above each token's. They start as
  // zeros.
  Atomic64* sums = nullptr;

  MYLIB_INLINE Atomic64* sums_of(int64_t row) const {
    return sums + row * (1 + job.tokens_per_row);
  }
};

// Called by a whole warp.
__device__ void add_across_warp(Atomic64* sum, uint64_t own) {
  own = warp_reduce(own, Sum{});
  if (lane() == 0 && own > 0) {
    atomicAdd(sum, Atomic64{own});
  }
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    sum_scores(const __grid_constant__ ScoreTask<Value> task) {
  const Checked<TokenLogprobsJob>& job = task.job;
  Team::whole_grid(job.rows.count)
      .by_warps(divide_up(job.length(), kTile), [&](int64_t row, int64_t tile) {
        const Node root = task.heats.summary.roots[row];
        const LogitSource<Value> source = task.heats.summary.source(row);
        if (!is_valid_total(root.sum) || !__any_sync(kAllLanes, source.reaches_threshold(tile))) {
          return;
        }
        const Strand<Value> logits = load_strand(source.row, tile);
        const Masses masses(job.length());
        uint64_t surprise = 0;
        logits.for_each([&](int, Value logit) {
          surprise += int64_t(
              unrounded_surprise(masses, source.tempering.exponent(logit, Value(root.top))));
        });
        add_across_warp(task.sums_of(row), surprise);
        for (int64_t column = 0; column < job.tokens_per_row; ++column) {
          const int64_t token = job.token(row, column);
          const Value own = token < 0 ? kInfinity<Value> : source.row.unfiltered(token);
          int above = 0;
          logits.for_each([&](int, Value logit) { above += logit > own; });
          add_across_warp(task.sums_of(row) + 1 + column, above);
        }
      });
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    write_scores(const __grid_constant__ ScoreTask<Value> task) {
  const Checked<TokenLogprobsJob>& job = task.job;
  Team::whole_grid(job.rows.count).by_blocks(1, [&](int64_t row, int64_t) {
    const Node root = task.heats.summary.roots[row];
    const LogitSource<Value> source = task.heats.summary.source(row);
    bool is_bad = !is_valid_total(root.sum);
    for (int64_t column = threadIdx.x; column < job.tokens_per_row && !is_bad;
         column += blockDim.x) {
      const int64_t token = job.token(row, column);
      is_bad = token < -1;
      job.write_score(
          source.row, source.tempering, root, row, column, token, task.sums_of(row)[1 + column]);
    }
    if (__syncthreads_or(is_bad)) {
      if (warp_in_block() == 0) {
        reject(job, row);
      }
      return;
    }
    if (threadIdx.x == 0) {
      job.write_entropy(row, root, task.sums_of(row)[0]);
    }
    if (job.top_n > 0) {
      const Shortlist<Contender> best = task.heats.run_final(row);
      for (int64_t column = threadIdx.x; column < job.top_n; column += blockDim.x) {
        const Contender own =
            column < best.count() ? best[column] : Contender::by_logit(-kInfinity<double>, -1);
        job.write_top(row, column, own.index, source.tempering.log_probability(own.logit, root));
      }
    }
  });
}

template <class Value>
void score(
    const Summary<Value>& summary, const Checked<TokenLogprobsJob>& job, const Launcher& launcher) {
  ScoreTask<Value> task{job, {summary, false, greater<int64_t>(job.top_n, 1)}};
  const int64_t rows = job.rows.count;
  const Workspace workspace(launcher, array_of(task.sums, rows * (1 + job.tokens_per_row)));
  launcher.zero_between(task.sums, task.sums_of(rows));
  launcher.launch<sum_scores<Value>>(
      warp_each(rows * divide_up(job.length(), kTile), kTileThreads), task);
  const auto finish = [&] {
    launcher.launch<write_scores<Value>>(task.heats.room.grid(rows), task);
  };
  job.top_n > 0 ? run_heats(task.heats, launcher, finish) : finish();
}

} // namespace

template <>
Fault run(const TokenLogprobsJob& job, const Context& context) {
  return run_on_summary(job, job, context, [](const auto&... arguments) { score(arguments...); });
}

} // namespace mylib::cuda
