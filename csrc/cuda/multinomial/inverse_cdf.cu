// multinomial with replacement, and any single draw.
#include "cuda/multinomial/paths.cuh"
#include "cuda/tree/draws.cuh"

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
      if (__any_sync(kAllLanes, strand.largest() >= kHugeWeight)) {
        top = 1;
        strand.for_each([](int, double& weight) { weight = shrunk(weight); });
      }
    }
    return strand;
  }

  __device__ double rescaled(Node node, double top) const {
    return rescaled_weight(node, top);
  }

  __device__ bool keeps_only_first_top() const {
    return false;
  }
};

template <class Value>
struct WeightSampler {
  static constexpr bool kHasPlainWeights = !WeightSource<Value>::kIsScaled;

  Checked<MultinomialJob> job;

  __device__ WeightSource<Value> source(int64_t row) const {
    return {job.rows[row]};
  }

  __device__ void fail(int64_t row, double total) const {
    if (total == 0 && job.accepts(0)) {
      job.mask(row, lane(), kWarp);
    } else {
      reject(job, row);
    }
  }

  __device__ void record(
      const WeightSource<Value>&, int64_t row, int64_t column, int64_t index, Node) const {
    job.draws.of_row(row)[column] = index;
  }
};

// In a row of at most 32 weights each strand is one weight, and buckets are a plain running sum.
template <class Value>
struct ShortRow {
  Row row;
  bool is_shrunk = false;
  double total = 0;

  __device__ explicit ShortRow(const Row& row) : row(row) {
    if constexpr (std::is_same_v<Value, double>) {
      bool has_huge = false;
      for_each([&](double weight) { has_huge |= weight >= kHugeWeight; });
      is_shrunk = has_huge;
    }
    for_each([&](Value weight) { total += weight < 0 ? Value(kNan) : weight; });
  }

  template <class Use>
  __device__ void for_each(Use use) const {
    row.visit<Value>([&](auto* stored) {
#pragma unroll 8
      for (int index = 0; index < int(row.length); ++index) {
        const Value weight = read_only(stored + index * row.stride);
        use(std::is_same_v<Value, double> && is_shrunk ? Value(shrunk(weight)) : weight);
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
    return passed;
  }
};

template <class Value>
__global__ void __launch_bounds__(kThreads, 3)
    thread_per_draw(const __grid_constant__ WeightSampler<Value> sampler) {
  const MultinomialJob& job = sampler.job;
  const auto draw = [&](int64_t row, int64_t column, Stream stream) {
    const ShortRow<Value> weights(job.rows[row]);
    if (!is_valid_total(weights.total)) {
      return column != 0;
    }
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    job.draws.of_row(row)[column] = weights.pick(uniform_of_level(block, 0));
    return true;
  };
  const auto fail = [&](int64_t row) { sampler.fail(row, ShortRow<Value>(job.rows[row]).total); };
  for_each_draw(job, job.rows.count, draw, fail);
}

} // namespace

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job) {
  with_value_type(job.rows, [&]<class Value>(Value) {
    const WeightSampler<Value> sampler{job};
    const bool prefers_threads = forced_shape == Shape::kAutomatic
        ? job.draws.count <= kMaxDrawsForThreadPerDraw
        : forced_shape == Shape::kThreadPerDraw;
    if (job.length() <= kStrands && prefers_threads) {
      launch(thread_per_draw<Value>, thread_each_draw(job.rows.count * job.draws.count), sampler);
    } else {
      draw_from_tiles(sampler);
    }
  });
}

} // namespace mylib::cuda
