// A whole block finds the index of logit number `number`, from 1, among those that equal `value`.
// It is kNowhere if there are fewer.
#pragma once

#include "cuda/logits/candidates.cuh"

namespace mylib::cuda {

// For a list of `count` that has all the ties. Gives -1 if they are too many to rank.
template <class Value>
__device__ __noinline__ int64_t find_listed_tie(int count, Value value, int64_t number) {
  using List = Candidates<Value>;
  int64_t* indices = List::template bins<int64_t>();
  __shared__ unsigned ties;
  by_first_thread([&] { ties = 0; });
  for (int place = threadIdx.x; place < count; place += blockDim.x) {
    if (List::logits()[place] == value) {
      if (const unsigned own = atomicAdd(&ties, 1); own < blockDim.x) {
        indices[own] = List::index(place);
      }
    }
  }
  __syncthreads();
  if (ties > blockDim.x) {
    return -1;
  }
  const int64_t own = threadIdx.x < ties ? indices[threadIdx.x] : -1;
  int rank = 0;
#pragma unroll 4
  for (unsigned other = 0; other < ties && own >= 0; ++other) {
    rank += indices[other] <= own;
  }
  return block_reduce(rank == number ? own : kNowhere, kNowhere, Least{});
}

// Each warp counts the ties in a tile, and the one whose tile holds the wanted one finds it.
template <class Value>
__device__ __noinline__ int64_t
find_tie(const LogitRow<Value>& row, const Value* line_tops, Value value, int64_t number) {
  int64_t found = kNowhere;
  for (int64_t first = 0; first * kTile < row.length() && number > 0; first += warps_in_block()) {
    const int64_t tile = first + warp_in_block();
    const bool may_tie = tile * kTile < row.length() && line_tops[tile * kWarp + lane()] >= value;
    uint32_t depths = 0;
    if (const uint32_t lines = __ballot_sync(kAllLanes, may_tie)) {
      load_strand(row, tile, lines).for_each([&](int depth, Value logit) {
        depths |= uint32_t{logit == value} << depth;
      });
    }
    const Prefix<int> prefix = block_prefix(__popc(depths));
    int64_t left = number - from_lane(prefix.before, 0);
#pragma unroll 1
    for (int depth = 0; depth < kStrandLength && left > 0 && number <= prefix.total; ++depth) {
      const unsigned ties = __ballot_sync(kAllLanes, depths >> depth & 1);
      if (depths >> depth & 1 && __popc(ties << (kWarp - 1 - lane())) == left) {
        found = tile * kTile + depth * kStrands + lane();
      }
      left -= __popc(ties);
    }
    number -= prefix.total;
  }
  return block_reduce(found, kNowhere, Least{});
}

} // namespace mylib::cuda
