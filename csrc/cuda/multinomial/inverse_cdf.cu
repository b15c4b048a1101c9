// multinomial with replacement, and any single draw.
#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/short_rows.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// In a row of at most 32 weights each strand is one weight, and buckets are a plain running sum.
template <class Value>
struct StrandRow {
  Row row;
  WeightScale scale = {};
  double total = 0;

  __device__ explicit StrandRow(const Row& row) : row(row) {
    if constexpr (std::is_same_v<Value, double>) {
      double heaviest = 0;
      for_each([&](double weight) { heaviest = greater(heaviest, weight); });
      scale = WeightScale::for_heaviest(heaviest);
    }
    for_each([&](Value weight) { total += weight < 0 ? Value(kNan) : weight; });
  }

  template <class Use>
  __device__ void for_each(Use use) const {
    row.visit<Value>([&](auto* stored) {
#pragma unroll 8
      for (int index = 0; index < int(row.length); ++index) {
        const Value weight = read_input(stored + index * row.stride);
        use(std::is_same_v<Value, double> ? Value(scale.applied(weight)) : weight);
      }
    });
  }

  __device__ int pick(double uniform) const {
    const double point = point_in_buckets(uniform, total);
    double end = 0;
    int passed = 0;
    for_each([&](Value weight) {
      end += weight;
      passed += end <= point;
    });
    // The bound only matters if the row was written to since it was summed.
    return lesser<int>(passed, row.length - 1);
  }
};

template <class Value>
__global__ void __launch_bounds__(kThreads, 3)
    thread_per_draw(const __grid_constant__ WeightSampler<Value> sampler) {
  const Checked<MultinomialJob>& job = sampler.job;
  const auto draw = [&](int64_t row, int64_t column, Stream stream) {
    const StrandRow<Value> weights(job.locate(row).values);
    if (!is_valid_total(weights.total)) {
      return false;
    }
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    job.draws.of_row(row)[column] = weights.pick(uniform_of_level(block, 0));
    return true;
  };
  for_each_draw(job, draw, [&](int64_t row) {
    return job.treatment(StrandRow<Value>(job.locate(row).values).total);
  });
}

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
    const WeightSampler<Value> sampler{job};
    if (launcher.plan.shape == Shape::kThreadPerRow) {
      launcher.launch<thread_per_row<Value>>(
          StagedRows<Value>::grid(job.rows.count, job.length(), false), job);
    } else if (launcher.plan.shape == Shape::kThreadPerDraw) {
      launcher.launch<thread_per_draw<Value>>(
          launcher.thread_each_draw(job.rows.count * job.draws.count), sampler);
    } else {
      draw_from_tiles(sampler, launcher);
    }
  });
}

} // namespace mylib::cuda
