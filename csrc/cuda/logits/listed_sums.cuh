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
__device__ bool add_listed_weights(int count, bool is_whole, Node* nodes, int most_to_sum_again) {
  using List = Candidates<Value>;
  const LogitSource<Value>& source = search_state<Value>().source;
  for (int64_t tile = threadIdx.x; is_whole && tile * kTile < source.row.length();
       tile += blockDim.x) {
    nodes[tile].sum = 0;
  }
  __shared__ int inexact;
  by_first_thread([&] { inexact = 0; });
  for (int place = threadIdx.x; place < count; place += blockDim.x) {
    const int64_t index = List::indices()[place];
    const Value logit = source.row.threshold.from(index).applied(List::logits()[place], 0);
    if (logit == -kInfinity<Value>) {
      continue;
    }
    Node& node = nodes[uint64_t(index) / kTile];
    const float exponent = source.tempering.exponent(logit, Value(node.top));
    if (exponent >= -18.5f && exponent <= 0) {
      atomicAdd(&node.sum, double{shared_exp2(exponent)});
    } else if (!(exponent < -127) && atomicAdd(&node.sum, kNan) >= 0) {
      // The NaN tells the tile's other logits that it is listed already.
      const int number = atomicAdd(&inexact, 1);
      if (number < List::bin_count()) {
        List::places()[number] = index / kTile;
      }
    }
  }
  __syncthreads();
  if (inexact > most_to_sum_again) {
    return false;
  }
  for (int number = warp_in_block(); number < inexact; number += warps_in_block()) {
    sum_kept<Value>(List::places()[number], nodes);
  }
  __syncthreads();
  return true;
}

} // namespace mylib::cuda
