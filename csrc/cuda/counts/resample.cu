// resample. See Note [Resampling]. Each level is one launch, from the top down, with a block a
// tile.
#include "core/jobs/resample.h"
#include "cuda/logits/logits.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// One category may take all the draws. So a tile's own block stops at the next multiple of this,
// and each later stretch of so many has a block that cuts the tile again.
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

// Each thread sums this many consecutive entries of a tile.
constexpr int kEntriesPerThread = kTile / kThreads;

// Called by a whole block. Calls use(index, cut) for each entry, and returns false for bad weights.
template <class Source, class Use>
__device__ bool cut_tile(const CutTask& task, int64_t row, int64_t tile, Span span, Use use) {
  const int size = tile_size(task.levels.lengths[task.level], tile);
  double* weights = reinterpret_cast<double*>(dynamic_shared());
  double total = 0;
  __syncthreads();
  if (warp_in_block() == 0) {
    Source source = {task.job.rows[row]};
    if constexpr (requires { source.tempering; }) {
      source.tempering = task.job.shared_filters.tempering;
    }
    const Node* nodes = task.nodes + row * task.levels.all_tiles();
    with_tile(source, task.levels, nodes, task.level, tile, [&](const auto& strand) {
      total = fold_tile(strand);
      strand.for_each([&](int depth, auto weight) {
        if (depth * kStrands + lane() < size) {
          weights[depth * kStrands + lane()] = weight;
        }
      });
    });
  }
  // One thread makes this and the cutter, since consumer cards are slow to divide doubles.
  Quantiser& quantiser = shared_object<Quantiser>();
  if (threadIdx.x == 0) {
    quantiser = Quantiser(total);
  }
  if (!__syncthreads_or(threadIdx.x == 0 && is_valid_total(total))) {
    return false;
  }
  const int first = threadIdx.x * kEntriesPerThread;
  uint64_t through[kEntriesPerThread];
  uint64_t own = 0;
#pragma unroll
  for (int next = 0; next < kEntriesPerThread; ++next) {
    own = through[next] = own + (first + next < size ? quantiser(weights[first + next]) : 0);
  }
  const Prefix<uint64_t> prefix = block_prefix(own);
  SpanCutter& cutter = shared_object<SpanCutter>();
  by_first_thread([&] { cutter = SpanCutter(span, prefix.total); });
#pragma unroll
  for (int next = 0; next < kEntriesPerThread && first + next < size; ++next) {
    use(first + next, cutter(prefix.before + through[next]));
  }
  __syncthreads();
  return true;
}

template <class Source>
__global__ void __launch_bounds__(kThreads, 3)
    cut_upper_tiles(const __grid_constant__ CutTask task) {
  await_earlier_kernels();
  const Levels& levels = task.levels;
  by_blocks(task.job.rows.count, levels.tiles(task.level), [&](int64_t row, int64_t tile) {
    const Span span = task.job.span_of(levels, task.cuts_of(row), task.level, tile);
    double* cuts = task.cuts_of(row) + levels.first_tiles[task.level - 1] + tile * kTile;
    const auto write = [&](int index, double cut) { cuts[index] = cut; };
    if (span.begin < span.end && cut_tile<Source>(task, row, tile, span, write)) {
      return;
    }
    const int size = tile_size(levels.lengths[task.level], tile);
    for (int index = threadIdx.x; index < size; index += blockDim.x) {
      cuts[index] = span.begin;
    }
    if (span.begin < span.end) {
      reject_by_block(task.job, row);
    }
  });
}

// Counts a row's points below a cut.
struct PointCounter {
  bool is_stratified;
  Stream stream;
  double first_uniform;

  __device__ uint32_t operator()(double cut) const {
    return points_below(cut, is_stratified ? ResampleJob::uniform_of(stream, cut) : first_uniform);
  }
};

// The places of the result that a block fills, and the tile that it fills them from.
struct Assignment {
  PointCounter points_to;
  int64_t tile;
  Span span;
  int64_t begin;
  int64_t end;
};

// Called by a whole warp. An item is a tile, or else one of the later stretches.
__device__ Assignment assign(const CutTask& task, int64_t row, int64_t item) {
  const Stream stream = task.job.seeding.stream(row);
  const PointCounter points_to = {task.job.is_stratified, stream, task.job.uniform_of(stream, 0)};
  const auto span_of = [&](int64_t tile) {
    return task.job.span_of(task.levels, task.cuts_of(row), 0, tile);
  };
  const int64_t tiles = task.levels.tiles(0);
  const bool is_stretch = item >= tiles;
  const int64_t stretch = (item - tiles + 1) * kStretch;
  int64_t tile = is_stretch ? 0 : item;
  // Each round passes the tiles that end before the stretch, in steps a warp's width finer.
  for (int shift = is_stretch ? (bit_width(tiles) - 1) / 5 * 5 : -1; shift >= 0; shift -= 5) {
    const int64_t last = tile + (int64_t{lane() + 1} << shift) - 1;
    const bool is_passed = last < tiles - 1 && points_to(span_of(last).end) <= stretch;
    tile += int64_t{__popc(__ballot_sync(kAllLanes, is_passed))} << shift;
  }
  const Span span = span_of(tile);
  const int64_t own = points_to(lane() == 0 ? span.begin : span.end);
  const int64_t first = from_lane(own, 0);
  const int64_t begin = is_stretch ? stretch : first;
  const int64_t end = lesser(from_lane(own, 1), (begin / kStretch + 1) * kStretch);
  // A tile that starts with a stretch fills it as its own.
  return {points_to, tile, span, begin, is_stretch && first == stretch ? begin : end};
}

template <class Source>
__global__ void __launch_bounds__(kThreads, 3) write_indices(const __grid_constant__ CutTask task) {
  await_earlier_kernels();
  const Checked<ResampleJob>& job = task.job;
  const int64_t items = task.levels.tiles(0) + task.later_stretches();
  by_blocks(job.rows.count, items, [&](int64_t row, int64_t item) {
    Assignment& own = shared_object<Assignment>();
    __syncthreads();
    if (warp_in_block() == 0) {
      const Assignment found = assign(task, row, item);
      if (lane() == 0) {
        own = found;
      }
    }
    __syncthreads();
    if (own.begin >= own.end) {
      return;
    }
    // They take the weights' place, which every thread has read by then.
    uint32_t* ends = reinterpret_cast<uint32_t*>(dynamic_shared());
    const auto count = [&](int index, double cut) { ends[index] = own.points_to(cut); };
    if (!cut_tile<Source>(task, row, own.tile, own.span, count)) {
      return reject_by_block(task.job, row);
    }
    const uint32_t end = own.end;
    const int64_t first_index = own.tile * kTile;
    // The weights had room for these too, which spare the search a bound.
    const int size = tile_size(job.length(), own.tile);
    const int width = width_of_tile(size);
    for (int index = size + threadIdx.x; index < width; index += blockDim.x) {
      ends[index] = ~0u;
    }
    __syncthreads();
    int64_t* indices = job.draws.of_row(row);
    for (uint32_t place = own.begin + threadIdx.x; place < end; place += blockDim.x) {
      int passed = 0;
#pragma unroll
      for (int step = kTile / 2; step > 0; step /= 2) {
        if (step < width && ends[passed + step - 1] <= place) {
          passed += step;
        }
      }
      indices[place] = first_index + passed;
    }
  });
}

template <class Source>
void cut_levels(const Checked<ResampleJob>& job, const Node* nodes, Launcher& launcher) {
  const Levels levels(job.length());
  const int64_t rows = job.rows.count;
  CutTask task = {
      job, levels, nodes, launcher.array<double>(levels.count > 1 ? rows * levels.all_tiles() : 0)};
  const auto grid_for = [&](int64_t parts, int64_t places) {
    const int size = tile_size(levels.lengths[task.level], 0);
    const int64_t busy = divide_up(greater<int64_t>(size, places), kEntriesPerThread);
    return Grid{rows * parts, threads_for(busy, kThreads), size * sizeof(double)};
  };
  for (task.level = levels.count - 1; task.level > 0; --task.level) {
    launcher.launch<cut_upper_tiles<Source>>(grid_for(levels.tiles(task.level), 0), task);
  }
  launcher.launch<write_indices<Source>>(
      grid_for(levels.tiles(0) + task.later_stretches(), job.draws.count), task);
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
  const auto serve = job.rows.are_double() ? resample<double> : resample<float>;
  return run_checked(job, context, problem, serve);
}

} // namespace mylib::cuda
