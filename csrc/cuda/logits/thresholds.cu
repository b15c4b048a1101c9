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

// Gives the state the row's final source, and the leaves their nodes if the wanted needs them.
template <class Value>
__device__ void filter_row(const SearchTask<Value>& task, int64_t row, Sweepers<Value>& sweepers) {
  LogitSource<Value>& source = search_state<Value>().source;
  const Filters& filters = shared_object<Filters>();
  const bool needs_nodes = task.wanted > Wanted::kThresholds;
  if (task.has_first_pass && (filters.has_threshold() || needs_nodes)) {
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
        shared_object<Searches<Value>>().row_total = root.sum;
        source.tempering = filters.tempering;
      }
    }
  }
  const int64_t line = task.sampler.first_line(row);
  RowSearch<Value> search(task.sampler.line_tops + line, task.sampler.samples + line, sweepers);
  // A draw from one tile reads no node.
  if (filters.has_threshold() && search.find_threshold(filters) && needs_nodes &&
      task.levels.count > 1) {
    search.complete_nodes(task.nodes_of(row));
  }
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
    write_node(task.sampler.roots[row], root_of(task, row));
  }
  const int64_t draws = task.wanted == Wanted::kDraws ? task.sampler.job.draws.count : 0;
  for (int64_t column = warp_in_block(); column < draws; column += warps_in_block()) {
    descend(task.sampler, task.levels, source, task.nodes_of(row), row, column);
  }
}

template <class Value>
__global__ void __launch_bounds__(kSearchThreads, 2)
    search_rows(const __grid_constant__ SearchTask<Value> task) {
  await_earlier_kernels();
  // The first block of every row comes first, so that the leaders get multiprocessors of their own.
  by_blocks(task.blocks_per_row, task.rows(), [&](int64_t, int64_t row) {
    Sweepers<Value> sweepers(
        task.tallies ? task.sampler.progress + row : nullptr,
        task.tallies ? task.tallies + row : nullptr, task.blocks_per_row, task.nodes_of(row));
    by_first_thread([&] {
      const Filters filters = shared_object<Filters>() = task.sampler.job.filters(row);
      search_state<Value>().source = {task.sampler.unfiltered(row), filters.first_tempering()};
    });
    if (sweepers.lead_or_help()) {
      filter_row(task, row, sweepers);
      sweepers.dismiss();
      close_row(task, row);
    }
  });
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
