// The first step of a row's crew, where top-p comes first. Each block works out the same plan by
// itself, which is quicker than to wait for a leader's. If many tokens are kept, it then sweeps its
// part of the row for a bracket around the threshold. See Note [Short way].
#pragma once

#include "cuda/logits/sweeps.cuh"

namespace mylib::cuda {

// Rough masses, which only steer. Those of a block's threads add up within an int.
constexpr float kRoughUnit = 0x1p22f;

__device__ inline int rough_mass(const Measure<float>& measure, float logit) {
  return kRoughUnit * rough_exp2(measure.tempering.ordinary_exponent(logit, measure.top));
}

// The SearchState has the measure, unless the row is left to the RowSearch.
struct Opening {
  enum Way : int { kLeftToSearch, kFewKept, kSwept };

  Way way = kLeftToSearch;
  uint64_t needed;
  // For kFewKept: this thread's, and in rough masses what the groups' tops must reach.
  float group_top;
  int roughly_needed;
  // For kSwept. The block's Findings and list then tell what lies above it, and in it.
  Interval<float> bracket;
};

struct RowMass {
  uint64_t total;
  // What top-p keeps of it. That is 0 for a bad row or an extreme temperature.
  uint64_t needed;
  int roughly_needed;
};

// By one warp, since most GPUs are slow at doubles. It also gives the SearchState its measure.
__device__ inline void weigh_row(const Levels& levels, const Node* nodes, RowMass& mass) {
  const Filters& filters = shared_object<Filters>();
  SearchState<float>& state = search_state<float>();
  Node root;
  root.sum = StrandSpan(upper_tile(state.source, levels, nodes, 1, 0, root.top)).total;
  if (lane() > 0) {
    return;
  }
  const Tempering tempering = state.source.tempering;
  const double share = filters.settings[filters.steps.first()];
  state.measure = {{Search::kMassOfRow, share, tempering}, levels.lengths[0], float(root.top)};
  const double total = root.sum * state.measure.masses.unit;
  // The groups' tops weigh at most 1 each.
  const float in_tops = lesser<float>(share * root.sum, kSearchThreads);
  mass = is_valid_total(root.sum) && tempering.is_ordinary() && filters.tempering.is_ordinary()
      ? RowMass{uint64_t(total), Masses::needed(share, total), int(in_tops * kRoughUnit) + 1}
      : RowMass{};
}

// Called by a whole block, for a row of two levels that needs its total.
__device__ inline Opening plan_opening(
    const Levels& levels, const Node* nodes, const float* line_tops, const float* samples) {
  // A miss costs several sweeps, and in a batch the slowest row counts.
  constexpr float kDeviations = 2.5f;
  __shared__ RowMass mass;
  const int lines = lines_in(levels.lengths[0]);
  Candidates<float>::clear_bins();
  Opening opening = {.group_top = top_of_own_group(line_tops, lines)};
  if (warp_in_block() == 0) {
    weigh_row(levels, nodes, mass);
  }
  __syncthreads();
  if (mass.needed == 0) {
    return opening;
  }
  const Measure<float> measure = search_state<float>().measure;
  opening.needed = mass.needed;
  opening.roughly_needed = mass.roughly_needed;
  if (block_reduce(rough_mass(measure, opening.group_top), 0, Sum{}) >= opening.roughly_needed) {
    opening.way = Opening::kFewKept;
    return opening;
  }
  const float least =
      greater(-kLargest<float>, measure.top - rough_divide(64, measure.tempering.scale));
  const Question<float> question = {
      Interval<float>::between(least, measure.top), mass.needed, mass.total};
  const Histogram<float> histogram(question.kept, measure);
  histogram.add_each(samples, lines);
  const Bracket<float> bracket = histogram.bracket(question, kStrands, kDeviations);
  opening.bracket = bracket.interval;
  opening.way = bracket.members <= Candidates<float>::kMostRoom ? Opening::kSwept : opening.way;
  return opening;
}

// Called by a whole block. For each of its tiles it also writes the sum of the weights above the
// bracket. Other blocks may still be reading the nodes, so that goes to an array of its own.
__device__ inline void sweep_opening(
    Interval<float> bracket, int part, int parts, const Node* nodes, double* sums_above) {
  by_first_thread([] { findings<float>() = {}; });
  const int length = search_state<float>().source.row.length();
  Measurer<float, true> measurer(bracket, shared_object<Filters>().tempering);
#pragma unroll 1
  for (int tile = part * warps_in_block() + warp_in_block(); tile * kTile < length;
       tile += parts * warps_in_block()) {
    const double sum = measurer.add(tile, read_input(&nodes[tile].top), [](float) {});
    if (lane() == 0) {
      sums_above[tile] = sum;
    }
  }
  measurer.report();
  __syncthreads();
}

} // namespace mylib::cuda
