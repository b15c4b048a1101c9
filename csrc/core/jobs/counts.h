// How often each category is drawn.
//
// Note [Counts]
// A row's total is split down the levels of Note [Tiles]: each tile shares its count among its
// entries. For that, a tile is filled up with zeros to a power of two, its width, and is folded by
// halves. Node h + i, for a power of two h and i < h, sums the entries that equal i modulo h. So
// node 1 is the whole tile, and the children of node h + i are 2 h + i and 3 h + i. One binomial
// draw splits a node's count between them. It is made for the lighter child, from that child's own
// sum, so a tiny share is not lost beside a large one.
#pragma once

#include "core/binomial.h"
#include "core/jobs/job.h"
#include "core/tiles.h"
#include "core/weights.h"

namespace mylib {

constexpr int64_t kMaxTotalCount = int64_t{1} << 40;

// The index of the random block for the first attempt at a tile's node 0. Node n is
// n << kAttemptBits further on, and each further attempt 1.
constexpr int kAttemptBits = 19;

MYLIB_INLINE uint64_t first_index_of_tile(int level, int64_t tile) {
  return (uint64_t(level) << 30 | tile) * kTile << kAttemptBits;
}

// `draws` has a column for each category, and gets the counts.
struct CountsJob : SamplingJob {
  PerRowInteger totals;

  // -1 if it is out of range.
  MYLIB_INLINE int64_t total(int64_t row) const {
    const uint64_t own = totals.at(row);
    return own <= kMaxTotalCount ? int64_t(own) : -1;
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    return classify_weight(rows[row].widened(index));
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return total(row) < 0 ? Fault{Cause::kBadTotalCount, row, 0, 0, int64_t(totals.at(row))}
                          : explain_weights(rows[row], row, inspection);
  }
};

} // namespace mylib
