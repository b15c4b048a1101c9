// Filtered sampling in one kernel: the thresholds, the sums under them, and the draws.
//
// A Team does all the steps, with a barrier between them. For short rows it is one block a row. For
// long ones it is the whole grid, after a launch for the first pass, which likes more warps.
#include "cuda/logits/first_pass.cuh"
#include "cuda/logits/row_search.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct FilterTask : LogitTree<Value> {
  Plan plan;
  Node* roots;
  // Both null if the rows fit a block's list.
  OpenSearch<Value>* searches = nullptr;
  Tally<Value>* tallies = nullptr;

  __device__ RowSearch<Value> search(int64_t row) const {
    return {
        this->sampler, row, searches ? searches + row : nullptr,
        searches ? tallies + row : nullptr};
  }
};

template <class Value>
__device__ __noinline__ void sum_upper_levels(const FilterTask<Value>& task, const Team& team) {
  for (int level = 1; level + 1 < task.levels.count; ++level) {
    team.by_warps(task.levels.tiles(level), [&](int64_t row, int64_t tile) {
      sum_upper_tile(task, row, level, tile);
    });
    team.wait();
  }
}

template <class Value>
__device__ bool has_open_search(const FilterTask<Value>& task, const Team& team) {
  bool is_open = false;
  for (int64_t row = threadIdx.x; task.searches && row < team.rows; row += blockDim.x) {
    is_open |= task.searches[team.first_row + row].is_open;
  }
  return __syncthreads_or(is_open);
}

template <class Value>
__device__ void find_thresholds(const FilterTask<Value>& task, const Team& team) {
  const int64_t tiles = task.levels.tiles(0);
  const int64_t share = task.plan.tiles_per_share;
  sum_upper_levels(task, team);
  team.by_blocks(
      1, [&](int64_t row, int64_t) { task.search(row).begin(task.levels, task.nodes_of(row)); });
  for (team.wait(); has_open_search(task, team); team.wait()) {
    team.by_blocks(divide_up(tiles, share), [&](int64_t row, int64_t part) {
      if (task.searches[row].is_open) {
        tally_tiles(
            LogitRow<Value>{task.sampler.job.locate(row).values, task.sampler.job.token_mask(row)},
            task.sampler.strand_tops_of(row), part * share, lesser(tiles, (part + 1) * share),
            task.searches[row], task.tallies[row]);
      }
    });
    team.wait();
    team.by_blocks(1, [&](int64_t row, int64_t) {
      if (task.searches[row].is_open) {
        task.search(row).resume();
      }
    });
  }
}

// A row without a threshold keeps the nodes of the first pass.
template <class Value>
__device__ void sum_kept_and_draw(const FilterTask<Value>& task, const Team& team) {
  if (task.levels.count > 1) {
    team.by_warps(task.levels.tiles(0), [&](int64_t row, int64_t tile) {
      const LogitSource<Value> source = task.sampler.source(row);
      if (source.row.threshold.is_set()) {
        const bool is_empty = !__any_sync(kAllLanes, source.reaches_threshold(tile));
        task.write_node(
            row, 0, tile, is_empty ? Node{0, -kInfinity<double>} : sum_leaf(source, tile));
      }
    });
    team.wait();
    sum_upper_levels(task, team);
  }
  if (!task.roots) {
    return draw_by_warps(task, team);
  }
  team.by_warps(1, [&](int64_t row, int64_t) {
    const Node root = find_root(task.sampler.source(row), task.levels, task.nodes_of(row));
    if (lane() == 0) {
      task.roots[row] = root;
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    find_tops(const __grid_constant__ LogitTree<Value> tree) {
  find_tops_by_warps(tree, Team::whole_grid(tree.rows()));
}

template <class Value>
__global__ void __launch_bounds__(kThreads, sizeof(Value) == 4 ? 2 : 1)
    filter_and_draw(const __grid_constant__ FilterTask<Value> task) {
  const bool is_one_team = task.plan.searchers == Searchers::kWholeGrid;
  for (int64_t row = is_one_team ? 0 : blockIdx.x; row < task.rows();
       row += is_one_team ? task.rows() : gridDim.x) {
    const Team team = is_one_team ? Team::whole_grid(task.rows()) : Team::one_block(row);
    if (!is_one_team) {
      find_tops_by_warps(task, team);
      team.wait();
    }
    find_thresholds(task, team);
    if (task.plan.shape == Shape::kWarpPerDraw) {
      sum_kept_and_draw(task, team);
    }
  }
}

} // namespace

template <class Value>
void filter_rows(const LogitSampler<Value>& sampler, const Launcher& launcher, Node* roots) {
  const Plan& plan = launcher.plan;
  FilterTask<Value> task{LogitTree<Value>(sampler), plan, roots};
  const int64_t rows = task.rows();
  const int64_t tiles = rows * task.levels.tiles(0);
  const int64_t length = sampler.job.length();
  const int64_t long_rows = length > kListRoom<Value> ? rows : 0;
  const Workspace workspace(
      launcher, array_of(task.nodes, rows * task.levels.all_tiles()),
      array_of(task.searches, long_rows), array_of(task.tallies, long_rows));
  Grid grid = {rows, plan.row_threads, lesser<size_t>(kListBytes, length * sizeof(Value))};
  if (plan.searchers == Searchers::kWholeGrid) {
    if (plan.has_wide_loads) {
      launch_wide_first_pass(task, launcher);
    } else {
      launcher.launch<find_tops<Value>>(warp_each(tiles, kTileThreads), task);
    }
    grid.blocks = greater(
        rows, warp_each(greater(tiles, rows * sampler.job.draws.count), grid.threads).blocks);
    grid.is_cooperative = true;
  }
  launcher.launch<filter_and_draw<Value>>(grid, task);
}

template void filter_rows(const LogitSampler<float>&, const Launcher&, Node*);
template void filter_rows(const LogitSampler<double>&, const Launcher&, Node*);

} // namespace mylib::cuda
