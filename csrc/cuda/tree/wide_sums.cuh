// Sums tiles of weights with 16-byte loads, in the order of Note [Tiles].
//
// A lane takes as many neighbouring strands as one load holds, so a few lanes cover a tile and a
// warp covers several. That suits large, aligned inputs; the others take a tile a warp.
#pragma once

#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

template <class Stored, class Sampler>
__global__ void __launch_bounds__(kTileThreads, 4)
    sum_tiles_wide(const __grid_constant__ Tree<Sampler> tree) {
  constexpr int kWidth = sizeof(uint4) / sizeof(Stored);
  constexpr int kLanesPerTile = kStrands / kWidth;
  constexpr int kLoadsAtOnce = 16;
  const int64_t tiles = tree.levels.tiles(0);
  const int64_t items = tree.rows() * tiles;
  const int own = lane() % kLanesPerTile;
  for (int64_t first = warp_in_grid() * kWidth; first < items; first += warps_in_grid() * kWidth) {
    // Spare lanes repeat the last tile, so that all of them reach the shuffles.
    const int64_t item = first + lane() / kLanesPerTile;
    const int64_t row = lesser(item, items - 1) / tiles;
    const int64_t tile = lesser(item, items - 1) - row * tiles;
    const Row weights = tree.sampler.job.rows[row];
    const uint4* loads = static_cast<const uint4*>(weights.data) + tile * (kTile / kWidth) + own;
    const int own_size = tile_size(weights.length, tile) - own * kWidth;
    double sums[kWidth] = {};
    float most_negative = 0;
#pragma unroll 1
    for (int start = 0; start < kStrandLength; start += kLoadsAtOnce) {
      uint4 loaded[kLoadsAtOnce];
#pragma unroll
      for (int next = 0; next < kLoadsAtOnce; ++next) {
        const int depth = start + next;
        loaded[next] = depth * kStrands < own_size ? __ldg(loads + depth * kLanesPerTile) : uint4{};
      }
#pragma unroll
      for (const uint4& bits : loaded) {
        Stored values[kWidth];
        memcpy(values, &bits, sizeof bits);
#pragma unroll
        for (int strand = 0; strand < kWidth; ++strand) {
          const float weight = values[strand];
          sums[strand] += weight;
          most_negative = fmax(-weight, most_negative);
        }
      }
    }
    sums[0] = most_negative > 0 ? kNan : sums[0];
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
    if (own == 0 && item < items) {
      tree.nodes_of(row)[tile] = {sums[0], 0};
    }
  }
}

// Returns false, having done nothing, unless every row is made of whole aligned loads.
template <class Sampler>
bool sum_leaves_wide(const Tree<Sampler>& tree) {
  const Rows& rows = tree.sampler.job.rows;
  const int64_t tiles = rows.count * tree.levels.tiles(0);
  if (forced_shape == Shape::kAutomatic ? tiles < kMinTilesForWideLoads
                                        : forced_shape != Shape::kWideSums) {
    return false;
  }
  const auto launch_for = [&]<class Stored>(Stored) {
    uint64_t boundaries = uintptr_t(rows.first.data) | rows.length() * sizeof(Stored);
    for (const int64_t byte_stride : rows.byte_strides) {
      boundaries |= byte_stride;
    }
    if (rows.first.stride != 1 || boundaries % sizeof(uint4) != 0) {
      return false;
    }
    const int64_t warps = divide_up(tiles, sizeof(uint4) / sizeof(Stored));
    launch(sum_tiles_wide<Stored, Sampler>, warp_each(warps, kTileThreads), tree);
    return true;
  };
  return rows.first.dtype == Dtype::kFloat32 ? launch_for(float{})
      : rows.first.dtype == Dtype::kBFloat16 ? launch_for(BFloat16{})
                                             : launch_for(Float16{});
}

} // namespace mylib::cuda
