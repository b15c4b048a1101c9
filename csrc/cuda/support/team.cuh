// The blocks that share some rows, and how they divide the work.
#pragma once

#ifdef __CUDACC__
#include <cooperative_groups.h>
#endif

#include "cuda/support/block.cuh"

namespace mylib::cuda {

struct Team {
  int64_t first_row;
  int64_t rows;
  // This block's number in the team, and the team's size.
  unsigned block;
  unsigned blocks;

  static __device__ Team whole_grid(int64_t rows) {
    return {0, rows, blockIdx.x, gridDim.x};
  }

  static __device__ Team one_block(int64_t row) {
    return {row, 1, 0, 1};
  }

  __device__ int64_t warp() const {
    return int64_t{block} * warps_in_block() + warp_in_block();
  }

  __device__ int64_t warps() const {
    return int64_t{blocks} * warps_in_block();
  }

  // A row, and one of the equal number of parts that each has: a tile, a chunk or a draw.
  struct Item {
    int64_t row;
    int64_t part;
  };

  __device__ Item item(int64_t number, int64_t parts) const {
    const int64_t row = number / parts;
    return {first_row + row, number - row * parts};
  }

  // These two call use(row, part) for every item, a warp each or a block each.
  template <class Use>
  __device__ void by_warps(int64_t parts, Use use) const {
    share_out(warp(), warps(), parts, use);
  }

  template <class Use>
  __device__ void by_blocks(int64_t parts, Use use) const {
    share_out(block, blocks, parts, use);
  }

  // A barrier that also publishes global writes. Several blocks need a cooperative launch.
  __device__ void wait() const {
    if (blocks == 1) {
      __syncthreads();
    } else {
      cooperative_groups::this_grid().sync();
    }
  }

 private:
  template <class Use>
  __device__ void share_out(int64_t first, int64_t step, int64_t parts, Use& use) const {
    for (int64_t number = first; number < rows * parts; number += step) {
      const Item own = item(number, parts);
      use(own.row, own.part);
    }
  }
};

} // namespace mylib::cuda
