// The first pass over the logits: each tile's node, and where a row is filtered, each
// line's top and a sample of the logits.
//
// Most filters need no sum of the unfiltered weights. Their nodes then skip the exponentials, and
// hold a stand-in that is a valid total exactly when the true sum would be.
#pragma once

#include "cuda/logits/logits.cuh"

namespace mylib::cuda {

// What the first pass needs of a row's filters.
struct Weighing {
  Tempering tempering;
  bool has_threshold;
  bool needs_sums;

  Weighing() = default;

  __device__ explicit Weighing(const Filters& filters)
      : tempering(filters.first_tempering()),
        has_threshold(filters.has_threshold()),
        needs_sums(!has_threshold || filters.needs_total()) {}
};

// Calls use(row, tile, weighing) with a warp for each tile. Where each row has settings of its own,
// one warp works them out for all the block's tiles at once.
template <class Value, class Use>
__device__ void weigh_by_warps(const LogitTree<Value>& tree, Use use) {
  __shared__ Weighing weighings[kTileThreads / kWarp];
  const LogitsJob& job = tree.sampler.job;
  const int64_t tiles = tree.levels.tiles(0);
  const int64_t items = tree.rows() * tiles;
  for (int64_t item = warp_in_grid(); item - warp_in_block() < items; item += warps_in_grid()) {
    Weighing weighing(job.shared_filters);
    if (!job.has_shared_filters) {
      __syncthreads();
      if (int(threadIdx.x) < warps_in_block() && item + threadIdx.x < items) {
        weighings[threadIdx.x] = Weighing(job.filters((item + threadIdx.x) / tiles));
      }
      __syncthreads();
      weighing = weighings[warp_in_block()];
    }
    if (item < items) {
      const Part part(item, tiles);
      if (part.number == 0 && lane() == 0 && tree.sampler.progress) {
        tree.sampler.progress[part.row] = {};
      }
      use(part.row, part.number, weighing);
    }
  }
}

// Lane d gets the largest logit of line d, or NaN. At each step a lane keeps one of two lines, and
// trades the other with a partner.
template <int kStep = 1, class Value>
__device__ Value top_of_own_line(const Strand<Value>& logits, int first = 0) {
  if constexpr (kStep == kWarp) {
    return logits.values[first];
  } else {
    const Value lower = top_of_own_line<2 * kStep>(logits, first);
    const Value upper = top_of_own_line<2 * kStep>(logits, first + kStep);
    const Value traded = from_lane(lane() & kStep ? lower : upper, lane() ^ kStep);
    return greater_or_nan(lane() & kStep ? upper : lower, traded);
  }
}

// Called by a whole warp.
template <class Value>
__device__ void scan_tile(
    const LogitTree<Value>& tree, int64_t row, int64_t tile, const Weighing& weighing) {
  const Strand<Value> logits = load_strand(tree.sampler.unfiltered(row), tile);
  const Value own_top =
      weighing.has_threshold ? lesser(kInfinity<Value>, top_of_own_line(logits)) : logits.largest();
  if (weighing.has_threshold) {
    const int64_t line = tree.sampler.first_line(row) + tile * kWarp + lane();
    tree.sampler.line_tops[line] = own_top;
    // From four lines that lie apart.
    tree.sampler.samples[line] = logits.at(lane() % 4 * 8);
  }
  const Value top = warp_greatest(own_top);
  const double stand_in = top == kInfinity<Value> ? kNan : top == -kInfinity<Value> ? 0 : 1;
  const double sum =
      weighing.needs_sums ? fold_tile(weights_of(logits, weighing.tempering, top)) : stand_in;
  write_node(tree.nodes_of(row)[tile], {sum, top});
}

} // namespace mylib::cuda
