// A block makes a row's one draw from its list, without the tiles' exact sums. It adds in any
// order, and so leaves to `descend` the very few points that lie too near the end of a bucket.
#pragma once

#include "cuda/logits/search_state.cuh"

namespace mylib::cuda {

constexpr int kBucketsPerThread = kTile / kSearchThreads;

// Weights are integers here, since most GPUs are slow at doubles. The best of a tile is one unit,
// and each is cut by under 1.
constexpr float kWeightUnit = 0x1p43f;
using OwnWeights = uint64_t[kBucketsPerThread];

__device__ inline uint64_t units_of(float logit, float tile_top, Tempering tempering) {
  return int64_t(kWeightUnit * shared_exp2(tempering.ordinary_exponent(logit, tile_top)));
}

// Called by a whole block, with the weights of its buckets in the threads' order. Returns the
// number of the one that the level's uniform draws, or -1.
__device__ inline int pick_by_block(const OwnWeights& weights, const PhiloxBlock& bits, int level) {
  // An end and the point are each off by under 2^-32 of the total.
  constexpr int kMarginShift = 31;
  constexpr int kWarps = kSearchThreads / kWarp;
  __shared__ uint64_t of_warps[kWarps];
  __shared__ int picked[2];
  const uint64_t own = weights[0] + weights[1] + weights[2] + weights[3];
  const uint64_t through = warp_scan(own, Sum{});
  if (lane() == kWarp - 1) {
    of_warps[warp_in_block()] = through;
  }
  if (threadIdx.x == 0) {
    picked[level] = -1;
  }
  __syncthreads();
  uint64_t start = through - own, total = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    start += warp < warp_in_block() ? of_warps[warp] : 0;
    total += of_warps[warp];
  }
  const uint64_t margin = total >> kMarginShift;
  uint64_t inside = uint64_t(uint128_t{bits_of_level(bits, level)} * total >> 64) - start;
#pragma unroll
  for (int next = 0; next < kBucketsPerThread; ++next) {
    if (inside < weights[next] && lesser(inside, weights[next] - inside) > margin) {
      picked[level] = threadIdx.x * kBucketsPerThread + next;
    }
    inside -= weights[next];
  }
  __syncthreads();
  return picked[level];
}

// Leaves in each tile's bin the sum of its listed weights that are kept.
template <int kAtOnce>
class ListedSums {
 public:
  // Called by a whole block, which must then pass a barrier.
  static __device__ void add(int count, const Node* nodes) {
    const Tempering tempering = search_state<float>().source.tempering;
    const auto threshold = search_state<float>().source.row.threshold.from(0);
    for_own_places<kAtOnce>(
        count,
        [&](int place) {
          const unsigned index = List::index(place);
          const float logit = threshold.applied(List::logits()[place], index);
          const float top = read_input(&nodes[index / kTile].top);
          return std::pair(index / kTile, units_of(logit, top, tempering));
        },
        [&](int, std::pair<unsigned, uint64_t> own) {
          if (own.second != 0) {
            atomicAdd(&List::bins()[own.first].low, unsigned(own.second % (1 << kLowBits)));
            atomicAdd(&List::bins()[own.first].high, unsigned(own.second >> kLowBits));
          }
        });
  }

  static __device__ int64_t of(int tile) {
    const SharedSum parts = List::bins()[tile];
    return (int64_t{parts.high} << kLowBits) + parts.low;
  }

 private:
  using List = Candidates<float>;

  // A sum is kept in two parts that cannot overflow, so no addition waits for a carry.
  static constexpr int kLowBits = 22;
};

// This thread's buckets of a tile are the indices first, first + kStrands, and so on.
__device__ inline void weigh_own_logits(int first, float tile_top, OwnWeights& weights) {
  const LogitSource<float>& source = search_state<float>().source;
  const Row row = source.row.stored;
  const int last = row.length - 1;
  float logits[kBucketsPerThread];
  row.visit<float>([&](auto* stored) {
#pragma unroll
    for (int next = 0; next < kBucketsPerThread; ++next) {
      logits[next] = read_input(stored + lesser(first + next * kStrands, last) * row.stride);
    }
  });
  const int present = lesser(greater(last - first + kStrands, 0) / kStrands, kBucketsPerThread);
  uint32_t allowed = (1u << present) - 1;
  for_each_bit(source.row.mask.data ? allowed : 0, [&](int next) {
    allowed ^= source.row.mask.allows(first + next * kStrands) ? 0 : 1u << next;
  });
  const auto threshold = source.row.threshold.from(first);
#pragma unroll
  for (int next = 0; next < kBucketsPerThread; ++next) {
    const float logit = threshold.applied(logits[next], next * kStrands);
    weights[next] = allowed >> next & 1 ? units_of(logit, tile_top, source.tempering) : 0;
  }
}

// Called by a whole block, whose SearchState is final and whose bins are cleared. Returns the
// index, or -1. `sums_above` is null if the list has all that the row keeps.
template <int kAtOnce>
__device__ int draw_from_list(
    const LogitTree<float>& tree, int64_t row, int count, const double* sums_above) {
  __shared__ PhiloxBlock bits;
  const SearchState<float>& state = search_state<float>();
  const LogitsJob& job = tree.sampler.job;
  const Node* nodes = tree.nodes_of(row);
  const int tiles = tree.levels.tiles(0);
  if (!state.source.tempering.is_ordinary()) {
    return -1;
  }
  if (threadIdx.x == kSearchThreads - 1) {
    bits = job.seeding.stream(row).block(purpose_of_level(1), job.draws.number(0));
  }
  ListedSums<kAtOnce>::add(count, nodes);
  __syncthreads();
  // The tiles fill only the first half of each strand, so a thread has two.
  constexpr int kThreadsPerStrand = kSearchThreads / kStrands;
  static_assert(kMostTilesForShortWay == 2 * kSearchThreads);
  const auto tile_of = [](unsigned thread, int next) -> int {
    return (thread % kThreadsPerStrand * 2 + next) * kStrands + thread / kThreadsPerStrand;
  };
  OwnWeights weights = {};
#pragma unroll
  for (int next = 0; next < 2; ++next) {
    const int tile = lesser(tile_of(threadIdx.x, next), tiles - 1);
    const float top = read_input(&nodes[tile].top);
    const double sum =
        ListedSums<kAtOnce>::of(tile) + (sums_above ? sums_above[tile] * kWeightUnit : 0);
    const float scale =
        shared_exp2(state.source.tempering.ordinary_exponent(top, state.measure.top));
    weights[next] = tile_of(threadIdx.x, next) < tiles ? int64_t(sum * scale) : 0;
  }
  int tile = -1;
#pragma unroll 1
  for (int level = 1;; --level) {
    const int picked = pick_by_block(weights, bits, level);
    if (picked < 0 || level == 0) {
      return picked < 0 ? -1 : tile * kTile + index_of_bucket(picked);
    }
    tile = tile_of(picked / kBucketsPerThread, picked % kBucketsPerThread);
    const int first = tile * kTile + index_of_bucket(threadIdx.x * kBucketsPerThread);
    weigh_own_logits(first, read_input(&nodes[tile].top), weights);
  }
}

} // namespace mylib::cuda
