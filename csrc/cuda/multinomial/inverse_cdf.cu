// multinomial with replacement, and any single draw.
#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/wide_sums.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct WeightSource {
  static constexpr bool kIsScaled = std::is_same_v<Value, double>;

  Row row;

  __device__ Strand<Value> leaf(int64_t tile, double& top) const {
    Strand<Value> strand;
    strand.load(row, tile, 0);
    top = 0;
    if constexpr (kIsScaled) {
      const WeightScale scale = {
          __any_sync(kAllLanes, WeightScale::for_heaviest(strand.largest()).is_shrunk) != 0};
      if (scale.is_shrunk) {
        top = scale.top();
        strand.for_each([&](int, double& weight) { weight = scale.applied(weight); });
      }
    }
    return strand;
  }

  __device__ double rescaled(Node node, double top) const {
    return WeightScale::rescaled(node, top);
  }
};

template <class Value>
struct WeightSampler {
  Checked<MultinomialJob> job;

  __device__ WeightSource<Value> source(int64_t row) const {
    return {job.locate(row).values};
  }

  __device__ OnInvalid treatment(double total) const {
    return job.treatment(total);
  }

  __device__ void record(
      const WeightSource<Value>&, int64_t row, int64_t column, int64_t index, Node) const {
    job.draws.of_row(row)[column] = index;
  }
};

template <class Stored>
__global__ void __launch_bounds__(kTileThreads, 4)
    sum_weights_wide(const __grid_constant__ Tree<WeightSampler<float>> tree) {
  using Part = WidePart<Stored, uint4>;
  static_assert(sizeof(uint4) == kWideWeightBytes);
  constexpr int kWidth = Part::kWidth;
  constexpr int kLoadsAtOnce = 16;
  Part::for_each(tree, [&](const Part& part) {
    double sums[kWidth] = {};
    float most_negative = 0;
#pragma unroll 1
    for (int start = 0; start < kStrandLength; start += kLoadsAtOnce) {
      uint4 loaded[kLoadsAtOnce];
#pragma unroll
      for (int next = 0; next < kLoadsAtOnce; ++next) {
        loaded[next] = part.load(start + next, {});
      }
#pragma unroll
      for (const uint4& bits : loaded) {
        Stored values[kWidth];
        memcpy(values, &bits, sizeof bits);
#pragma unroll
        for (int strand = 0; strand < kWidth; ++strand) {
          const float weight = values[strand];
          sums[strand] += weight;
          most_negative = fmax(-weight, most_negative);
        }
      }
    }
    sums[0] = most_negative > 0 ? kNan : sums[0];
    part.write_node(tree, sums, 0);
  });
}

// In a row of at most 32 weights each strand is one weight, and buckets are a plain running sum.
template <class Value>
struct ShortRow {
  Row row;
  WeightScale scale = {};
  double total = 0;

  __device__ explicit ShortRow(const Row& row) : row(row) {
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
        const Value weight = read_only(stored + index * row.stride);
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
    const ShortRow<Value> weights(job.locate(row).values);
    if (!is_valid_total(weights.total)) {
      return false;
    }
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    job.draws.of_row(row)[column] = weights.pick(uniform_of_level(block, 0));
    return true;
  };
  for_each_draw(job, draw, [&](int64_t row) {
    return job.treatment(ShortRow<Value>(job.locate(row).values).total);
  });
}

template <class Value>
void launch_wide(const Tree<WeightSampler<Value>>& tree, const Launcher& launcher) {
  if constexpr (std::is_same_v<Value, float>) {
    tree.sampler.job.rows.first.template visit<float>([&]<class Stored>(const Stored*) {
      launcher.launch<sum_weights_wide<Stored>>(
          WidePart<Stored, uint4>::grid(tree.rows() * tree.levels.tiles(0)), tree);
    });
  }
}

} // namespace

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job, const Launcher& launcher) {
  with_value_type(job.rows, [&]<class Value>(Value) {
    const WeightSampler<Value> sampler{job};
    if (launcher.plan.shape == Shape::kThreadPerDraw) {
      return launcher.launch<thread_per_draw<Value>>(
          launcher.thread_each_draw(job.rows.count * job.draws.count), sampler);
    }
    draw_from_tiles(sampler, launcher, [&](const auto& tree) { launch_wide(tree, launcher); });
  });
}

} // namespace mylib::cuda
