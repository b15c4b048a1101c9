// Logits as the weights of Note [Tiles]. See Note [One threshold].
#pragma once

#include "core/jobs/sample_logits.h"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

// A lane's strand of a tile, with -inf for the logits that are removed.
template <class Value>
__device__ Strand<Value> load_strand(
    const LogitRow<Value>& row, int64_t tile, bool is_wanted = true) {
  Strand<Value> logits;
  logits.load(row.stored, tile, -kInfinity<Value>, is_wanted);
  if (row.mask.data && is_wanted) {
    // A packed mask's word serves a whole warp at each depth.
    uint32_t allowed = 0;
#pragma unroll 8
    for (int depth = 0; depth * kStrands + lane() < logits.size; ++depth) {
      allowed |= uint32_t{row.mask.allows(tile * kTile + depth * kStrands + lane())} << depth;
    }
    logits.for_each(
        [&](int depth, Value& logit) { logit = allowed >> depth & 1 ? logit : -kInfinity<Value>; });
  }
  if (row.threshold.is_set()) {
    const auto threshold = row.threshold.from(tile * kTile + lane());
    logits.for_each(
        [&](int depth, Value& logit) { logit = threshold.applied(logit, depth * kStrands); });
  }
  return logits;
}

template <class Value>
struct LogitSource {
  static constexpr bool kIsScaled = true;

  LogitRow<Value> row;
  Tempering tempering;
  // Each strand's largest logit, for a row with a threshold. A strand below that is not read.
  const Value* strand_tops;

  __device__ bool reaches_threshold(int64_t tile) const {
    return !row.threshold.is_set() || strand_tops[tile * kStrands + lane()] >= row.threshold.value;
  }

  __device__ Strand<float> leaf(int64_t tile, double& top) const {
    const Strand<Value> logits = load_strand(row, tile, reaches_threshold(tile));
    const Value tile_top = warp_reduce(logits.largest(), Greatest{});
    top = tile_top;
    return weigh(logits, tile_top);
  }

  __device__ Strand<float> weigh(const Strand<Value>& logits, Value tile_top) const {
    const Value origin = Tempering::origin(tile_top);
    Strand<float> weights;
    weights.size = logits.size;
    if (tempering.is_ordinary()) {
#pragma unroll
      for (int depth = 0; depth < kStrandLength; ++depth) {
        weights.values[depth] = tempering.ordinary_exponent(logits.values[depth], origin);
      }
    } else {
#pragma unroll
      for (int depth = 0; depth < kStrandLength; ++depth) {
        weights.values[depth] = tempering.extreme_exponent(logits.values[depth], origin);
      }
    }
    weights.for_each([](int, float& weight) { weight = shared_exp2(weight); });
    return weights;
  }

  __device__ double rescaled(Node node, double top) const {
    return tempering.rescaled(node, top);
  }
};

template <class Value>
struct LogitSampler {
  Checked<LogitsJob> job;
  // Both null if no row can have a threshold.
  Threshold<Value>* thresholds = nullptr;
  Value* strand_tops = nullptr;

  MYLIB_INLINE int64_t strands() const {
    return divide_up(job.length(), kTile) * kStrands;
  }

  __device__ Value* strand_tops_of(int64_t row) const {
    return strand_tops + row * strands();
  }

  // As the first pass weighs it.
  __device__ LogitSource<Value> unfiltered(int64_t row, const Filters& filters) const {
    // A bad setting poisons every weight, so the row fails like any other.
    return {
        {job.locate(row).values, job.token_mask(row)},
        Tempering(filters.is_valid() ? filters.first_temperature(job.length()) : kNan),
        nullptr};
  }

  __device__ LogitSource<Value> source(int64_t row) const {
    const Filters filters = job.filters(row);
    LogitSource<Value> own = {
        {job.locate(row).values, job.token_mask(row)},
        Tempering(filters.is_valid() ? filters[kTemperature] : kNan),
        nullptr};
    if (thresholds) {
      own.row.threshold = thresholds[row];
      own.strand_tops = strand_tops_of(row);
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

inline Problem problem_of(Operation operation, const LogitsJob& job, int64_t draws) {
  Problem problem = problem_of(operation, job.rows, draws);
  // Wide loads take no mask.
  problem.alignment = job.masks.first.data ? 0 : problem.alignment;
  return problem;
}

// Writes the thresholds and strand tops. With a plan of a warp a draw, it also draws, or else
// writes each row's root if it is given room for them.
template <class Value>
void filter_rows(
    const LogitSampler<Value>& sampler, const Launcher& launcher, Node* roots = nullptr);

} // namespace mylib::cuda
