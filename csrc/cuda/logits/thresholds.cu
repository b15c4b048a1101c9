// A crew of blocks for each row: its threshold, the sums under it, and the draws.
#include "cuda/logits/first_pass.cuh"
#include "cuda/logits/row_search.cuh"
#include "cuda/logits/thresholds.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct SearchTask : LogitTree<Value> {
  Wanted wanted;
  bool has_first_pass;
  int blocks_per_row;
  // Null if a block works alone.
  Tally<Value>* tallies;
};

template <class Value>
__device__ __noinline__ void scan_row(const SearchTask<Value>& task, int64_t row) {
  const Weighing weighing(shared_object<Filters>());
  for (int64_t tile = warp_in_block(); tile < task.levels.tiles(0); tile += warps_in_block()) {
    scan_tile(task, row, tile, weighing);
  }
  __syncthreads();
}

template <class Value>
__device__ __noinline__ void sum_upper(const SearchTask<Value>& task, int64_t row) {
  sum_upper_levels(search_state<Value>().source, task.levels, task.nodes_of(row));
}

// Called by a whole warp.
template <class Value>
__device__ __noinline__ Node root_of(const SearchTask<Value>& task, int64_t row) {
  return find_root(search_state<Value>().source, task.levels, task.nodes_of(row));
}

// Makes the state of a row that is not filtered yet. Returns whether it has a threshold to find.
template <class Value>
__device__ bool open_row(const SearchTask<Value>& task, int64_t row) {
  SearchState<Value>& state = search_state<Value>();
  Filters& filters = shared_object<Filters>();
  by_first_thread([&] {
    filters = task.sampler.job.filters(row);
    state.source = {task.sampler.unfiltered(row), filters.first_tempering()};
    state.sweep = Sweep::kNone;
  });
  if (task.has_first_pass && (filters.has_threshold() || task.wanted > Wanted::kThresholds)) {
    scan_row(task, row);
  }
  if (filters.needs_total()) {
    if (task.levels.count > 2) {
      sum_upper(task, row);
    }
    if (warp_in_block() == 0) {
      const Node root = root_of(task, row);
      __syncwarp();
      if (lane() == 0) {
        state.row_total = root.sum;
        state.source.tempering = filters.tempering;
      }
    }
  }
  return filters.has_threshold();
}

// The state's source is final, and so are the leaves' nodes if the wanted needs them.
template <class Value>
__device__ __noinline__ void close_row(const SearchTask<Value>& task, int64_t row) {
  const LogitSource<Value>& source = search_state<Value>().source;
  if (threadIdx.x == 0) {
    task.sampler.row_filters[row] = {source.row.threshold, source.tempering};
  }
  if (task.wanted > Wanted::kThresholds && task.levels.count > 2) {
    sum_upper(task, row);
  }
  if (task.wanted == Wanted::kRoots && warp_in_block() == 0) {
    const Node root = root_of(task, row);
    if (lane() == 0) {
      task.sampler.roots[row] = root;
    }
  }
  const int64_t draws = task.wanted == Wanted::kDraws ? task.sampler.job.draws.count : 0;
  for (int64_t column = warp_in_block(); column < draws; column += warps_in_block()) {
    descend(task.sampler, task.levels, source, task.nodes_of(row), row, column);
  }
}

// Goes on from a sweep, or else from the start, until the state names the next sweep or none.
template <class Value>
__device__ __noinline__ void lead(const SearchTask<Value>& task, int64_t row, bool has_swept) {
  RowSearch<Value> search(
      task.sampler.strand_tops_of(row), task.nodes_of(row), task.wanted > Wanted::kThresholds,
      !task.tallies);
  if (has_swept) {
    if (task.tallies) {
      task.tallies[row].fetch_findings();
    }
    search.conclude_sweep();
  } else if (open_row(task, row)) {
    search.begin(shared_object<Filters>());
  }
  search.advance();
  if (task.tallies && search_state<Value>().sweep != Sweep::kNone) {
    task.tallies[row].open();
  }
}

template <class Value>
__device__ __noinline__ void sweep(
    const SearchTask<Value>& task, int64_t row, int part, bool has_state) {
  if (!has_state) {
    task.tallies[row].fetch_state();
  }
  sweep_part<Value>(part, task.blocks_per_row, task.nodes_of(row));
  if (task.tallies) {
    task.tallies[row].add_findings(search_state<Value>().sweep);
  }
}

// Each step is a function of its own, so that each has all the registers.
template <class Value>
__device__ void serve_row(const SearchTask<Value>& task, int64_t row) {
  Crew crew(task.tallies ? task.sampler.progress + row : nullptr);
  bool leads = crew.take_lead();
  for (bool has_swept = false;; has_swept = true) {
    if (leads) {
      lead(task, row, has_swept);
      if (search_state<Value>().sweep == Sweep::kNone) {
        crew.dismiss();
        return close_row(task, row);
      }
      crew.release();
    } else if (!crew.wait()) {
      return;
    }
    leads = crew.take_parts(task.blocks_per_row, [&, has_state = leads](int part) {
      sweep(task, row, part, has_state);
    });
  }
}

template <class Value>
__global__ void __launch_bounds__(kRowThreads, sizeof(Value) == 4 ? 2 : 1)
    search_rows(const __grid_constant__ SearchTask<Value> task) {
  by_blocks(task.rows(), task.blocks_per_row, [&](int64_t row, int64_t) { serve_row(task, row); });
}

} // namespace

template <class Value>
void launch_search(const LogitTree<Value>& tree, Wanted wanted, Launcher& launcher) {
  const Plan& plan = launcher.plan;
  const SearchTask<Value> task = {
      tree, wanted, plan.searchers == Searchers::kOneBlock, plan.blocks_per_search,
      launcher.array<Tally<Value>>(tree.sampler.progress ? tree.rows() : 0)};
  launcher.launch<search_rows<Value>>(
      {tree.rows() * plan.blocks_per_search, plan.row_threads,
       Candidates<Value>::bytes(plan.row_threads)},
      task);
}

template void launch_search(const LogitTree<float>&, Wanted, Launcher&);
template void launch_search(const LogitTree<double>&, Wanted, Launcher&);

} // namespace mylib::cuda
