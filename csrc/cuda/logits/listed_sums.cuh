// Completes the tiles' nodes from the list that found the threshold, without another pass.
//
// Note [Exact sums]
// A tile's float weights from 2^-19 up are multiples of 2^-42, and add up to less than 2^11. So
// no sum of them is rounded in double, and they may be added in any order. A tile that keeps a
// lighter weight is summed again, in the order of Note [Tiles].
#pragma once

#include "cuda/logits/sweeps.cuh"

namespace mylib::cuda {

// Called by a whole block, whose list has the `count` logits next to the threshold. With `is_whole`
// it has all that are kept, and otherwise the nodes hold the sums of those above it. Returns false
// if too many tiles would have to be summed again.
template <class Value>
__device__ __noinline__ bool add_listed_weights(int count, bool is_whole, Node* nodes) {
  using List = Candidates<Value>;
  // A sweep costs about as much.
  const int most_to_sum_again = 2 * warps_in_block();
  int64_t* tiles_to_sum = List::template bins<int64_t>();
  const LogitSource<Value>& source = search_state<Value>().source;
  const Threshold<Value> threshold = source.row.threshold;
  for (int64_t tile = threadIdx.x; is_whole && tile * kTile < source.row.length();
       tile += blockDim.x) {
    nodes[tile].sum = 0;
  }
  __shared__ int inexact;
  by_first_thread([&] { inexact = 0; });
  const auto add = [&](uint32_t tile, float exponent) {
    if (exponent >= -18.5f && exponent <= 0) {
      atomicAdd(&nodes[tile].sum, double{shared_exp2(exponent)});
    } else if (!(exponent < -127) && atomicAdd(&nodes[tile].sum, kNan) >= 0) {
      // The NaN tells the tile's other logits that it is listed already.
      if (const int number = atomicAdd(&inexact, 1); number < most_to_sum_again) {
        tiles_to_sum[number] = tile;
      }
    }
  };
  // No load can pass an atomic, so several come first.
  constexpr int kAtOnce = 6;
  for (int first = threadIdx.x; first < count; first += kAtOnce * blockDim.x) {
    uint32_t tiles[kAtOnce];
    Value logits[kAtOnce];
    double tops[kAtOnce];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const int place = first + turn * blockDim.x;
      logits[turn] = place < count ? List::logits()[place] : -kInfinity<Value>;
      if (logits[turn] >= threshold.value) {
        const int64_t index = List::index(place);
        tiles[turn] = uint64_t(index) / kTile;
        tops[turn] = read_input(&nodes[tiles[turn]].top);
        const bool is_late_tie = logits[turn] == threshold.value && index > threshold.last_tie;
        logits[turn] = is_late_tie ? -kInfinity<Value> : logits[turn];
      }
    }
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      if (logits[turn] >= threshold.value) {
        add(tiles[turn], source.tempering.exponent(logits[turn], Value(tops[turn])));
      }
    }
  }
  __syncthreads();
  if (inexact > most_to_sum_again) {
    return false;
  }
  for (int number = warp_in_block(); number < inexact; number += warps_in_block()) {
    sum_kept<Value>(tiles_to_sum[number], nodes);
  }
  __syncthreads();
  return true;
}

} // namespace mylib::cuda
