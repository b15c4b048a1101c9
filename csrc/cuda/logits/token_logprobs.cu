// token_logprobs, and the forward pass of log_prob_and_entropy. One pass scores each tile, and a
// block then adds up a row's tiles.
#include "core/jobs/token_logprobs.h"
#include "cuda/logits/contenders.cuh"
#include "cuda/logits/first_pass.cuh"
#include "cuda/logits/short_logits.cuh"
#include "cuda/logits/thresholds.cuh"
#include "cuda/tree/draws.cuh"

namespace mylib::cuda {
namespace {

// What a row's tokens are like. The worst of them counts.
enum Tokens : unsigned { kIgnored, kScored, kInvalid };

template <class Value>
struct ScoreTask {
  // With more tokens a row, the tiles add to one count for each, so that the workspace stays small.
  static constexpr int64_t kMostTokensCountedApart = 8;

  Checked<TokenLogprobsJob> job;
  LogitTree<Value> tree;
  // For each tile. See Note [Entropy].
  float* depths;
  // For each token, how many logits lie above it: one count, or one for each tile.
  int64_t counts_per_token;
  Atomic64* counts;
  int64_t blocks_per_row;
  // Null if that is 1.
  Outcome* outcomes;
  // Rows with a threshold are scored by a second launch, after their search.
  bool is_after_search = false;

  __device__ Atomic64* counts_of(int64_t row, int64_t column) const {
    return counts + (row * job.tokens_per_row + column) * counts_per_token;
  }
};

// Called by a whole warp.
template <class Value>
__device__ void score_tile(
    const ScoreTask<Value>& task, const LogitSource<Value>& source, int64_t row, int64_t tile) {
  const TokenLogprobsJob& job = task.job;
  const Strand<Value> logits = source.logits(tile);
  for (int64_t column = 0; job.ranks && column < job.tokens_per_row; ++column) {
    const int64_t token = job.token(row, column);
    const Value own = token < 0 ? kInfinity<Value> : source.row.unfiltered(token);
    int above = 0;
    logits.for_each([&](int, Value logit) { above += logit > own; });
    above = warp_reduce(above, Sum{});
    if (lane() == 0 && job.tokens_per_row <= task.kMostTokensCountedApart) {
      task.counts_of(row, column)[tile] = above;
    } else if (lane() == 0 && above > 0) {
      atomicAdd(task.counts_of(row, column), Atomic64(above));
    }
  }
  const Value top = warp_greatest(logits.largest());
  float depths = 0;
  const Strand<float> weights = from_exponents(logits, source.tempering, top, [&](float exponent) {
    const float weight = shared_exp2(exponent);
    depths = add_weighted_depth(depths, weight, exponent);
    return weight;
  });
  write_node(task.tree.nodes_of(row)[tile], {fold_tile(weights), top});
  depths = warp_reduce(depths, Sum{});
  if (lane() == 0) {
    task.depths[row * task.tree.levels.tiles(0) + tile] = depths;
  }
  if (lane() == 0 && tile == 0 && task.outcomes) {
    task.outcomes[row] = {};
  }
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads, sizeof(Value) == 4 ? 6 : 3)
    score_tiles(const __grid_constant__ ScoreTask<Value> task) {
  await_earlier_kernels();
  const LogitSampler<Value>& sampler = task.tree.sampler;
  weigh_by_warps(task.tree, [&](int64_t row, int64_t tile, const Weighing& weighing) {
    if (weighing.has_threshold == task.is_after_search) {
      score_tile(
          task,
          task.is_after_search ? sampler.source(row)
                               : LogitSource<Value>{sampler.unfiltered(row), weighing.tempering},
          row, tile);
    } else if (weighing.has_threshold) {
      scan_tile(task.tree, row, tile, weighing);
    }
  });
}

// Called by a whole block. A token has a warp if it has many counts to add up, or else a thread.
template <class Value>
__device__ unsigned write_tokens(
    const ScoreTask<Value>& task,
    const LogitSource<Value>& source,
    Node root,
    int64_t row,
    int64_t part) {
  const TokenLogprobsJob& job = task.job;
  const int lanes = task.counts_per_token > 1 ? kWarp : 1;
  unsigned tokens = job.tokens_per_row > 0 ? kIgnored : kScored;
  for (int64_t column = (part * blockDim.x + threadIdx.x) / lanes; column < job.tokens_per_row;
       column += task.blocks_per_row * blockDim.x / lanes) {
    const int64_t token = job.token(row, column);
    Atomic64 above = 0;
#pragma unroll 4
    for (int64_t place = lane() % lanes; place < task.counts_per_token; place += lanes) {
      above += task.counts_of(row, column)[place];
    }
    above = lanes > 1 ? warp_reduce(above, Sum{}) : above;
    if (lane() % lanes == 0) {
      job.write_score(source.row, source.tempering, root, row, column, token, above);
    }
    if (token != -1 || !job.ignored.is(job.stored_token(row, column))) {
      tokens = greater<unsigned>(tokens, token < -1 ? kInvalid : kScored);
    }
  }
  return tokens;
}

// Called by each of a row's blocks. The one that finishes it gets the root, unless the row is
// rejected or ignored. Otherwise the total is not valid.
template <class Value>
__device__ Node write_row(
    const ScoreTask<Value>& task, const LogitSource<Value>& source, int64_t row, int64_t part = 0) {
  const Checked<TokenLogprobsJob>& job = task.job;
  const Levels& levels = task.tree.levels;
  const Node* nodes = task.tree.nodes_of(row);
  const Node root =
      from_first_thread(warp_in_block() == 0 ? find_root(source, levels, nodes) : Node{});
  unsigned tokens = block_reduce(write_tokens(task, source, root, row, part), 0u, Greatest{});
  if (task.outcomes && !task.outcomes[row].is_last_with(tokens, task.blocks_per_row)) {
    return {};
  }
  tokens = task.outcomes ? task.outcomes[row].worst : tokens;
  if (tokens == kIgnored) {
    by_first_thread([&] { job.write_ignored_entropy(row); });
    return {};
  }
  if (tokens == kInvalid || !is_valid_total(root.sum)) {
    reject_by_block(job, row);
    return {};
  }
  uint64_t depths = 0;
#pragma unroll 2
  for (int64_t tile = threadIdx.x; tile < levels.tiles(0); tile += blockDim.x) {
    const float own = task.depths[row * levels.tiles(0) + tile];
    depths += depths_in_row(nodes[tile], own, source.tempering, root.top, Masses(job.length()));
  }
  depths = block_reduce<uint64_t>(depths, 0, Sum{});
  if (threadIdx.x == 0) {
    job.write_entropy(row, root, shared_log(root.sum), depths, source.row.threshold);
  }
  return root;
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    write_scores(const __grid_constant__ ScoreTask<Value> task) {
  await_earlier_kernels();
  by_blocks(task.job.rows.count, task.blocks_per_row, [&](int64_t row, int64_t part) {
    write_row(task, task.tree.sampler.source(row), row, part);
  });
}

template <class Value>
struct TopTask : ScoreTask<Value> {
  Contenders<Value, false> contenders;
};

template <class Value>
__global__ void __launch_bounds__(kThreads, sizeof(Value) == 4 ? 3 : 1)
    write_scores_and_best(const __grid_constant__ TopTask<Value> task) {
  await_earlier_kernels();
  const TokenLogprobsJob& job = task.job;
  task.contenders.for_each_row([&](int64_t row, const Shortlist<Contender>& best) {
    const LogitSource<Value> source = task.tree.sampler.source(row);
    const Node root = write_row<Value>(task, source, row);
    if (is_valid_total(root.sum) && best.count() > job.top_n) {
      return reject_by_block(task.job, row);
    }
    for (int64_t column = threadIdx.x; column < job.top_n && is_valid_total(root.sum);
         column += blockDim.x) {
      const Contender own =
          column < best.count() ? best[column] : Contender::by_logit(-kInfinity<double>, -1);
      job.write_top(row, column, own.index, source.tempering.log_probability(own.logit, root));
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    score_short_logits(const __grid_constant__ Checked<TokenLogprobsJob> job) {
  await_earlier_kernels();
  const int length = job.length();
  serve_short_logits<Value>(job, [&](int64_t row, const ShortLogits<Value>& logits) {
    const Node root = logits.root();
    const Tempering tempering = logits.tempering();
    const LogitRow<Value> stored = {job.rows[row], job.token_mask(row), logits.threshold()};
    for (int64_t column = 0; column < job.tokens_per_row; ++column) {
      const int64_t token = job.token(row, column);
      if (token < -1) {
        return false;
      }
      const Value own = token < 0 ? kInfinity<Value> : stored.unfiltered(token);
      int above = 0;
      for (int index = 0; job.ranks && index < length; ++index) {
        above += logits[index] > own;
      }
      job.write_score(stored, tempering, root, row, column, token, above);
    }
    float depths[kStrands] = {};
    for (int index = 0; index < length; ++index) {
      float& sum = depths[index % kStrands];
      sum = add_weighted_depth(sum, shared_exp2(logits.exponent(index)), logits.exponent(index));
    }
    job.write_entropy(
        row, root, shared_log(root.sum),
        depths_in_row(root, fold_by_halves(depths), tempering, root.top, Masses(length)),
        stored.threshold);
    for (int64_t column = 0; column < job.best_to_find(); ++column) {
      int best = -1;
      Value top = -kInfinity<Value>;
      for (int index = 0; index < length; ++index) {
        best = logits[index] > top ? index : best;
        top = greater(top, logits[index]);
      }
      if (column == job.top_n) {
        return best < 0;
      }
      job.write_top(row, column, best, tempering.log_probability(top, root));
      logits[greater(best, 0)] = -kInfinity<Value>;
    }
    return true;
  });
}

template <class Value>
void score(const Checked<TokenLogprobsJob>& job, Launcher& launcher) {
  const Plan& plan = launcher.plan;
  if (plan.shape == Shape::kThreadPerRow) {
    return launcher.launch<score_short_logits<Value>>(short_logits_grid<Value>(job), job);
  }
  const LogitSampler<Value> sampler = {{job, nullptr}};
  LogitTree<Value> tree(sampler);
  if (job.may_filter()) {
    tree = tree_for_search(sampler, launcher);
  } else {
    tree.nodes = launcher.array<Node>(tree.rows() * tree.levels.all_tiles());
  }
  const int64_t tiles = tree.levels.tiles(0);
  const int64_t tokens = job.ranks ? tree.rows() * job.tokens_per_row : 0;
  ScoreTask<Value> task = {job, tree, launcher.array<float>(tree.rows() * tiles)};
  const bool counts_apart = job.tokens_per_row <= task.kMostTokensCountedApart;
  task.counts_per_token = !job.ranks ? 0 : counts_apart ? tiles : 1;
  task.counts =
      counts_apart ? launcher.array<Atomic64>(tokens * tiles) : launcher.zeros<Atomic64>(tokens);
  const int64_t useful = job.top_n > 0 ? 1 : divide_up(job.tokens_per_row, kThreads);
  task.blocks_per_row = greater<int64_t>(1, lesser(useful, plan.crew_blocks / tree.rows()));
  task.outcomes = launcher.array<Outcome>(task.blocks_per_row > 1 ? tree.rows() : 0);
  const Grid each_tile = launcher.warp_each_spread(tree.rows() * tiles);
  launcher.launch<score_tiles<Value>>(each_tile, task);
  if (job.may_filter()) {
    launch_search(tree, Wanted::kThresholds, launcher);
    task.is_after_search = true;
    launcher.launch<score_tiles<Value>>(each_tile, task);
  }
  launch_upper_levels(tree, launcher);
  if (job.top_n == 0) {
    const int threads =
        threads_for(greater(tiles, (job.ranks ? kWarp : 1) * job.tokens_per_row), kThreads);
    return launcher.launch<write_scores<Value>>({tree.rows() * task.blocks_per_row, threads}, task);
  }
  Contenders<Value, false>::template launch<write_scores_and_best<Value>>(
      TopTask<Value>{task, {tree, job.best_to_find(), launcher}}, launcher);
}

} // namespace

template <>
Fault run(const TokenLogprobsJob& job, const Context& context) {
  const auto serve = job.rows.are_double() ? score<double> : score<float>;
  return run_checked(job, context, problem_of_roots(job, job.draws.count), serve);
}

} // namespace mylib::cuda
