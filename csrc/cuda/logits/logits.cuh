// Logits as the weights of Note [Tiles]. See Note [One threshold].
#pragma once

#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/tile.cuh"

namespace mylib::cuda {

template <class Value>
struct LogitSource {
  static constexpr bool kIsScaled = true;

  Row row;
  Tempering tempering;
  bool is_greedy;
  Value threshold;
  // Each strand's largest logit, if they are known. A strand below the threshold is not read.
  const Value* strand_tops;

  __device__ Strand<float> leaf(int64_t tile, double& top) const {
    const bool is_wanted = !strand_tops || !(strand_tops[tile * kStrands + lane()] < threshold);
    Strand<Value> logits;
    logits.load(row, tile, -kInfinity<Value>, is_wanted);
    if (strand_tops) {
      logits.for_each(
          [&](int, Value& logit) { logit = logit < threshold ? -kInfinity<Value> : logit; });
    }
    return weigh(logits, logits.largest(), top);
  }

  __device__ Strand<float> weigh(const Strand<Value>& logits, Value strand_top, double& top) const {
    const Value tile_top = warp_reduce(strand_top, Greatest{});
    const Value origin = Tempering::origin(tile_top);
    top = tile_top;
    int first = kTile;
    if (is_greedy) {
      logits.for_each([&](int depth, Value logit) {
        first = logit == tile_top ? lesser(first, depth * kStrands + lane()) : first;
      });
      first = warp_reduce(first, Least{});
    }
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
    if (is_greedy) {
      // A product, so that NaN still poisons the sum.
      weights.for_each(
          [&](int depth, float& weight) { weight *= depth * kStrands + lane() == first; });
    }
    return weights;
  }

  __device__ double rescaled(Node node, double top) const {
    return tempering.rescaled(node, top);
  }

  __device__ bool keeps_only_first_top() const {
    return is_greedy;
  }
};

template <class Value>
struct LogitSampler {
  static constexpr bool kHasPlainWeights = false;

  Checked<LogitsJob> job;
  // Both null if no row is filtered. An invalid row's threshold is NaN, which hides nothing.
  const Value* thresholds = nullptr;
  const Value* strand_tops = nullptr;

  MYLIB_INLINE int64_t strands() const {
    return divide_up(job.length(), kTile) * kStrands;
  }

  __device__ LogitSource<Value> source(int64_t row) const {
    Filters settings = job.settings(row);
    if (!settings.is_valid()) {
      // Poisons every weight, so the row fails like any other.
      settings.temperature = kNan;
    }
    return {
        job.rows[row], Tempering(settings), settings.is_greedy(),
        thresholds ? thresholds[row] : -kInfinity<Value>,
        thresholds ? strand_tops + row * strands() : nullptr};
  }

  __device__ void fail(int64_t row, double) const {
    reject(job, row);
  }

  __device__ void record(
      const LogitSource<Value>& source,
      int64_t row,
      int64_t column,
      int64_t index,
      Node root) const {
    job.draws.of_row(row)[column] = index;
    if (job.logprobs) {
      job.logprobs[row * job.draws.count + column] =
          source.tempering.log_probability(source.row.template at<Value>(index), root);
    }
  }
};

// Writes each row's threshold and strand tops.
template <class Value>
void find_thresholds(const Checked<LogitsJob>& job, Value* thresholds, Value* strand_tops);

} // namespace mylib::cuda
