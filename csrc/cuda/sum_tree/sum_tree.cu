// See Note [Sum tree]. A thread serves a strand, a tile or a draw, and each job is one launch, so
// that a sample on the same stream sees an update wholly or not at all.
#include "core/jobs/sum_tree.h"
#include "cuda/support/crew.cuh"
#include "cuda/support/each_draw.cuh"

namespace mylib::cuda {
namespace {

template <class Job, class Value>
struct Task {
  Checked<Job> job;
  SumTree<Value> tree;
  // For a job of several steps and several blocks.
  Progress* progress = nullptr;
};

template <class Value>
struct UpdateTask : Task<TreeUpdateJob, Value> {
  TreeExtremes<Value> extremes;
  // A checked copy. See Note [Other writers].
  Change<Value>* changes = nullptr;
  // Where there are extremes, whether each change may move them.
  bool* are_moving = nullptr;
  // Starts as 0. Null for a single block.
  int* has_fault = nullptr;
};

// Calls body(item) for each item, with a thread for each, and returns when all are done.
struct EachThenWait {
  Crew& crew;

  template <class Body>
  __device__ void operator()(int64_t count, Body body) const {
    crew.share(count, [&](int64_t thread, int64_t threads) {
      for (int64_t item = thread; item < count; item += threads) {
        body(item);
      }
    });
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
  await_earlier_kernels();
  const Row weights = task.job.rows.first;
  bool is_valid = true;
  Crew crew(task.progress);
  const EachThenWait each = {crew};
  each(task.tree.levels.tiles(0) * kStrands, [&](int64_t strand) {
    for (int depth = 0; depth < kStrandLength; ++depth) {
      const int64_t index = index_in_strand(strand, depth);
      const Value weight = index < weights.length ? weights.at<Value>(index) + 0 : 0;
      task.tree.leaf(index) = weight;
      is_valid &= is_valid_weight(weight);
    }
  });
  task.tree.refresh_all(each, task.tree);
  reject_unless(is_valid, task.job);
}

// A change first bids for its leaf with a ticket: its place, under the sign bit that no weight has.
// The last change's ticket is the greatest, and it alone then swaps its weight in.
template <class Value>
__device__ void write_leaves(const UpdateTask<Value>& task, EachThenWait each) {
  using Bits = typename Ordered<Value>::Bits;
  const auto slot = [&](int64_t place) {
    return reinterpret_cast<Bits*>(&task.tree.leaf(task.changes[place].index));
  };
  const auto ticket = [](int64_t place) { return Ordered<Value>::kSign | Bits(place); };
  each(task.job.length(), [&](int64_t place) { atomicMax(slot(place), ticket(place)); });
  each(task.job.length(), [&](int64_t place) {
    atomicCAS(slot(place), ticket(place), bit_cast<Bits>(task.changes[place].weight));
  });
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    update_tree(const __grid_constant__ UpdateTask<Value> task) {
  await_earlier_kernels();
  Crew crew(task.progress);
  const EachThenWait each = {crew};
  bool is_valid = true;
  each(task.job.length(), [&](int64_t place) {
    task.changes[place] = task.job.template change<Value>(place);
    const Change<Value> change = task.changes[place];
    is_valid &= change.index >= 0;
    if (change.index >= 0 && task.are_moving) {
      task.are_moving[place] = task.extremes.may_change(change.index, change.weight);
    }
    if (!is_valid && task.has_fault) {
      atomicExch(task.has_fault, 1);
    }
  });
  if (__syncthreads_or(!is_valid || (task.has_fault && *task.has_fault))) {
    return reject_unless(is_valid, task.job);
  }
  write_leaves(task, each);
  const auto index_at = [&](int64_t place) { return task.changes[place].index; };
  task.tree.refresh(task.job.length(), index_at, each, task.tree);
  if (task.are_moving) {
    const auto moving_at = [&](int64_t place) {
      return task.are_moving[place] ? index_at(place) : -1;
    };
    task.tree.refresh(task.job.length(), moving_at, each, task.extremes);
  }
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    find_extremes(const __grid_constant__ Task<TreeExtremesJob, Value> task) {
  await_earlier_kernels();
  Crew crew(task.progress);
  task.tree.refresh_all(EachThenWait{crew}, TreeExtremes(task.tree, task.job.extremes));
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    read_tree(const __grid_constant__ Task<TreeReadJob, Value> task) {
  await_earlier_kernels();
  bool is_valid = true;
  for (int64_t place = warp_in_grid() * kWarp + lane(); place < task.job.length();
       place += warps_in_grid() * kWarp) {
    is_valid &= task.job.read(task.tree, place);
  }
  reject_unless(is_valid, task.job);
}

template <class Value>
__global__ void __launch_bounds__(kThreads)
    sample_tree(const __grid_constant__ Task<TreeSampleJob, Value> task) {
  await_earlier_kernels();
  const SumTree<Value>& tree = task.tree;
  const auto draw = [&](int64_t, int64_t column, Stream stream) {
    if (!tree.has_weight()) {
      return false;
    }
    int64_t index = 0;
    const bool is_stratified = task.job.is_stratified;
    double carried = is_stratified
        ? task.job.uniform_in_stratum(column, stream.block(purpose_of_level(0), column))
        : 0;
    for (int level = tree.levels.count - 1; level >= 0; --level) {
      const double uniform = is_stratified
          ? carried
          : uniform_of_level(stream.block(purpose_of_level(level), column), level);
      const Landing landing = tree.land(level, index, uniform);
      index = tree.pick(level, landing);
      carried = is_stratified && level > 0 ? tree.remainder(level, landing, index) : 0;
    }
    task.job.draws.indices[column] = index;
    return true;
  };
  for_each_draw(task.job, draw, [&](int64_t) { return task.job.on_invalid; });
}

Grid crew_for(int64_t items, const Launcher& launcher) {
  return {lesser(divide_up(items, kThreads), launcher.plan.crew_blocks), kThreads};
}

template <class Value>
void launch(Task<TreeBuildJob, Value> task, Launcher& launcher) {
  const Grid grid = crew_for(task.tree.levels.tiles(0) * kStrands, launcher);
  task.progress = launcher.zeros<Progress>(grid.blocks > 1);
  launcher.zero(task.job.tree.cells, task.job.tree.layout().leaves);
  launcher.launch<build_tree<Value>>(grid, task);
}

template <class Value>
void launch(const Task<TreeUpdateJob, Value>& given, Launcher& launcher) {
  UpdateTask<Value> task{given, {given.tree, given.job.extremes}};
  const Grid grid = crew_for(task.job.length(), launcher);
  task.progress = launcher.zeros<Progress>(grid.blocks > 1);
  task.has_fault = launcher.zeros<int>(grid.blocks > 1);
  task.changes = launcher.array<Change<Value>>(task.job.length());
  task.are_moving = launcher.array<bool>(task.extremes.are_kept() ? task.job.length() : 0);
  launcher.launch<update_tree<Value>>(grid, task);
}

template <class Value>
void launch(const Task<TreeReadJob, Value>& task, Launcher& launcher) {
  launcher.launch<read_tree<Value>>(launcher.thread_each_draw(task.job.length()), task);
}

template <class Value>
void launch(const Task<TreeSampleJob, Value>& task, Launcher& launcher) {
  launcher.launch<sample_tree<Value>>(launcher.thread_each_draw(task.job.draws.count), task);
}

template <class Value>
void launch(Task<TreeExtremesJob, Value> task, Launcher& launcher) {
  const Grid grid = crew_for(task.tree.levels.tiles(0) * kStrands, launcher);
  task.progress = launcher.zeros<Progress>(grid.blocks > 1);
  launcher.launch<find_extremes<Value>>(grid, task);
}

} // namespace

// For all the jobs on a tree. Each other job has a specialisation.
template <class Job>
Fault run(const Job& job, const Context& context) {
  const Problem problem = {Operation::kOther, 1, job.tree.length};
  return run_checked(job, context, problem, [&](const Checked<Job>& own, Launcher& launcher) {
    with_sum_tree(job.tree, [&]<class Value>(const SumTree<Value>& tree) {
      launch(Task<Job, Value>{own, tree}, launcher);
    });
  });
}

template Fault run(const TreeBuildJob&, const Context&);
template Fault run(const TreeUpdateJob&, const Context&);
template Fault run(const TreeExtremesJob&, const Context&);
template Fault run(const TreeReadJob&, const Context&);
template Fault run(const TreeSampleJob&, const Context&);

} // namespace mylib::cuda
