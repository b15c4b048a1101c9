// A crew of blocks for each row: its threshold, the sums under it, and the draws.
#include "cuda/logits/listed_draw.cuh"
#include "cuda/logits/row_search.cuh"
#include "cuda/logits/short_way.cuh"
#include "cuda/logits/thresholds.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct SearchTask : LogitTree<Value> {
  Wanted wanted;
  int blocks_per_row;
  // Null if a block works alone.
  Tally<Value>* tallies;
  // For each tile. Null unless the rows may take Note [Short way].
  double* sums_above;

  __device__ double* sums_above_of(int64_t row) const {
    return sums_above + row * this->levels.tiles(0);
  }
};

// By one thread. Out of line, since it is long and most calls share their settings.
template <class Value>
__device__ __noinline__ void load_own_settings(const SearchTask<Value>& task, int64_t row) {
  const Filters filters = shared_object<Filters>() = task.sampler.job.filters(row);
  search_state<Value>().source = {task.sampler.unfiltered(row), filters.first_tempering()};
}

template <class Value>
__device__ void load_settings(const SearchTask<Value>& task, int64_t row) {
  const LogitsJob& job = task.sampler.job;
  if (!job.has_shared_filters || job.masks.first.data) {
    return load_own_settings(task, row);
  }
  shared_object<Filters>() = job.shared_filters;
  search_state<Value>().source = {{job.rows[row]}, job.shared_filters.first_tempering()};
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

// Gives the state the row's final source, unless the short way has, and the leaves their nodes if
// the wanted needs them.
template <class Value>
__device__ __noinline__ void filter_row(
    const SearchTask<Value>& task, int64_t row, Sweepers<Value> sweepers, Listed listed) {
  LogitSource<Value>& source = search_state<Value>().source;
  const Filters& filters = shared_object<Filters>();
  if (filters.needs_total() && listed.count < 0) {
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
  if constexpr (std::is_same_v<Value, float>) {
    search.take_list(listed.count, listed.interval);
  }
  // A draw from one tile reads no node.
  if (filters.has_threshold() && (listed.count >= 0 || search.find_threshold(filters)) &&
      task.wanted > Wanted::kThresholds && task.levels.count > 1) {
    search.complete_nodes(task.nodes_of(row));
  }
  sweepers.dismiss();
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

// Returns whether the row is finished.
template <bool kIsTiny>
__device__ bool take_short_way(
    const SearchTask<float>& task, int64_t row, const Opening& opening, Listed& listed) {
  const Checked<LogitsJob>& job = task.sampler.job;
  listed = filter_shortly<kIsTiny>(opening, task.sampler.line_tops + task.sampler.first_line(row));
  if (listed.count < 0) {
    return false;
  }
  const double* sums_above = opening.way == Opening::kSwept ? task.sums_above_of(row) : nullptr;
  if (task.wanted == Wanted::kDraws && job.draws.count == 1 && !job.logprobs) {
    if (const int drawn =
            draw_from_list<kListedAtOnce<kIsTiny>>(task, row, listed.count, sums_above);
        drawn >= 0) {
      if (threadIdx.x == 0) {
        *job.draws.of_row(row) = drawn;
      }
      return true;
    }
  }
  for (int tile = threadIdx.x; sums_above && tile < task.levels.tiles(0); tile += blockDim.x) {
    task.nodes_of(row)[tile].sum = sums_above[tile];
  }
  return false;
}

template <class Value>
__device__ void search_row(const SearchTask<Value>& task, int64_t row) {
  constexpr bool kIsFloat = std::is_same_v<Value, float>;
  const Filters& filters = shared_object<Filters>();
  Sweepers<Value> sweepers(
      task.tallies ? task.sampler.progress + row : nullptr,
      task.tallies ? task.tallies + row : nullptr, task.blocks_per_row, task.nodes_of(row));
  Opening opening;
  const bool leads = sweepers.lead_or_help([&](int part) {
    if constexpr (kIsFloat) {
      if (task.sums_above && filters.needs_total()) {
        const int64_t line = task.sampler.first_line(row);
        const Node* nodes = task.nodes_of(row);
        opening = plan_opening(
            task.levels, nodes, task.sampler.line_tops + line, task.sampler.samples + line);
        if (opening.way == Opening::kSwept) {
          sweep_opening(opening.bracket, part, task.blocks_per_row, nodes, task.sums_above_of(row));
        }
      }
    }
    return opening.way == Opening::kSwept;
  });
  if (!leads) {
    return;
  }
  Listed listed;
  if constexpr (kIsFloat) {
    if (task.sums_above && filters.has_threshold() &&
        take_short_way<false>(task, row, opening, listed)) {
      return sweepers.dismiss();
    }
  }
  filter_row(task, row, sweepers, listed);
  close_row(task, row);
}

__device__ void search_tiny(const SearchTask<float>& task, int64_t row) {
  if (Listed listed; !take_short_way<true>(task, row, {}, listed)) {
    filter_row(task, row, Sweepers<float>(nullptr, nullptr, 1, task.nodes_of(row)), listed);
    close_row(task, row);
  }
}

template <class Value, bool kIsTiny>
__global__ void __launch_bounds__(kSearchThreads, 2)
    search_rows(const __grid_constant__ SearchTask<Value> task) {
  by_blocks(kIsTiny ? 1 : task.blocks_per_row, task.rows(), [&](int64_t, int64_t row) {
    // The first pass has waited for the inputs, so the settings can be read while it runs.
    by_first_thread([&] { load_settings(task, row); });
    await_earlier_kernels();
    if constexpr (kIsTiny) {
      search_tiny(task, row);
    } else {
      search_row(task, row);
    }
  });
}

} // namespace

template <class Value>
void launch_search(const LogitTree<Value>& tree, Wanted wanted, Launcher& launcher) {
  const Plan& plan = launcher.plan;
  const int64_t tiles = tree.levels.tiles(0);
  const bool has_short_way = std::is_same_v<Value, float> && plan.row_threads == kSearchThreads &&
      tiles > 1 && tiles <= kMostTilesForShortWay;
  const SearchTask<Value> task = {
      tree, wanted, plan.blocks_per_search,
      launcher.array<Tally<Value>>(tree.sampler.progress ? tree.rows() : 0),
      launcher.array<double>(has_short_way ? tree.rows() * tiles : 0)};
  const Grid grid = {
      tree.rows() * plan.blocks_per_search, plan.row_threads,
      Candidates<Value>::bytes(plan.row_threads)};
  if constexpr (std::is_same_v<Value, float>) {
    if (has_short_way && plan.blocks_per_search == 1 &&
        first_keeps_at_most(tree.sampler.job, kMostKeptIfTiny)) {
      return launcher.launch<search_rows<float, true>>(grid, task);
    }
  }
  launcher.launch<search_rows<Value, false>>(grid, task);
}

template void launch_search(const LogitTree<float>&, Wanted, Launcher&);
template void launch_search(const LogitTree<double>&, Wanted, Launcher&);

} // namespace mylib::cuda
