// Sums tiles with wide loads, in the order of Note [Tiles].
//
// A lane takes as many neighbouring strands as one load holds, so a few lanes cover a tile and a
// warp covers several. That suits large, aligned inputs; the others take a tile a warp.
#pragma once

#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

// A lane's part of a tile: one Load of Stored values at each depth.
template <class Stored, class Load>
struct WidePart {
  static constexpr int kWidth = sizeof(Load) / sizeof(Stored);
  static constexpr int kLanesPerTile = kStrands / kWidth;

  int64_t row;
  int64_t tile;
  // A spare lane repeats the last tile, so that it reaches the shuffles, and writes nothing.
  bool is_spare;
  const Load* loads;
  // The tile's size, less the strands before this lane's.
  int size;

  static Grid grid(int64_t tiles) {
    return warp_each(divide_up(tiles, kWidth), kTileThreads);
  }

  static __device__ int first_strand() {
    return lane() % kLanesPerTile * kWidth;
  }

  // Calls use(part) for this lane's part of each leaf.
  template <class Sampler, class Use>
  static __device__ void for_each(const Tree<Sampler>& tree, Use use) {
    const int64_t items = tree.rows() * tree.levels.tiles(0);
    for (int64_t first = warp_in_grid() * kWidth; first < items;
         first += warps_in_grid() * kWidth) {
      const int64_t item = first + lane() / kLanesPerTile;
      const Part part(lesser(item, items - 1), tree.levels.tiles(0));
      const Row values = tree.sampler.job.locate(part.row).values;
      const Stored* start =
          static_cast<const Stored*>(values.data) + part.number * kTile + first_strand();
      use(WidePart{
          part.row, part.number, item >= items, reinterpret_cast<const Load*>(start),
          tile_size(values.length, part.number) - first_strand()});
    }
  }

  __device__ Load load(int depth, Load padding) const {
    return depth * kStrands < size ? __ldg(loads + depth * kLanesPerTile) : padding;
  }

  // Folds the tile's strands by halves, and writes its node.
  template <class Sampler>
  __device__ void write_node(
      const Tree<Sampler>& tree,
      const RunningSum<float> (&strands)[kWidth],
      bool is_poisoned,
      double top) const {
    double sums[kWidth];
#pragma unroll
    for (int strand = 0; strand < kWidth; ++strand) {
      sums[strand] = is_poisoned ? kNan : strands[strand].value();
    }
#pragma unroll
    for (int half = kStrands / 2; half > 0; half /= 2) {
#pragma unroll
      for (int strand = 0; strand < kWidth; ++strand) {
        if (half >= kWidth) {
          sums[strand] += from_lane(sums[strand], lane() ^ (half / kWidth));
        } else if (strand < half) {
          sums[strand] += sums[strand + half];
        }
      }
    }
    if (first_strand() == 0 && !is_spare) {
      tree.nodes_of(row)[tile] = {sums[0], top};
    }
  }
};

} // namespace mylib::cuda
