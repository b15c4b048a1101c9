// The logits that a block lists in shared memory while it looks for a row's threshold.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// Both ends are Ordered integers, in which neighbours are one apart and the two zeros are one.
template <class Value>
struct Interval {
  using Bits = typename Ordered<Value>::Bits;

  Bits low;
  Bits high;

  static __device__ Interval between(Value low, Value high) {
    return {Ordered<Value>::of(low), Ordered<Value>::of(high)};
  }

  static __device__ Interval empty() {
    return {~Bits{0}, 0};
  }

  __device__ bool holds(Bits bits) const {
    return bits >= low && bits <= high;
  }

  __device__ Interval joined(Interval other) const {
    return {lesser(low, other.low), greater(high, other.high)};
  }

  __device__ Interval within(Interval other) const {
    return {greater(low, other.low), lesser(high, other.high)};
  }

  // Joins the intervals of a whole warp to this one, which is in shared memory.
  __device__ void join_from_warp(Interval own) {
    own = {warp_reduce(own.low, Least{}), warp_reduce(own.high, Greatest{})};
    if (lane() == 0) {
      atomicMin(&low, own.low);
      atomicMax(&high, own.high);
    }
  }
};

// A 64-bit sum in shared memory, where only 32-bit atomic additions are native.
struct alignas(8) SharedSum {
  unsigned low;
  unsigned high;

  static __device__ SharedSum of(uint64_t total) {
    return {unsigned(total), unsigned(total >> 32)};
  }

  __device__ void add(uint64_t mass) {
    const unsigned mass_low = mass;
    const unsigned mass_high = (mass >> 32) + (atomicAdd(&low, mass_low) + mass_low < mass_low);
    if (mass_high != 0) {
      atomicAdd(&high, mass_high);
    }
  }

  __device__ uint64_t total() const {
    return uint64_t{high} << 32 | low;
  }
};

constexpr int kBinsPerThread = 2;

// A block's dynamic shared memory.
template <class Value>
struct Candidates {
  static size_t bytes(int threads) {
    return threads *
        (kCandidatesPerThread * (sizeof(int64_t) + sizeof(Value)) +
         kBinsPerThread * sizeof(SharedSum));
  }

  static __device__ int room() {
    return blockDim.x * kCandidatesPerThread;
  }

  static __device__ int bin_count() {
    return blockDim.x * kBinsPerThread;
  }

  static __device__ int64_t* indices() {
    return reinterpret_cast<int64_t*>(dynamic_shared());
  }

  static __device__ SharedSum* bins() {
    return reinterpret_cast<SharedSum*>(indices() + room());
  }

  // The bins' memory, for a list of strands or tiles.
  static __device__ int64_t* places() {
    return indices() + room();
  }

  static __device__ Value* logits() {
    return reinterpret_cast<Value*>(bins() + bin_count());
  }

  static __device__ void clear_bins() {
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      bins()[turn * blockDim.x + threadIdx.x] = {0, 0};
    }
  }

  // Returns false if the list is full. `count` then passes the room.
  static __device__ bool append(int& count, Value logit, int64_t index) {
    const int place = atomicAdd(&count, 1);
    if (place < room()) {
      logits()[place] = logit;
      indices()[place] = index;
    }
    return place < room();
  }
};

// The rest are called by a whole block.

// For a row that fits the list.
template <class Value>
__device__ void list_whole_row(const LogitRow<Value>& row) {
#pragma unroll
  for (int turn = 0; turn < kCandidatesPerThread; ++turn) {
    const int index = turn * blockDim.x + threadIdx.x;
    if (index < row.length()) {
      Candidates<Value>::logits()[index] = row.unfiltered(index);
      Candidates<Value>::indices()[index] = index;
    }
  }
  __syncthreads();
}

// Lists the logits from `least` up, and returns how many there are. It first lists the strands that
// reach it, so that all threads share in reading them, and gives -1 if either list is too long.
// `own_top` is the largest of the strand tops that this thread looks at.
template <class Value>
__device__ __noinline__ int list_from(
    const LogitRow<Value>& row,
    const Value* strand_tops,
    Value own_top,
    Value least,
    int most_strands) {
  constexpr int kLoadsAtOnce = 6;
  using List = Candidates<Value>;
  __shared__ int strand_count;
  __shared__ int count;
  if (__syncthreads_count(own_top >= least) > most_strands) {
    return -1;
  }
  by_first_thread([&] { strand_count = count = 0; });
  const int64_t strands = divide_up(row.length(), kTile) * kStrands;
  bool is_full = false;
  for (int64_t first = threadIdx.x; first < strands && own_top >= least && !is_full;
       first += int64_t{kWarp} * blockDim.x) {
    const int turns = lesser<int64_t>(kWarp * blockDim.x, strands - first);
    unsigned reaching = 0;
#pragma unroll 8
    for (int turn = 0; turn * int(blockDim.x) < turns; ++turn) {
      reaching |= unsigned(strand_tops[first + turn * blockDim.x] >= least) << turn;
    }
    for (; reaching != 0 && !is_full; reaching &= reaching - 1) {
      const int place = atomicAdd(&strand_count, 1);
      is_full = place >= most_strands;
      if (!is_full) {
        const uint64_t strand = first + (__ffs(reaching) - 1) * blockDim.x;
        List::places()[place] = strand / kStrands * kTile + strand % kStrands;
      }
    }
  }
  if (__syncthreads_or(is_full)) {
    return -1;
  }
  const int listed = strand_count;
  for (int first = warp_in_block(); first < listed; first += kLoadsAtOnce * warps_in_block()) {
    int64_t indices[kLoadsAtOnce];
    Value logits[kLoadsAtOnce];
    row.stored.template visit<Value>([&](auto* stored) {
#pragma unroll
      for (int turn = 0; turn < kLoadsAtOnce; ++turn) {
        const int place = first + turn * warps_in_block();
        indices[turn] = place < listed ? List::places()[place] + lane() * kStrands : kNowhere;
        logits[turn] = indices[turn] < row.length()
            ? Value(read_input(stored + indices[turn] * row.stored.stride))
            : -kInfinity<Value>;
      }
    });
    unsigned turns = 0;
#pragma unroll
    for (int turn = 0; turn < kLoadsAtOnce; ++turn) {
      turns |= unsigned(logits[turn] >= least && row.mask.allows(indices[turn])) << turn;
    }
#pragma unroll
    for (int turn = 0; turn < kLoadsAtOnce; ++turn) {
      if (turns >> turn & 1) {
        List::append(count, logits[turn], indices[turn]);
      }
    }
  }
  __syncthreads();
  return count <= List::room() ? count : -1;
}

// These two give the index of logit number `number`, from 1, among those that equal `value`, or
// kNowhere.
template <class Value>
__device__ __noinline__ int64_t find_listed_tie(int count, Value value, int64_t number) {
  using List = Candidates<Value>;
  int64_t found = kNowhere;
  for (int own = threadIdx.x; own < count; own += blockDim.x) {
    if (List::logits()[own] == value) {
      const int64_t index = List::indices()[own];
      int rank = 0;
#pragma unroll 4
      for (int other = 0; other < count; ++other) {
        rank += (List::logits()[other] == value) & (List::indices()[other] <= index);
      }
      found = rank == number ? index : found;
    }
  }
  return block_reduce(found, kNowhere, Least{});
}

// Each warp counts the ties in a tile, and the one whose tile holds the wanted one finds it.
template <class Value>
__device__ __noinline__ int64_t
find_tie(const LogitRow<Value>& row, const Value* strand_tops, Value value, int64_t number) {
  int64_t found = kNowhere;
  for (int64_t first = 0; first * kTile < row.length() && number > 0; first += warps_in_block()) {
    const int64_t tile = first + warp_in_block();
    const bool may_tie =
        tile * kTile < row.length() && strand_tops[tile * kStrands + lane()] >= value;
    uint32_t depths = 0;
    if (__any_sync(kAllLanes, may_tie)) {
      load_strand(row, tile, may_tie).for_each([&](int depth, Value logit) {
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
