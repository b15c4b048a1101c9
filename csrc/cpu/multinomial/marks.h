// Cheap lower bounds on the arrival times of a row's categories. See Note [Race].
#pragma once

#include <numeric>
#include <optional>

#include "core/race.h"
#include "core/tiles.h"
#include "core/weights.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/random.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

// A category's mark is the top half of a lower Bound on its arrival time, over its 16 coarse bits.
// Coarse bits of 0 say nothing of the time, and such a mark is called blank.
using Mark = Bound;
constexpr Mark kCoarseMask = 0xffff;

constexpr double kWorkPerMark = 4;

// For `count` below 2^31.
inline int count_up_to(const Mark* marks, int64_t count, Mark bound) {
  int matches = 0;
  for (int64_t index = 0; index < count; ++index) {
    matches += marks[index] <= bound;
  }
  return matches;
}

struct MarkRange {
  Mark least;
  Mark greatest;

  // Of those up to `bound`, less the blank ones.
  static MarkRange of(const Mark* marks, int64_t count, Mark bound) {
    const auto of_part = [=](int64_t begin, int64_t end) {
      Mark low = kAnyArrival;
      Mark high = -kAnyArrival;
      for (int64_t index = begin; index < end; ++index) {
        const Mark mark = marks[index];
        const Mark counts = -Mark((mark <= bound) & ((mark & kCoarseMask) != 0));
        low = lesser(low, (mark & counts) | (kAnyArrival & ~counts));
        high = greater(high, (mark & counts) | (-kAnyArrival & ~counts));
      }
      return MarkRange{low, high};
    };
    return parallel_reduce(count, 1, of_part, [](MarkRange left, MarkRange right) {
      return MarkRange{lesser(left.least, right.least), greater(left.greatest, right.greatest)};
    });
  }
};

// A bound that at least `wanted` of the marks meet, and seldom many more.
template <class Value>
Mark bound_for(const Mark* marks, int64_t count, int64_t wanted) {
  constexpr int64_t kFinestStep = int64_t{1} << (Bounding<Value>::kFractionBits - 3);
  const MarkRange range = MarkRange::of(marks, count, kAnyArrival);
  if (range.least > range.greatest) {
    return kAnyArrival;
  }
  // Bisects down to an eighth of an octave.
  int64_t low = range.least;
  int64_t high = range.greatest + 4 * kFinestStep;
  const int64_t too_high = high;
  while (high - low > kFinestStep) {
    const Mark middle = (low + high) / 2;
    const auto count_part = [=](int64_t begin, int64_t end) {
      int64_t matches = 0;
      for (int64_t start = begin; start < end; start += 1 << 30) {
        matches += count_up_to(marks + start, std::min<int64_t>(1 << 30, end - start), middle);
      }
      return matches;
    };
    const int64_t matches = parallel_reduce(count, 0.5, count_part, std::plus{});
    (matches < wanted ? low : high) = middle;
  }
  // Half a step more, for the lower bounds' own shortfall.
  return high == too_high ? kAnyArrival : (high + kFinestStep / 2) | kCoarseMask;
}

// Zeros count too. A negative or NaN weight has bits above any positive one's.
template <class Value>
MYLIB_INLINE bool are_ordinary(const Value* weights, int size) {
  if constexpr (std::is_same_v<Value, float>) {
    uint32_t least = ~0u;
    uint32_t greatest = 0;
    for (int index = 0; index < size; ++index) {
      least = lesser(least, bit_cast<uint32_t>(weights[index]) - 1);
      greatest = greater(greatest, bit_cast<uint32_t>(weights[index]));
    }
    return least >= bit_cast<uint32_t>(Bounding<float>::kLeastOrdinary) &&
        greatest <= bit_cast<uint32_t>(Bounding<float>::kGreatestOrdinary);
  }
  return false;
}

// The marks of one row.
template <class Value>
class RowMarks {
 public:
  // Reads the row. Returns how many weights are positive, or nothing if one is invalid. Unless the
  // marks are kept, only each tile's least one is, and a tile is marked anew when it is visited.
  std::optional<int64_t> read_row(const Row& row, Stream stream, bool keeps_marks) {
    row_ = row;
    stream_ = stream;
    length_ = row.length;
    tiles_ = divide_up(length_, kTile);
    tile_minima_.reserve(tiles_);
    marks_ = keeps_marks ? mark_memory_.reserve(length_) : nullptr;
    const Parts parts(tiles_, kTile * kWorkPerMark);
    int64_t counts[kMaxTasks];
    int64_t blanks[kMaxTasks];
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      int64_t positives = 0;
      blanks[part] = 0;
      for (int64_t tile = begin; tile < end && positives >= 0; ++tile) {
        alignas(64) Mark buffer[kTile];
        Mark* marks = marks_ ? &marks_[tile * kTile] : buffer;
        const int more = mark_tile(tile, marks, blanks[part]);
        Mark least = kNoArrival;
        for (int index = 0, size = tile_size(length_, tile); index < size; ++index) {
          least = lesser(least, marks[index]);
        }
        tile_minima_[tile] = least;
        positives = more < 0 ? -1 : positives + more;
      }
      counts[part] = positives;
    });
    blank_marks_ = std::accumulate(blanks, blanks + parts.count(), int64_t{0});
    int64_t* end = counts + parts.count();
    if (*std::min_element(counts, end) < 0) {
      return std::nullopt;
    }
    return std::accumulate(counts, end, int64_t{0});
  }

  const Row& row() const {
    return row_;
  }

  Stream stream() const {
    return stream_;
  }

  int64_t tiles() const {
    return tiles_;
  }

  int64_t blank_count() const {
    return blank_marks_;
  }

  // Null if they are made anew.
  const Mark* kept() const {
    return marks_;
  }

  // Calls use(first index, marks, size) for those of some tiles that have a mark within the bound.
  template <class Use>
  void for_each_tile(int64_t begin, int64_t end, Mark bound, Use use) const {
    for (int64_t tile = begin; tile < end; ++tile) {
      if (tile_minima_[tile] > bound) {
        continue;
      }
      alignas(64) Mark buffer[kTile];
      if (!marks_) {
        int64_t blanks = 0;
        mark_tile(tile, buffer, blanks);
      }
      use(tile * kTile, marks_ ? &marks_[tile * kTile] : buffer, tile_size(length_, tile));
    }
  }

  int64_t count_within(int64_t begin, int64_t end, Mark bound) const {
    int64_t count = 0;
    for_each_tile(begin, end, bound, [&](int64_t, const Mark* marks, int size) {
      count += count_up_to(marks, size, bound);
    });
    return count;
  }

  int64_t count_within(Mark bound) const {
    const auto count_part = [&](int64_t begin, int64_t end) {
      return count_within(begin, end, bound);
    };
    return parallel_reduce(tiles_, marks_ ? kTile : 1, count_part, std::plus{});
  }

  // A bound that at least `winners` marks meet. The least marks of interleaved groups stand for the
  // row, since winners mostly fall in different ones.
  Mark guess_bound(int64_t winners) {
    const int64_t groups = std::max<int64_t>(32, int64_t{1} << bit_width(3 * winners));
    if (2 * groups > length_) {
      return marks_ ? bound_for<Value>(marks_, length_, winners) : kAnyArrival;
    }
    const Mark loose =
        winners < tiles_ ? bound_for<Value>(tile_minima_.data(), tiles_, winners) : kAnyArrival;
    Mark* minima = minima_.reserve(groups);
    const auto merge = [&](int64_t first, const Mark* marks, int size) {
      for (int64_t start = first; start < first + size; start += groups) {
        Mark* __restrict own = minima + (start & (groups - 1));
        const int count = std::min(groups, first + size - start);
        for (int index = 0; index < count; ++index) {
          own[index] = lesser(own[index], marks[start - first + index]);
        }
      }
    };
    // Tiles that lie `period` apart share their groups, and so go to one thread.
    const int64_t period = divide_up(groups, kTile);
    parallel_for(period, double(length_) / period, [&](int64_t begin, int64_t end) {
      std::fill(minima + begin * kTile, minima + std::min(groups, end * kTile), kNoArrival);
      for (int64_t first = 0; first < tiles_; first += period) {
        for_each_tile(first + begin, std::min(tiles_, first + end), loose, merge);
      }
    });
    return std::min(loose, bound_for<Value>(minima, groups, winners));
  }

 private:
  // Returns how many weights are positive, or -1 if one is invalid.
  int mark_tile(int64_t tile, Mark* __restrict marks, int64_t& blanks) const {
    const int size = tile_size(length_, tile);
    alignas(64) Value buffer[kTile];
    const Value* __restrict weights = read(row_, tile * kTile, size, buffer);
    const CoarseBits coarse(stream_, tile, size, weights);
    uint16_t zeros = 0;
    for (int index = 0; index < size; ++index) {
      zeros += coarse[index] == 0;
    }
    blanks += zeros;
    int positives = 0;
    const auto mark = [&](int index, Value weight, Bound time) {
      marks[index] = weight > 0 ? (time & ~kCoarseMask) | coarse[index] : kNoArrival;
      positives += weight > 0;
    };
    if (are_ordinary(weights, size)) {
      for (int index = 0; index < size; ++index) {
        const Value weight = weights[index];
        mark(index, weight, Bounding<Value>::earliest_of_ordinary(coarse[index], weight));
      }
      return positives;
    }
    int valid = 0;
    for (int index = 0; index < size; ++index) {
      const Value weight = weights[index];
      mark(index, weight, Bounding<Value>::earliest(coarse[index], weight));
      valid += is_valid_weight(weight);
    }
    return valid == size ? positives : -1;
  }

  Row row_;
  Stream stream_;
  int64_t length_;
  int64_t tiles_;
  int64_t blank_marks_;
  Mark* marks_;
  Buffer<Mark> mark_memory_;
  Buffer<Mark> tile_minima_;
  Buffer<Mark> minima_;
};

} // namespace mylib::cpu::MYLIB_ISA
