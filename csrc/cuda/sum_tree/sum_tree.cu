// See Note [Sum tree]. A thread serves a strand, a tile or a draw, and each job is one launch, so
// that a sample on the same stream sees an update wholly or not at all.
#include "core/jobs/sum_tree.h"
#include "cuda/support/each_draw.cuh"

namespace mylib::cuda {
namespace {

template <class Job, class Value>
struct Task {
  Checked<Job> job;
  SumTree<Value> tree;
};

template <class Value>
struct UpdateTask : Task<TreeUpdateJob, Value> {
  // A checked copy. See Note [Other writers].
  Change<Value>* changes = nullptr;
  // For each block.
  int* has_fault = nullptr;
};

template <class Body>
__device__ void for_each_in_grid(int64_t count, Body body) {
  const Team team = Team::whole_grid(1);
  for (int64_t item = team.warp() * kWarp + lane(); item < count; item += team.warps() * kWarp) {
    body(item);
  }
}

struct EachThenWait {
  template <class Body>
  __device__ void operator()(int64_t count, Body body) const {
    for_each_in_grid(count, body);
    Team::whole_grid(1).wait();
  }
};

template <class Job>
__device__ void reject_unless(bool is_valid, const Checked<Job>& job) {
  if (__any_sync(kAllLanes, !is_valid)) {
    reject(job, 0);
  }
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    build_tree(const __grid_constant__ Task<TreeBuildJob, Value> task) {
  const Row weights = task.job.rows.first;
  bool is_valid = true;
  EachThenWait{}(task.tree.levels.tiles(0) * kStrands, [&](int64_t strand) {
    for (int depth = 0; depth < kStrandLength; ++depth) {
      const int64_t index = index_in_strand(strand, depth);
      const Value weight = index < weights.length ? weights.at<Value>(index) + 0 : 0;
      task.tree.leaf(index) = weight;
      is_valid &= is_valid_weight(weight);
    }
  });
  task.tree.refresh(kNowhere, [](int64_t) { return int64_t{0}; }, EachThenWait{});
  reject_unless(is_valid, task.job);
}

// A change first bids for its leaf with a ticket: its place, under the sign bit that no weight has.
// The last change's ticket is the greatest, and it alone then swaps its weight in.
template <class Value>
__device__ void write_leaves(const UpdateTask<Value>& task) {
  using Bits = typename Ordered<Value>::Bits;
  const auto slot = [&](int64_t place) {
    return reinterpret_cast<Bits*>(&task.tree.leaf(task.changes[place].index));
  };
  const auto ticket = [](int64_t place) { return Ordered<Value>::kSign | Bits(place); };
  EachThenWait{}(task.job.length(), [&](int64_t place) { atomicMax(slot(place), ticket(place)); });
  EachThenWait{}(task.job.length(), [&](int64_t place) {
    atomicCAS(slot(place), ticket(place), bit_cast<Bits>(task.changes[place].weight));
  });
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    update_tree(const __grid_constant__ UpdateTask<Value> task) {
  if (threadIdx.x == 0) {
    task.has_fault[blockIdx.x] = false;
  }
  __syncthreads();
  EachThenWait{}(task.job.length(), [&](int64_t place) {
    task.changes[place] = task.job.template change<Value>(place);
    if (task.changes[place].index < 0) {
      task.has_fault[blockIdx.x] = true;
    }
  });
  bool has_fault = false;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
    has_fault |= task.has_fault[block];
  }
  if (__syncthreads_or(has_fault)) {
    return reject_unless(blockIdx.x > 0 || threadIdx.x > 0, task.job);
  }
  write_leaves(task);
  const auto index_at = [&](int64_t place) { return task.changes[place].index; };
  task.tree.refresh(task.job.length(), index_at, EachThenWait{});
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    read_tree(const __grid_constant__ Task<TreeReadJob, Value> task) {
  bool is_valid = true;
  for_each_in_grid(
      task.job.length(), [&](int64_t place) { is_valid &= task.job.read(task.tree, place); });
  reject_unless(is_valid, task.job);
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    sample_tree(const __grid_constant__ Task<TreeSampleJob, Value> task) {
  const SumTree<Value>& tree = task.tree;
  const auto draw = [&](int64_t, int64_t column, Stream stream) {
    if (!tree.has_weight()) {
      return false;
    }
    int64_t index = 0;
    for (int level = tree.levels.count - 1; level >= 0; --level) {
      const PhiloxBlock block = stream.block(purpose_of_level(level), column);
      index = tree.pick(level, tree.land(level, index, uniform_of_level(block, level)));
    }
    task.job.draws.indices[column] = index;
    return true;
  };
  for_each_draw(task.job, draw, [&](int64_t) { return task.job.on_invalid; });
}

// A single block has no need of the grid's barrier.
Grid waiting_grid(const Launcher& launcher, int64_t items) {
  Grid grid = launcher.thread_each_draw(items);
  grid.is_cooperative = grid.blocks > 1;
  return grid;
}

template <class Value>
void launch(const Task<TreeBuildJob, Value>& task, const Launcher& launcher) {
  const SumTreeMemory& memory = task.job.tree;
  launcher.zero_between(memory.cells, memory.cells + memory.layout().leaves);
  launcher.launch<build_tree<Value>>(
      waiting_grid(launcher, task.tree.levels.tiles(0) * kStrands), task);
}

template <class Value>
void launch(const Task<TreeUpdateJob, Value>& given, const Launcher& launcher) {
  UpdateTask<Value> task{given};
  const Grid grid = waiting_grid(launcher, task.job.length());
  const Workspace workspace(
      launcher, array_of(task.changes, task.job.length()), array_of(task.has_fault, grid.blocks));
  launcher.launch<update_tree<Value>>(grid, task);
}

template <class Value>
void launch(const Task<TreeReadJob, Value>& task, const Launcher& launcher) {
  launcher.launch<read_tree<Value>>(launcher.thread_each_draw(task.job.length()), task);
}

template <class Value>
void launch(const Task<TreeSampleJob, Value>& task, const Launcher& launcher) {
  launcher.launch<sample_tree<Value>>(launcher.thread_each_draw(task.job.draws.count), task);
}

template <class Job, class Value>
Task<Job, Value> task_of(const Checked<Job>& job, const SumTree<Value>& tree) {
  return {job, tree};
}

template <class Job>
Fault run_on_tree(const Job& job, const Context& context) {
  const Problem problem = {Operation::kOther, 1, job.tree.length};
  return run_checked(job, context, problem, [&](const Checked<Job>& own, const Launcher& launcher) {
    with_sum_tree(job.tree, [&](const auto& tree) { launch(task_of(own, tree), launcher); });
  });
}

} // namespace

template <>
Fault run(const TreeBuildJob& job, const Context& context) {
  return run_on_tree(job, context);
}

template <>
Fault run(const TreeUpdateJob& job, const Context& context) {
  return run_on_tree(job, context);
}

template <>
Fault run(const TreeReadJob& job, const Context& context) {
  return run_on_tree(job, context);
}

template <>
Fault run(const TreeSampleJob& job, const Context& context) {
  return run_on_tree(job, context);
}

} // namespace mylib::cuda
