// How a grid divides rows that each have the same number of parts: tiles, chunks or draws.
#pragma once

#include "cuda/support/block.cuh"

namespace mylib::cuda {

struct Part {
  int64_t row;
  int64_t number;

  // Item `item` of all the rows' parts in a line.
  __device__ Part(int64_t item, int64_t parts) : row(item / parts), number(item - row * parts) {}
};

__device__ inline int64_t warp_in_grid() {
  return int64_t{blockIdx.x} * warps_in_block() + warp_in_block();
}

__device__ inline int64_t warps_in_grid() {
  return int64_t{gridDim.x} * warps_in_block();
}

// These two call use(row, part) for every part of every row, with a warp or a block for each.
template <class Use>
__device__ void by_warps(int64_t rows, int64_t parts, Use use) {
  for (int64_t item = warp_in_grid(); item < rows * parts; item += warps_in_grid()) {
    const Part part(item, parts);
    use(part.row, part.number);
  }
}

template <class Use>
__device__ void by_blocks(int64_t rows, int64_t parts, Use use) {
  for (int64_t item = blockIdx.x; item < rows * parts; item += gridDim.x) {
    const Part part(item, parts);
    use(part.row, part.number);
  }
}

} // namespace mylib::cuda
