// Rounds of a search that is too large for one block's list.
//
// In a round, all blocks weigh the logits of a row's interval into bins, and the row's own block
// then keeps the bin where the mass crosses. From the second round on they also list those logits,
// and a list that fits ends the search. Each round cuts the interval to 1 / bin_count(), so a few
// end it.
#pragma once

#include "cuda/logits/logits.cuh"
#include "cuda/logits/select.cuh"

namespace mylib::cuda {

template <class Value>
constexpr int kListRoom = kListBytes / sizeof(Value);

template <class Value>
__device__ Value* block_list() {
  return reinterpret_cast<Value*>(dynamic_shared());
}

// A search that waits for a round.
template <class Value>
struct OpenSearch {
  bool is_open;
  bool is_first_round;
  Search search;
  Interval<Value> interval;
  // 0 until the first round has found the total that it is a share of.
  uint64_t needed;
  Measure<Value> measure;
  FilterChain<Value> chain;
};

// What a round finds in one row.
template <class Value>
struct Tally {
  Atomic64 masses[kMaxBins];
  Atomic64 listed;
  Interval<Value> members;
  Value list[kListRoom<Value>];

  // Called by a whole block.
  __device__ void clear() {
    for (int bin = threadIdx.x; bin < bin_count(); bin += blockDim.x) {
      masses[bin] = 0;
    }
    if (threadIdx.x == 0) {
      listed = 0;
      members = Interval<Value>::empty();
    }
  }
};

// Calls use(logit, its Ordered bits) for each logit of this lane's strand that is in the interval.
template <class Value, class Use>
__device__ void for_each_member(
    const LogitRow<Value>& row, int64_t tile, Interval<Value> interval, Use use) {
  const Value low = Ordered<Value>::value(interval.low);
  const Value high = Ordered<Value>::value(interval.high);
  unsigned depths = 0;
  load_strand(row, tile).for_each(
      [&](int depth, Value logit) { depths |= unsigned(logit >= low && logit <= high) << depth; });
  // Members are mostly few, and reading them again from the cache keeps this loop short.
  for (; depths != 0; depths &= depths - 1) {
    const Value logit = row.unfiltered(tile * kTile + (__ffs(depths) - 1) * kStrands + lane());
    const auto bits = Ordered<Value>::of(logit);
    if (interval.holds(bits)) {
      use(logit, bits);
    }
  }
}

// One block's share of a round: tiles [first_tile, end_tile) of a row.
template <class Value>
__device__ __noinline__ void tally_tiles(
    const LogitRow<Value>& row,
    const Value* strand_tops,
    int64_t first_tile,
    int64_t end_tile,
    const OpenSearch<Value>& open,
    Tally<Value>& tally) {
  // Members wait in shared memory, so that a block takes its place in the row's list only once.
  __shared__ unsigned listed;
  __shared__ Atomic64 start;
  Value* list = block_list<Value>();
  const Binning<Value> binning(open.interval);
  const Measure<Value> measure = open.measure;
  const bool is_listing = !open.is_first_round;
  __syncthreads();
  SharedSum* bins = empty_bins();
  if (threadIdx.x == 0) {
    listed = 0;
  }
  __syncthreads();
  Interval<Value> members = Interval<Value>::empty();
  for (int64_t tile = first_tile + warp_in_block(); tile < end_tile; tile += warps_in_block()) {
    if (Ordered<Value>::of(strand_tops[tile * kStrands + lane()]) < binning.whole.low) {
      continue;
    }
    for_each_member(row, tile, binning.whole, [&](Value logit, auto bits) {
      members = members.joined({bits, bits});
      bins[binning.of(bits)].add(measure(logit));
      const unsigned place = is_listing ? atomicAdd(&listed, 1) : kListRoom<Value>;
      if (place < kListRoom<Value>) {
        list[place] = logit;
      }
    });
  }
  members = members.joined_across_block();
  if (threadIdx.x == 0) {
    start = atomicAdd(&tally.listed, Atomic64{listed});
    atomicMin(&tally.members.low, members.low);
    atomicMax(&tally.members.high, members.high);
  }
  for (int bin = threadIdx.x; bin < bin_count(); bin += blockDim.x) {
    if (bins[bin].total() != 0) {
      atomicAdd(&tally.masses[bin], Atomic64{bins[bin].total()});
    }
  }
  __syncthreads();
  for (unsigned place = threadIdx.x; place < listed && start + place < kListRoom<Value>;
       place += blockDim.x) {
    tally.list[start + place] = list[place];
  }
}

} // namespace mylib::cuda
