// multinomial_counts. See Note [Counts]. Each level is one launch, from the top down.
#include "core/jobs/counts.h"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

struct SplitTask {
  Checked<CountsJob> job;
  Levels levels;
  const Node* nodes;
  // For each row's tiles, numbered through all levels. In an invalid row they are -1.
  int64_t* counts;
  int level = 0;
  // A block takes this many tiles at once, so that narrow ones keep its threads busy.
  int tiles_at_once = 1;
  // Of the level's widest tile, which each has room for.
  int width = 0;

  MYLIB_INLINE int64_t tiles() const {
    return job.rows.count * levels.tiles(level);
  }

  MYLIB_INLINE size_t shared_bytes() const {
    return 3 * tiles_at_once * width * sizeof(double);
  }
};

// A tile in shared memory. counts[i] is the count of node h + i, for the h that is being split.
struct SharedTile {
  int64_t row;
  int64_t tile;
  int size;
  double* sums;
  double* counts;

  __device__ SharedTile(const SplitTask& task, int64_t first, int slot) {
    const Part part(first + slot, task.levels.tiles(task.level));
    row = part.row;
    tile = part.number;
    size = tile_size(task.levels.lengths[task.level], tile);
    sums = reinterpret_cast<double*>(dynamic_shared()) + 3 * slot * task.width;
    counts = sums + 2 * task.width;
  }
};

// Called by a whole warp. A tile that has nothing to split gets no sums, and a count below 1.
template <class Value>
__device__ void open_tile(const SplitTask& task, const SharedTile& own) {
  const Levels& levels = task.levels;
  const bool is_top = task.level == levels.count - 1;
  const int64_t first_tile = own.row * levels.all_tiles();
  int64_t count = from_lane(
      is_top ? task.job.total(own.row)
             : task.counts[first_tile + levels.first_tiles[task.level] + own.tile],
      0);
  if (is_top || count > 0) {
    const int width = width_of_tile(own.size);
    for (int index = lane(); index < width; index += kWarp) {
      own.sums[width + index] = 0;
    }
    const WeightSource<Value> source = {task.job.rows[own.row]};
    with_tile(
        source, levels, task.nodes + first_tile, task.level, own.tile, [&](const auto& strand) {
          strand.for_each([&](int depth, auto weight) {
            if (depth * kStrands + lane() < own.size) {
              own.sums[width + depth * kStrands + lane()] = strand.is_poisoned ? kNan : weight;
            }
          });
        });
    for (int half = width / 2; half > 0; half /= 2) {
      __syncwarp();
      for (int index = lane(); index < half; index += kWarp) {
        own.sums[half + index] = own.sums[2 * half + index] + own.sums[3 * half + index];
      }
    }
    __syncwarp();
    if (count < 0 || !is_valid_total(own.sums[1])) {
      count = -1;
      if (task.job.on_invalid != OnInvalid::kMask) {
        reject(task.job, own.row);
      }
    }
  }
  if (lane() == 0) {
    own.counts[0] = count;
  }
}

__device__ void split_node(const SplitTask& task, const SharedTile& own, int half, int index) {
  const double count = own.counts[index];
  if (count <= 0) {
    own.counts[half + index] = count;
    return;
  }
  const double* sums = own.sums + half + index;
  const Stream stream = task.job.seeding.stream(own.row);
  const uint64_t first =
      first_index_of_tile(task.level, own.tile) + (uint64_t(half + index) << kAttemptBits);
  const double drawn = draw_binomial(
      count, lesser(sums[half], sums[2 * half]) / sums[0],
      [&](int attempt) { return stream.block(Purpose::kCounts, first + attempt); });
  const double second = sums[2 * half] < sums[half] ? drawn : count - drawn;
  own.counts[index] = count - second;
  own.counts[half + index] = second;
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    split_tiles(const __grid_constant__ SplitTask task) {
  await_earlier_kernels();
  by_blocks(divide_up(task.tiles(), task.tiles_at_once), 1, [&](int64_t group, int64_t) {
    const int64_t first = group * task.tiles_at_once;
    const int slots = lesser<int64_t>(task.tiles_at_once, task.tiles() - first);
    for (int slot = warp_in_block(); slot < slots; slot += warps_in_block()) {
      open_tile<Value>(task, SharedTile(task, first, slot));
    }
    __syncthreads();
    // Tiles that share a block are equally wide.
    const SharedTile leading(task, first, 0);
    const bool is_idle = slots == 1 && leading.counts[0] <= 0;
    const int width = is_idle ? 1 : width_of_tile(leading.size);
    __syncthreads();
    for (int half = 1; half < width; half *= 2) {
      for (int item = threadIdx.x; item < slots * half; item += blockDim.x) {
        split_node(task, SharedTile(task, first, item / half), half, item % half);
      }
      __syncthreads();
    }
    // So are their results, which follow each other.
    const Levels& levels = task.levels;
    int64_t* results = task.level == 0
        ? task.job.draws.of_row(leading.row)
        : task.counts + leading.row * levels.all_tiles() + levels.first_tiles[task.level - 1];
    for (int item = threadIdx.x; item < slots * leading.size; item += blockDim.x) {
      const int place = item / leading.size * 3 * task.width + item % leading.size;
      results[leading.tile * kTile + item] = leading.counts[is_idle ? 0 : place];
    }
    __syncthreads();
  });
}

template <class Value>
void count(const Checked<CountsJob>& job, Launcher& launcher) {
  const Levels levels(job.length());
  const int64_t rows = job.rows.count;
  SplitTask task = {
      job, levels, sum_weight_levels(job.rows, launcher),
      launcher.array<int64_t>(levels.count > 1 ? rows * levels.all_tiles() : 0)};
  for (task.level = levels.count - 1; task.level >= 0; --task.level) {
    task.width = width_of_tile(tile_size(levels.lengths[task.level], 0));
    if (levels.count == 1) {
      task.tiles_at_once =
          lesser<int64_t>(kTile / task.width, divide_up(rows, launcher.plan.crew_blocks));
    }
    const int threads = threads_for(task.tiles_at_once * task.width, kTileThreads);
    launcher.launch<split_tiles<Value>>(
        {divide_up(task.tiles(), task.tiles_at_once), threads, task.shared_bytes()}, task);
  }
}

} // namespace

template <>
Fault run(const CountsJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kOther, job.rows, 1);
  return run_checked(job, context, problem, job.rows.are_double() ? count<double> : count<float>);
}

} // namespace mylib::cuda
