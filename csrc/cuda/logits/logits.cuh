// Logits as the weights of Note [Tiles]. See Note [One threshold].
#pragma once

#include "core/jobs/sample_logits.h"
#include "cuda/support/crew.cuh"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

// A bit for each of kCount tokens that lie kStep apart, of which the first `count` exist.
template <int kCount, int kStep>
__device__ uint32_t allowed_by_flags(const TokenMask& mask, int64_t first, int count) {
  const uint8_t* next = static_cast<const uint8_t*>(mask.data) + first * mask.stride;
  uint32_t allowed = 0;
#pragma unroll
  for (int place = 0; place < kCount; ++place, next += kStep * mask.stride) {
    const uint8_t flag = place < count ? read_input(next) : 0;
    allowed |= flag != 0 ? 1u << place : 0;
  }
  return allowed;
}

// A bit for each depth of this lane's strand. Called by a whole warp.
__device__ inline uint32_t allowed_in_strand(const TokenMask& mask, int64_t tile) {
  const int size = mask.covered(tile * kTile, kTile);
  if (mask.is_packed) {
    // A word holds one depth of all the strands.
    return transpose_bits(lane() * kStrands < size ? mask.word(tile * kStrandLength + lane()) : 0);
  }
  const int depths = (size - lane() + kStrands - 1) / kStrands;
  return allowed_by_flags<kStrandLength, kStrands>(mask, tile * kTile + lane(), depths);
}

// A lane's strand of a tile, with -inf for the logits that are removed. Called by a whole warp.
template <class Value>
__device__ Strand<Value> load_strand(
    const LogitRow<Value>& row, int64_t tile, uint32_t lines = kAllLines) {
  // The mask comes first, since its loads and the logits' would not fit the registers together.
  const uint32_t allowed = row.mask.data ? allowed_in_strand(row.mask, tile) : 0;
  Strand<Value> logits;
  logits.load(row.stored, tile, -kInfinity<Value>, lines);
  if (row.mask.data) {
    logits.for_each([&](int depth, Value& logit) {
      logit = allowed & 1u << depth ? logit : -kInfinity<Value>;
    });
  }
  const auto threshold = row.threshold.from(tile * kTile + lane());
  if (row.threshold.is_set() && row.threshold.last_tie == kNowhere) {
    logits.for_each(
        [&](int, Value& own) { own = own < threshold.value ? -kInfinity<Value> : own; });
  } else if (row.threshold.is_set()) {
    logits.for_each([&](int depth, Value& own) { own = threshold.applied(own, depth * kStrands); });
  }
  return logits;
}

// In memory and out of line, so that it costs the usual temperatures no registers.
template <class Value>
__device__ __noinline__ void to_extreme_exponents(
    Value* logits, Tempering tempering, Value origin) {
#pragma unroll 1
  for (int depth = 0; depth < kStrandLength; ++depth) {
    logits[depth] = tempering.extreme_exponent(logits[depth], origin);
  }
}

// finish(each logit's exponent, relative to its tile's top), and 0 where loops do not visit.
template <class Value, class Finish>
__device__ Strand<float> from_exponents(
    Strand<Value> logits, Tempering tempering, Value top, Finish finish) {
  Value origin = Tempering::origin(top);
  // The top is +inf if a logit is NaN.
  const bool is_poisoned = top == kInfinity<Value> || tempering.scale != tempering.scale;
  if (!tempering.is_ordinary()) {
    Strand<Value> in_memory = logits;
    to_extreme_exponents(in_memory.values, tempering, origin);
    logits = in_memory;
    origin = 0;
    tempering.scale = 1;
  }
  Strand<float> results = {{}, logits.size, is_poisoned};
  logits.for_each([&](int depth, Value logit) {
    results.values[depth] = finish(tempering.ordinary_exponent(logit, origin));
  });
  return results;
}

template <class Value>
__device__ Strand<float> weights_of(const Strand<Value>& logits, Tempering tempering, Value top) {
  return from_exponents(logits, tempering, top, [](float own) { return shared_exp2(own); });
}

template <class Value>
struct LogitSource {
  static constexpr bool kIsScaled = true;

  LogitRow<Value> row;
  Tempering tempering;
  // Each line's largest logit, or null. A line below the threshold is not read.
  const Value* line_tops = nullptr;

  __device__ Strand<Value> logits(int64_t tile) const {
    const bool is_wanted = !line_tops || line_tops[tile * kWarp + lane()] >= row.threshold.value;
    return load_strand(row, tile, __ballot_sync(kAllLanes, is_wanted));
  }

  __device__ Strand<float> leaf(int64_t tile, double& top) const {
    const Strand<Value> own = logits(tile);
    const Value tile_top = warp_greatest(own.largest());
    top = tile_top;
    return weights_of(own, tempering, tile_top);
  }

  __device__ double rescaled(Node node, double top) const {
    return tempering.rescaled(node, top);
  }
};

// Those of whole tiles.
MYLIB_INLINE int64_t lines_in(int64_t length) {
  return divide_up(length, kTile) * kStrandLength;
}

// The largest top-k for which a search tries Note [Short way]. The bound from the lines' tops is
// close if there are two lines for each token that is kept.
MYLIB_INLINE int kept_by_short_way(int64_t length) {
  return lesser<int64_t>(1280, lines_in(length) / 2);
}

// What the blocks that share a row's search count together. Starts as zeros.
struct SearchProgress : Progress {
  Atomic64 above;
  Atomic64 listed;
};

// All that is left of a row's settings after the search.
template <class Value>
struct RowFilter {
  Threshold<Value> threshold;
  Tempering tempering;
};

template <class Value>
struct LogitSampler {
  Checked<LogitsJob> job;
  // Null if no row can have a threshold. The rows then share their temperature.
  RowFilter<Value>* row_filters = nullptr;
  // Null unless blocks search for the thresholds. Each line's top, and as many samples.
  Value* line_tops = nullptr;
  Value* samples = nullptr;
  // For each row, if several blocks share its search. The first pass zeroes it.
  SearchProgress* progress = nullptr;
  // Where they are wanted. A bad row's total is not valid, and it is 0 if every logit is -inf.
  Node* roots = nullptr;

  MYLIB_INLINE int64_t first_line(int64_t row) const {
    return row * lines_in(job.length());
  }

  __device__ LogitRow<Value> unfiltered(int64_t row) const {
    return {job.rows[row], job.token_mask(row)};
  }

  __device__ LogitSource<Value> source(int64_t row) const {
    LogitSource<Value> own = {unfiltered(row), job.shared_filters.tempering};
    if (row_filters) {
      own.row.threshold = row_filters[row].threshold;
      own.tempering = row_filters[row].tempering;
      own.line_tops =
          line_tops && own.row.threshold.is_set() ? line_tops + first_line(row) : nullptr;
    }
    return own;
  }

  __device__ OnInvalid treatment(double) const {
    return job.on_invalid;
  }

  __device__ void record(
      const LogitSource<Value>& source,
      int64_t row,
      int64_t column,
      int64_t index,
      Node root) const {
    job.draws.of_row(row)[column] = index;
    if (job.logprobs) {
      job.write_logprob(source.row, source.tempering, root, row, column);
    }
  }
};

template <class Value>
using LogitTree = Tree<LogitSampler<Value>>;

// Whether the host knows that each row's first filter keeps at most so many tokens, ties aside.
inline bool first_keeps_at_most(const LogitsJob& job, int count) {
  const Filters& filters = job.shared_filters;
  const Filter first = filters.steps.first();
  return job.has_shared_filters &&
      (filters.is_greedy || (keeps_of(first) == Keeps::kCount && filters.settings[first] <= count));
}

inline Problem problem_of(
    Operation plain, Operation filtered, const LogitsJob& job, int64_t draws) {
  Problem problem = problem_of(job.may_filter() ? filtered : plain, job.rows, draws);
  problem.keeps_few = problem.tiles_per_row() <= kMostTilesForShortWay && !job.rows.are_double() &&
      first_keeps_at_most(job, kept_by_short_way(job.length()));
  return problem;
}

// The first pass, which writes the leaves' nodes. See first_pass.cuh.
template <class Value>
void launch_leaves(const LogitTree<Value>& tree, Launcher& launcher);

} // namespace mylib::cuda
