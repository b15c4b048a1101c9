// resample. See Note [Resampling]. Each level is one launch, from the top down, with a warp a tile.
#include "core/jobs/resample.h"
#include "cuda/logits/logits.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// One category may take all the draws. So a tile's own warp stops at the next multiple of this,
// and each later stretch of so many has a warp that cuts the tile again.
constexpr int64_t kStretch = 4096;

struct CutTask {
  Checked<ResampleJob> job;
  Levels levels;
  const Node* nodes;
  // See ResampleJob::span_of. In an invalid row, every span is empty.
  double* cuts;
  int level = 0;

  __device__ double* cuts_of(int64_t row) const {
    return cuts + row * levels.all_tiles();
  }

  MYLIB_INLINE int64_t later_stretches() const {
    return (job.draws.count - 1) / kStretch;
  }
};

// A tile's weights in shared memory, as prefix sums of quanta, and then as whatever a cut becomes.
// Each lane sums 32 consecutive entries, which the padding puts in banks of their own.
struct SharedEntries {
  uint64_t words[kTile + kWarp];

  __device__ uint64_t& operator[](int index) {
    return words[index + index / kWarp];
  }
};

// Called by a whole warp. Calls use(index, cut) for each entry, and returns false for bad weights.
template <class Source, class Use>
__device__ bool cut_tile(
    const CutTask& task, int64_t row, int64_t tile, Span span, SharedEntries& entries, Use use) {
  Source source = {task.job.rows[row]};
  if constexpr (requires { source.tempering; }) {
    source.tempering = task.job.shared_filters.tempering;
  }
  const int size = tile_size(task.levels.lengths[task.level], tile);
  const Node* nodes = task.nodes + row * task.levels.all_tiles();
  double total;
  __syncwarp();
  with_tile(source, task.levels, nodes, task.level, tile, [&](const auto& strand) {
    total = fold_tile(strand);
    const Quantiser quantiser(total);
    strand.for_each(
        [&](int depth, auto weight) { entries[depth * kStrands + lane()] = quantiser(weight); });
  });
  if (!is_valid_total(total)) {
    return false;
  }
  __syncwarp();
  const int begin = lane() * kWarp;
  const int end = lesser(size, begin + kWarp);
  uint64_t own = 0;
  for (int index = begin; index < end; ++index) {
    own += entries[index];
  }
  const uint64_t through = warp_scan(own, Sum{});
  const SpanCutter cutter(span, from_lane(through, kWarp - 1));
  uint64_t passed = through - own;
  for (int index = begin; index < end; ++index) {
    passed += entries[index];
    entries[index] = passed;
  }
  __syncwarp();
  for (int index = lane(); index < size; index += kWarp) {
    use(index, cutter(entries[index]));
  }
  __syncwarp();
  return true;
}

__device__ SharedEntries& entries_of_warp() {
  return reinterpret_cast<SharedEntries*>(dynamic_shared())[warp_in_block()];
}

template <class Source>
__global__ void __launch_bounds__(kTileThreads)
    cut_upper_tiles(const __grid_constant__ CutTask task) {
  const Levels& levels = task.levels;
  by_warps(task.job.rows.count, levels.tiles(task.level), [&](int64_t row, int64_t tile) {
    const Span span = task.job.span_of(levels, task.cuts_of(row), task.level, tile);
    double* cuts = task.cuts_of(row) + levels.first_tiles[task.level - 1] + tile * kTile;
    const auto write = [&](int index, double cut) { cuts[index] = cut; };
    if (span.begin < span.end &&
        cut_tile<Source>(task, row, tile, span, entries_of_warp(), write)) {
      return;
    }
    for (int index = lane(); index < tile_size(levels.lengths[task.level], tile); index += kWarp) {
      cuts[index] = span.begin;
    }
    if (span.begin < span.end) {
      reject(task.job, row);
    }
  });
}

// The first of `count` places at which `is_past` holds. It must hold from there on.
template <class Integer, class IsPast>
__device__ Integer first_past(Integer count, IsPast is_past) {
  Integer low = 0;
  for (Integer high = count; low < high;) {
    const Integer middle = (low + high) / 2;
    const bool own = is_past(middle);
    low = own ? low : middle + 1;
    high = own ? middle : high;
  }
  return low;
}

template <class Source>
__global__ void __launch_bounds__(kTileThreads)
    write_indices(const __grid_constant__ CutTask task) {
  const Checked<ResampleJob>& job = task.job;
  const int64_t tiles = task.levels.tiles(0);
  by_warps(job.rows.count, tiles + task.later_stretches(), [&](int64_t row, int64_t item) {
    const Stream stream = job.seeding.stream(row);
    const double shared_uniform = job.uniform_of(stream, 0);
    const auto points_to = [&](double cut) -> int64_t {
      return points_below(cut, job.is_stratified ? job.uniform_of(stream, cut) : shared_uniform);
    };
    const auto span_of = [&](int64_t tile) {
      return job.span_of(task.levels, task.cuts_of(row), 0, tile);
    };
    const bool is_stretch = item >= tiles;
    const int64_t stretch = (item - tiles + 1) * kStretch;
    const int64_t tile = !is_stretch
        ? item
        : first_past(tiles - 1, [&](int64_t own) { return points_to(span_of(own).end) > stretch; });
    const Span span = span_of(tile);
    const int64_t first = points_to(span.begin);
    const int64_t begin = is_stretch ? stretch : first;
    const int64_t end = lesser(points_to(span.end), (begin / kStretch + 1) * kStretch);
    if (begin >= end || (is_stretch && first == stretch)) {
      return;
    }
    SharedEntries& ends = entries_of_warp();
    const auto count = [&](int index, double cut) { ends[index] = points_to(cut); };
    if (!cut_tile<Source>(task, row, tile, span, ends, count)) {
      return reject(job, row);
    }
    const int size = tile_size(job.length(), tile);
    for (int64_t place = begin + lane(); place < end; place += kWarp) {
      job.draws.of_row(row)[place] =
          tile * kTile + first_past(size - 1, [&](int own) { return ends[own] > uint64_t(place); });
    }
  });
}

template <class Source>
void cut_levels(const Checked<ResampleJob>& job, const Node* nodes, Launcher& launcher) {
  const Levels levels(job.length());
  const int64_t rows = job.rows.count;
  CutTask task = {
      job, levels, nodes, launcher.array<double>(levels.count > 1 ? rows * levels.all_tiles() : 0)};
  const auto grid_for = [&](int64_t parts) {
    Grid grid = launcher.warp_each_spread(rows * parts);
    grid.shared_bytes = grid.threads / kWarp * sizeof(SharedEntries);
    return grid;
  };
  for (task.level = levels.count - 1; task.level > 0; --task.level) {
    launcher.launch<cut_upper_tiles<Source>>(grid_for(levels.tiles(task.level)), task);
  }
  launcher.launch<write_indices<Source>>(grid_for(levels.tiles(0) + task.later_stretches()), task);
}

template <class Value>
void resample(const Checked<ResampleJob>& job, Launcher& launcher) {
  if (job.are_logs) {
    const LogitSampler<Value> sampler = {{job, nullptr}};
    return cut_levels<LogitSource<Value>>(job, sum_levels(sampler, launcher).nodes, launcher);
  }
  cut_levels<WeightSource<Value>>(job, sum_weight_levels(job.rows, launcher), launcher);
}

} // namespace

template <>
Fault run(const ResampleJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kOther, job.rows, job.draws.count);
  return run_checked(
      job, context, problem, [](const Checked<ResampleJob>& own, Launcher& launcher) {
        with_value_type(own.rows, [&]<class Value>(Value) { resample<Value>(own, launcher); });
      });
}

} // namespace mylib::cuda
