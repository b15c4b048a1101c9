// multinomial with replacement, and any single draw.
#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/short_rows.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// Readies a staged row for a ThreadTile. Returns whether its weights are valid.
template <class Value>
__device__ bool check_and_scale(Value* weights, int length) {
  if constexpr (std::is_same_v<Value, float>) {
    WeightCheck check;
#pragma unroll 4
    for (int index = 0; index < length; ++index) {
      weights[index] = check(weights[index]);
    }
    return !check.has_failed();
  } else {
    bool is_valid = true;
    double heaviest = 0;
    for (int index = 0; index < length; ++index) {
      is_valid &= is_valid_weight(weights[index]);
      heaviest = greater(heaviest, weights[index]);
    }
    const WeightScale scale = WeightScale::for_heaviest(heaviest);
    for (int index = 0; index < length && scale.is_shrunk; ++index) {
      weights[index] = scale.applied(weights[index]);
    }
    return is_valid;
  }
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    thread_per_row(const __grid_constant__ Checked<MultinomialJob> job) {
  await_earlier_kernels();
  const int length = job.length();
  const StagedRows<Value> staged(length);
  by_lanes(job.rows.count, [&](int64_t row, int rows) {
    staged.load(job.locate(row).values);
    Value* weights = staged.own_row();
    const ThreadTile tile(length, [=](int index) { return weights[index]; });
    const double total = check_and_scale(weights, length) ? tile.total() : kNan;
    const bool is_valid = is_valid_total(total);
    if (lane() < rows && is_valid) {
      draw_in_thread(job, row, tile, total, [&](int64_t column, int index) {
        job.draws.of_row(row)[column] = index;
      });
    } else if (lane() < rows) {
      mask_columns(job, row, 0, 1);
    }
    report_first(job, row, !is_valid && job.treatment(total) != OnInvalid::kMask);
  });
}

} // namespace

const Node* sum_weight_levels(const Rows& weights, Launcher& launcher) {
  return with_value_type(weights, [&]<class Value>(Value) {
    WeightSampler<Value> sampler = {};
    sampler.job.rows = weights;
    return sum_levels(sampler, launcher).nodes;
  });
}

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job, Launcher& launcher) {
  with_value_type(job.rows, [&]<class Value>(Value) {
    if (launcher.plan.shape == Shape::kThreadPerRow) {
      launcher.launch<thread_per_row<Value>>(
          StagedRows<Value>::grid(job.rows.count, job.length(), false), job);
    } else {
      draw_from_tiles(WeightSampler<Value>{job}, launcher);
    }
  });
}

} // namespace mylib::cuda
