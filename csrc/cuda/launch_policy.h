// How a call is launched: a pure function of its shape and the card. No plan changes a sample.
//
// The thresholds are estimates until `tools/check_gpu --stages sweep` has been run on a card.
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

// Who looks for a row's threshold, if the row's own thread does not. One block also makes the first
// pass over its row. For a crew of blocks, a launch before it does.
enum class Searchers : int { kNobody, kOneBlock, kCrew };

// The choices in a plan. The rest follows from them.
struct Route {
  Shape shape;
  Searchers searchers = Searchers::kNobody;
};

struct Plan : Route {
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

inline bool needs_searchers(Shape shape, const Problem& problem) {
  return problem.has_search() && shape != Shape::kThreadPerRow;
}

inline bool can_serve(const Route& route, const Problem& problem) {
  return facts_of(route.shape, problem).can_serve &&
      needs_searchers(route.shape, problem) == (route.searchers != Searchers::kNobody);
}

inline Shape choose_shape(const Problem& problem, const Card& card) {
  constexpr int64_t kMaxDrawsForThreadPerRow = 8;
  // A thread takes long over a longer row, so there must be rows enough to fill the card.
  constexpr int64_t kRowsPerMultiprocessorForThreadPerRow = 64;
  constexpr int64_t kMaxTilesForBlockPerRow = 32;
  constexpr int64_t kMaxDrawsForBlockPerRow = 32;
  // Storing a tile's buckets costs about as much as this many draws that sum it again.
  constexpr int64_t kDrawsPerTileToStore = 2;
  const int64_t tiles = problem.tiles_per_row();
  const bool has_many_rows =
      problem.rows >= kRowsPerMultiprocessorForThreadPerRow * card.multiprocessors;
  const bool is_tiny = problem.length <= kStrands && problem.operation != Operation::kDraw;
  const std::pair<Shape, bool> preferences[] = {
      {Shape::kThreadPerRow,
       (has_many_rows || is_tiny) && problem.draws <= kMaxDrawsForThreadPerRow},
      {Shape::kThreadPerRow,
       has_many_rows && problem.length <= kStrands && problem.draws <= kStrands},
      {Shape::kBlockPerRow,
       tiles <= kMaxTilesForBlockPerRow && problem.draws <= kMaxDrawsForBlockPerRow},
      {Shape::kStoredBuckets, problem.draws > kDrawsPerTileToStore * tiles},
      {Shape::kWarpPerDraw, true},
      {Shape::kRaceInBlock, true},
      {Shape::kRaceScreened, true},
      {Shape::kRaceBinned, true}};
  for (const auto& [shape, is_preferred] : preferences) {
    if (is_preferred && facts_of(shape, problem).can_serve) {
      return shape;
    }
  }
  return Shape::kOnly;
}

inline Route choose_route(const Problem& problem, const Card& card) {
  constexpr int64_t kMaxTilesForOneBlock = 16;
  Route route = {choose_shape(problem, card)};
  if (needs_searchers(route.shape, problem)) {
    const bool is_short = problem.tiles_per_row() <= kMaxTilesForOneBlock;
    route.searchers = is_short ? Searchers::kOneBlock : Searchers::kCrew;
  }
  return route;
}

// The least power of two of threads, from a warp up to `most`, that covers the items.
inline int threads_for(int64_t items, int most) {
  return lesser<int64_t>(most, greater<int64_t>(kWarp, int64_t{1} << bit_width(items - 1)));
}

inline int row_threads_for(const Route& route, const Problem& problem, const Card& card) {
  if (route.searchers != Searchers::kNobody) {
    // Once the card is full, the smallest block that lists the whole row wastes least.
    const int per_thread = problem.rows > card.multiprocessors ? kCandidatesPerThread : 2;
    return threads_for(divide_up(problem.length, per_thread), kSearchThreads);
  }
  switch (route.shape) {
    case Shape::kRaceInBlock:
      return threads_for(divide_up(problem.length, kArrivalsPerThread), kMaxRaceThreads);
    case Shape::kRaceScreened:
      // The first bound is good when there are a few threads for each winner.
      return threads_for(greater(4 * problem.draws, 2 * problem.tiles_per_row()), kMaxRaceThreads);
    default:
      return lesser<int64_t>(kRowThreads, problem.tiles_per_row() * kWarp);
  }
}

// For a route that can serve the problem.
inline Plan plan_for(const Route& route, const Problem& problem, const Card& card) {
  constexpr int64_t kDrawBlocksPerMultiprocessor = 32;
  constexpr int64_t kCrewBlocksPerMultiprocessor = 4;
  constexpr int64_t kSearchBlocksPerMultiprocessor = 2;
  const int row_threads = row_threads_for(route, problem, card);
  // Up to a tile for each warp, as long as all the rows' blocks fit the card at once.
  const int64_t useful = divide_up(problem.tiles_per_row() * kWarp, row_threads);
  const int64_t fitting = kSearchBlocksPerMultiprocessor * card.multiprocessors / problem.rows;
  return {
      route,
      row_threads,
      1 << 20,
      kDrawBlocksPerMultiprocessor * card.multiprocessors,
      kCrewBlocksPerMultiprocessor * card.multiprocessors,
      route.searchers == Searchers::kCrew ? int(greater<int64_t>(1, lesser(useful, fitting))) : 1};
}

inline Plan choose_plan(const Problem& problem, const Card& card) {
  return plan_for(choose_route(problem, card), problem, card);
}

} // namespace mylib::cuda
