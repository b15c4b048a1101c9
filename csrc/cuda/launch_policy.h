// How a call is launched: a pure function of its shape and the card. No plan changes a sample.
//
// The thresholds come from `tools/check_gpu --stages sweep` on Hopper.
#pragma once

#include <utility>

#include "core/jobs/logit_gradient.h"

namespace mylib::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
// Kernels that keep a tile a warp in registers or shared memory run in smaller blocks.
constexpr int kTileThreads = 128;
constexpr int kRowThreads = 512;
constexpr int kMaxRaceThreads = 512;
constexpr int kArrivalsPerThread = 4;
// The first bound of a screened race needs at least two threads for each winner.
constexpr int64_t kMaxScreenedDraws = kMaxRaceThreads / 2;
// Most of a search is one step after another, which each warp more would have to go through too.
constexpr int kSearchThreads = 256;
// It lists up to this many candidates for each of its threads.
constexpr int kCandidatesPerThread = 16;
// Note [Short way] keeps a sum for each tile, two a thread.
constexpr int kMostTilesForShortWay = 2 * kSearchThreads;
// What a thread may keep in shared memory, of a row that it serves alone.
constexpr int kMaxStagedBytes = 1024;

// The roots are the thresholds and sums that most operators on logits start from.
enum class Operation : int {
  kDraw,
  kRace,
  kLogits,
  kFilteredLogits,
  kRoots,
  kFilteredRoots,
  kOther,
  kGradient,
};

struct Problem {
  Operation operation;
  int64_t rows;
  int64_t length;
  int64_t draws;
  int element_bytes;
  // Whether every row's first filter keeps so few tokens that a search nearly never needs a crew.
  bool keeps_few = false;

  bool has_search() const {
    return operation == Operation::kFilteredLogits || operation == Operation::kFilteredRoots;
  }

  int64_t tiles_per_row() const {
    return divide_up(length, kTile);
  }
};

struct Card {
  int multiprocessors;
  // See Note [Early launches].
  bool launches_early = false;
};

enum class Shape : int {
  kThreadPerRow,
  kWarpPerDraw,
  kBlockPerRow,
  kStoredBuckets,
  kRaceInBlock,
  kRaceScreened,
  kRaceBinned,
  // For an operator that is launched in one way.
  kOnly,
};

struct Plan {
  Shape shape;
  // For the kernel that gives a block to a row.
  int row_threads;
  // Every kernel loops over its items, so any grid may be cut to this.
  int64_t max_blocks;
  // Beyond this, threads loop over draws and keep their row's stream.
  int64_t max_draw_blocks;
  // Enough blocks to fill the card, for a job that they share by Note [Crews].
  int64_t crew_blocks;
  // How many blocks share the search for one row's threshold.
  int blocks_per_search;
};

struct ShapeFacts {
  const char* name;
  bool can_serve;
};

inline ShapeFacts facts_of(Shape shape, const Problem& problem) {
  const auto is = [&](Operation operation) { return problem.operation == operation; };
  const bool is_unfiltered = is(Operation::kDraw) || is(Operation::kLogits);
  const bool uses_tiles = is_unfiltered || is(Operation::kFilteredLogits);
  const bool finds_roots = is(Operation::kRoots) || is(Operation::kFilteredRoots);
  const bool weighs_rows = uses_tiles || finds_roots || is(Operation::kGradient);
  // A search or a gradient takes as much room again.
  const int64_t staged_bytes = problem.length * greater(problem.element_bytes, 4) *
      (1 + (problem.has_search() || is(Operation::kGradient)));
  const bool has_sorted_tokens =
      is(Operation::kGradient) && problem.draws > LogitGradientJob::kMostUnsortedTokens;
  switch (shape) {
    case Shape::kThreadPerRow:
      return {
          "thread_per_row", weighs_rows && staged_bytes <= kMaxStagedBytes && !has_sorted_tokens};
    case Shape::kWarpPerDraw:
      return {"warp_per_draw", weighs_rows};
    case Shape::kBlockPerRow:
      return {"block_per_row", is_unfiltered && Levels(problem.length).count == 2};
    case Shape::kStoredBuckets:
      return {"stored_buckets", uses_tiles};
    case Shape::kRaceInBlock:
      return {
          "race_in_block",
          is(Operation::kRace) && problem.length <= kMaxRaceThreads * kArrivalsPerThread};
    case Shape::kRaceScreened:
      return {"race_screened", is(Operation::kRace) && problem.draws <= kMaxScreenedDraws};
    case Shape::kRaceBinned:
      return {"race_binned", is(Operation::kRace)};
    case Shape::kOnly:
      break;
  }
  return {"only", is(Operation::kOther)};
}

inline bool prefers_thread_per_row(const Problem& problem, const Card& card) {
  constexpr int64_t kMaxDraws = 24;
  constexpr int64_t kMaxLengthWithoutSearch = 96;
  // A block's search takes as long as a thread's does in a row of this length.
  constexpr int64_t kLengthOfEvenSearch = 16;
  // A thread's time follows its row's length and draws, so the rows must be many enough to hide it.
  const int64_t rows_each = problem.rows / card.multiprocessors;
  return problem.draws <= kMaxDraws &&
      (problem.has_search() ? rows_each >= problem.length - kLengthOfEvenSearch
                            : problem.length <= kMaxLengthWithoutSearch &&
               4 * rows_each >= problem.length * (6 + problem.draws));
}

inline bool prefers_block_per_row(const Problem& problem, const Card& card) {
  constexpr int64_t kMaxTiles = kRowThreads / kWarp;
  constexpr int64_t kMaxTilesPerMultiprocessor = 16;
  // Weights take so little arithmetic that such rows gain also in a large batch.
  constexpr int64_t kMaxTilesOfManyWeights = 4;
  const int64_t tiles = problem.tiles_per_row();
  return tiles <= kMaxTiles && problem.draws <= tiles &&
      (problem.rows * tiles <= kMaxTilesPerMultiprocessor * card.multiprocessors ||
       (problem.operation == Operation::kDraw && tiles <= kMaxTilesOfManyWeights));
}

inline bool prefers_stored_buckets(const Problem& problem, const Card& card) {
  // In draws by a warp: what storing a tile costs, and what the launches do, per multiprocessor.
  constexpr double kDrawsPerTile = 1.5;
  constexpr int64_t kDrawsForLaunches = 32;
  constexpr int64_t kDrawsForOneTile = 8;
  const int64_t tiles = problem.tiles_per_row();
  if (problem.has_search() && tiles == 1 && problem.draws > 1) {
    // The search's few warps would make the draws themselves, one after another.
    return true;
  }
  const double spare = problem.draws - kDrawsPerTile * (tiles > 1 ? tiles + 1 : 1);
  return spare * problem.rows >
      (tiles > 1 ? kDrawsForLaunches : kDrawsForOneTile) * card.multiprocessors;
}

inline bool prefers_race_in_block(const Problem& problem, const Card& card) {
  // Screening pays once the card is full, for few winners from rows of a tile or more.
  constexpr int64_t kWeightsPerMultiprocessor = 5000;
  constexpr int64_t kWeightsPerWinner = 64;
  return problem.length < greater<int64_t>(kTile, kWeightsPerWinner * problem.draws) ||
      problem.rows * problem.length < kWeightsPerMultiprocessor * card.multiprocessors;
}

inline bool prefers_race_screened(const Problem& problem, const Card& card) {
  // Beyond these, a winner costs a row's block as long as the card takes to bin so many weights.
  constexpr int64_t kFreeWinners = 24;
  constexpr int64_t kWeightsPerWinnerAndMultiprocessor = 30;
  return problem.rows * problem.length >
      kWeightsPerWinnerAndMultiprocessor * card.multiprocessors * (problem.draws - kFreeWinners);
}

inline Shape choose_shape(const Problem& problem, const Card& card) {
  const std::pair<Shape, bool> preferences[] = {
      {Shape::kThreadPerRow, prefers_thread_per_row(problem, card)},
      {Shape::kBlockPerRow, prefers_block_per_row(problem, card)},
      {Shape::kStoredBuckets, prefers_stored_buckets(problem, card)},
      {Shape::kWarpPerDraw, true},
      {Shape::kRaceInBlock, prefers_race_in_block(problem, card)},
      {Shape::kRaceScreened,
       problem.draws <= kMaxScreenedDraws && prefers_race_screened(problem, card)},
      {Shape::kRaceBinned, true}};
  for (const auto& [shape, is_preferred] : preferences) {
    if (is_preferred && facts_of(shape, problem).can_serve) {
      return shape;
    }
  }
  return Shape::kOnly;
}

// The least power of two of threads, from a warp up to `most`, that covers the items.
inline int threads_for(int64_t items, int most) {
  return lesser<int64_t>(most, greater<int64_t>(kWarp, int64_t{1} << bit_width(items - 1)));
}

inline int row_threads_for(Shape shape, const Problem& problem, const Card& card) {
  if (problem.has_search()) {
    // Once the card is full, the smallest block that lists the whole row wastes least.
    const int per_thread = problem.rows > card.multiprocessors ? kCandidatesPerThread : 2;
    return threads_for(divide_up(problem.length, per_thread), kSearchThreads);
  }
  switch (shape) {
    case Shape::kRaceInBlock:
      return threads_for(divide_up(problem.length, kArrivalsPerThread), kMaxRaceThreads);
    case Shape::kRaceScreened:
      // The first bound is good when there are a few threads for each winner.
      return threads_for(greater(4 * problem.draws, 2 * problem.tiles_per_row()), kMaxRaceThreads);
    default:
      return lesser<int64_t>(kRowThreads, problem.tiles_per_row() * kWarp);
  }
}

// For a shape that can serve the problem.
inline Plan plan_for(Shape shape, const Problem& problem, const Card& card) {
  constexpr int64_t kDrawBlocksPerMultiprocessor = 32;
  constexpr int64_t kCrewBlocksPerMultiprocessor = 4;
  constexpr int64_t kSearchBlocksPerMultiprocessor = 2;
  const int row_threads = row_threads_for(shape, problem, card);
  // Up to a tile for each warp, as long as all the rows' blocks fit the card at once.
  const int64_t useful = divide_up(problem.tiles_per_row() * kWarp, row_threads);
  const int64_t fitting = kSearchBlocksPerMultiprocessor * card.multiprocessors / problem.rows;
  return {
      shape,
      row_threads,
      1 << 20,
      kDrawBlocksPerMultiprocessor * card.multiprocessors,
      kCrewBlocksPerMultiprocessor * card.multiprocessors,
      problem.has_search() && !problem.keeps_few ? int(greater<int64_t>(1, lesser(useful, fitting)))
                                                 : 1};
}

inline Plan choose_plan(const Problem& problem, const Card& card) {
  return plan_for(choose_shape(problem, card), problem, card);
}

} // namespace mylib::cuda
