// Many draws per row: the buckets are written out once, and a thread serves a draw.
#pragma once

#include "cuda/tree/stored_tile.cuh"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

template <class Sampler>
struct StoredTree : Tree<Sampler> {
  using Tree<Sampler>::Tree;

  // For each row.
  Node* roots = nullptr;
  // kTile of each for each node.
  uint32_t* ends = nullptr;
  uint16_t* guides = nullptr;
  // A warp makes so many of a row's draws, in at most 32 turns.
  int64_t draws_per_warp = 0;
};

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    store_tiles(const __grid_constant__ StoredTree<Sampler> tree) {
  await_earlier_kernels();
  __shared__ StoredTile all_stored[kTileThreads / kWarp];
  StoredTile& stored = all_stored[warp_in_block()];
  by_warps(tree.rows(), tree.levels.tiles(tree.level), [&](int64_t row, int64_t tile) {
    const auto source = tree.sampler.source(row);
    double top;
    const auto fill = [&](const auto& strand) {
      const StrandSpan span(strand);
      if (is_valid_total(span.total)) {
        stored.fill(strand, span);
      }
      return span;
    };
    const StrandSpan span = tree.level == 0
        ? fill(source.leaf(tile, top))
        : fill(upper_tile(source, tree.levels, tree.nodes_of(row), tree.level, tile, top));
    const int64_t node = row * tree.levels.all_tiles() + tree.levels.first_tiles[tree.level] + tile;
    write_node(tree.nodes[node], {warp_reduce(span.sum, Sum{}), top});
    if (tree.level + 1 == tree.levels.count) {
      write_node(tree.roots[row], {span.total, top});
    }
    if (is_valid_total(span.total)) {
#pragma unroll 8
      for (int strand = 0; strand < kStrands; ++strand) {
        tree.ends[node * kTile + strand * kStrandLength + lane()] = stored.ends[strand][lane()];
      }
      stored.write_guide(tree.guides + node * kTile);
    }
  });
}

// Called by a whole warp. Lane l has bit t set for column first + t * kWarp + l.
template <class Sampler>
__device__ __noinline__ void draw_exactly(
    const Tree<Sampler>& tree, int64_t row, int64_t first, uint32_t turns) {
  for_each_bit(__ballot_sync(kAllLanes, turns != 0), [&](int owner) {
    for_each_bit(from_lane(turns, owner), [&](int turn) {
      const int64_t column = first + turn * kWarp + owner;
      descend(tree.sampler, tree.levels, tree.sampler.source(row), tree.nodes_of(row), row, column);
    });
  });
}

// Called by a whole warp, for the draws [first, end) of a row without a valid total.
template <class Sampler>
__device__ void reject_draws(
    const Sampler& sampler, int64_t row, int64_t first, int64_t end, double total) {
#pragma unroll 1
  for (int64_t column = first + lane(); column < end; column += kWarp) {
    sampler.job.mask(row, column);
  }
  if (sampler.treatment(total) != OnInvalid::kMask) {
    reject(sampler.job, row);
  }
}

template <class Sampler>
__global__ void __launch_bounds__(kThreads, 4)
    search_tiles(const __grid_constant__ StoredTree<Sampler> tree) {
  await_earlier_kernels();
  const auto& job = tree.sampler.job;
  const Levels& levels = tree.levels;
  const int64_t shares = divide_up(job.draws.count, tree.draws_per_warp);
  by_warps(tree.rows(), shares, [&](int64_t row, int64_t share) {
    const int64_t first = share * tree.draws_per_warp;
    const int64_t end = lesser(first + tree.draws_per_warp, job.draws.count);
    const Node root = tree.roots[row];
    if (!is_valid_total(root.sum)) {
      return reject_draws(tree.sampler, row, first, end, root.sum);
    }
    const Stream stream = job.locate(row).stream;
    const uint32_t* ends = tree.ends + row * levels.all_tiles() * kTile;
    const uint16_t* guides = tree.guides + row * levels.all_tiles() * kTile;
    uint32_t unsure_turns = 0;
#pragma unroll 1
    for (int place = lane(); place < int(end - first); place += kWarp) {
      const int64_t column = first + place;
      uint64_t index = 0;
      bool is_unsure = false;
#pragma unroll
      for (int upper = kMaxLevels - 1; upper > 0; upper -= 2) {
        if (upper == 1 || upper <= levels.count) {
          const PhiloxBlock block = stream.block(purpose_of_level(upper), job.draws.number(column));
#pragma unroll
          for (int level = upper; level >= upper - 1; --level) {
            // An unsure draw may have landed on a tile that has no buckets.
            if ((level < 3 || level < levels.count) && !is_unsure) {
              const uint64_t start = ((level > 0 ? levels.first_tiles[level] : 0) + index) * kTile;
              const uint32_t point = bits_of_level(block, level) >> 32;
              index = index * kTile + search_stored(ends + start, guides + start, point, is_unsure);
            }
          }
        }
      }
      if (is_unsure) {
        unsure_turns |= 1u << unsigned(place) / kWarp;
      } else {
        tree.sampler.record(tree.sampler.source(row), row, column, index, root);
      }
    }
    if (__any_sync(kAllLanes, unsure_turns != 0)) {
      draw_exactly<Sampler>(tree, row, first, unsure_turns);
    }
  });
}

// For a row of one tile: a warp keeps the buckets in shared memory, for the draws [first, end).
template <class Sampler, class Source>
__device__ void draw_from_one_tile(
    const Sampler& sampler, const Source& source, int64_t row, int64_t first, int64_t end) {
  __shared__ SharedBuckets all_buckets[kTileThreads / kWarp];
  SharedBuckets& buckets = all_buckets[warp_in_block()];
  const auto& job = sampler.job;
  Node root;
  const auto strand = source.leaf(0, root.top);
  const StrandSpan span(strand);
  root.sum = span.total;
  if (!is_valid_total(root.sum)) {
    return reject_draws(sampler, row, first, end, root.sum);
  }
  buckets.fill(strand, span);
  const Stream stream = job.locate(row).stream;
#pragma unroll 2
  for (int64_t column = first + lane(); column < end; column += kWarp) {
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    const int index = buckets.search(
        point_in_buckets(uniform_of_level(block, 0), root.sum), strand.size <= kStrands);
    sampler.record(source, row, column, index, root);
  }
}

constexpr int64_t kDrawsPerWarpInOneTile = 1024;

template <class Sampler>
__global__ void __launch_bounds__(kTileThreads)
    search_one_tile(const __grid_constant__ Tree<Sampler> tree) {
  await_earlier_kernels();
  const int64_t draws = tree.sampler.job.draws.count;
  by_warps(tree.rows(), divide_up(draws, kDrawsPerWarpInOneTile), [&](int64_t row, int64_t share) {
    const int64_t first = share * kDrawsPerWarpInOneTile;
    const int64_t end = lesser(first + kDrawsPerWarpInOneTile, draws);
    draw_from_one_tile(tree.sampler, tree.sampler.source(row), row, first, end);
  });
}

template <class Sampler>
void draw_from_stored_buckets(const Sampler& sampler, Launcher& launcher) {
  StoredTree<Sampler> tree(sampler);
  const int64_t draws = sampler.job.draws.count;
  if (tree.levels.count == 1) {
    const int64_t warps = tree.rows() * divide_up(draws, kDrawsPerWarpInOneTile);
    return launcher.launch<search_one_tile<Sampler>>(warp_each(warps, kTileThreads), tree);
  }
  const int64_t nodes = tree.rows() * tree.levels.all_tiles();
  tree.nodes = launcher.array<Node>(nodes);
  tree.roots = launcher.array<Node>(tree.rows());
  tree.ends = launcher.array<uint32_t>(nodes * kTile);
  tree.guides = launcher.array<uint16_t>(nodes * kTile);
  for (; tree.level < tree.levels.count; ++tree.level) {
    const int64_t tiles = tree.rows() * tree.levels.tiles(tree.level);
    launcher.launch<store_tiles<Sampler>>(warp_each(tiles, kTileThreads), tree);
  }
  // Enough warps to fill the card a few times.
  const int64_t warps = launcher.plan.crew_blocks * kWarp;
  tree.draws_per_warp =
      lesser<int64_t>(32 * kWarp, round_up(divide_up(tree.rows() * draws, warps), kWarp));
  launcher.launch<search_tiles<Sampler>>(
      warp_each(tree.rows() * divide_up(draws, tree.draws_per_warp), kThreads), tree);
}

} // namespace mylib::cuda
