// multinomial with replacement, and any single draw.
#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/weight_source.cuh"
#include "cuda/tree/wide_sums.cuh"

namespace mylib::cuda {
namespace {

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

template <class Value>
struct RootTask : Tree<WeightSampler<Value>> {
  Node* roots;
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_roots(const __grid_constant__ RootTask<Value> task) {
  Team::whole_grid(task.rows()).by_warps(1, [&](int64_t row, int64_t) {
    const Node root = find_root(task.sampler.source(row), task.levels, task.nodes_of(row));
    if (lane() == 0) {
      task.roots[row] = root;
    }
  });
}

} // namespace

void find_roots(const Rows& weights, const Launcher& launcher, Node* roots) {
  with_value_type(weights, [&]<class Value>(Value) {
    WeightSampler<Value> sampler = {};
    sampler.job.rows = weights;
    RootTask<Value> task{Tree<WeightSampler<Value>>(sampler), roots};
    const Workspace workspace(launcher, array_of(task.nodes, task.node_count()));
    sum_levels<WeightSampler<Value>>(task, launcher, [](const auto&) { return false; });
    launcher.launch<write_roots<Value>>(warp_each(weights.count, kTileThreads), task);
  });
}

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
