// multinomial without replacement. See Note [Race].
//
// One pass gives each category a mark. A guess at the k-th arrival picks the candidates, whose
// exact keys are sorted. If the k-th of them came later than the guess, it bounds one more round.
#pragma once

#include <atomic>
#include <numeric>

#include "core/jobs/multinomial.h"
#include "core/race.h"
#include "core/tiles.h"
#include "cpu/support/random.h"
#include "cpu/support/sort.h"

namespace mylib::cpu::MYLIB_ISA {

// A mark is the top half of a lower Bound on the arrival time, over the 16 coarse bits.
using Mark = Bound;
constexpr Mark kCoarseMask = 0xffff;

constexpr double kWorkPerMark = 4;
constexpr double kWorkPerKey = 40;

// For `count` below 2^31.
inline int count_up_to(const Mark* marks, int64_t count, Mark bound) {
  int matches = 0;
  for (int64_t index = 0; index < count; ++index) {
    matches += marks[index] <= bound;
  }
  return matches;
}

struct MarkRange {
  Mark least = kAnyArrival;
  Mark greatest = -kAnyArrival;

  // Of those up to `bound`, less the blank ones.
  void widen(const Mark* marks, int64_t count, Mark bound) {
    Mark low = least;
    Mark high = greatest;
    for (int64_t index = 0; index < count; ++index) {
      const Mark mark = marks[index];
      const Mark counts = -Mark((mark <= bound) & ((mark & kCoarseMask) != 0));
      low = lesser(low, (mark & counts) | (kAnyArrival & ~counts));
      high = greater(high, (mark & counts) | (-kAnyArrival & ~counts));
    }
    least = low;
    greatest = high;
  }
};

// A bound that at least `wanted` of the marks meet, and seldom many more.
template <class Value>
Mark bound_for(const Mark* marks, int64_t count, int64_t wanted) {
  constexpr int64_t kFinestStep = int64_t{1} << (Bounding<Value>::kFractionBits - 3);
  MarkRange range;
  range.widen(marks, count, kAnyArrival);
  if (range.least > range.greatest) {
    return kAnyArrival;
  }
  // Bisects down to an eighth of an octave.
  int64_t low = range.least;
  int64_t high = range.greatest + 4 * kFinestStep;
  const int64_t too_high = high;
  while (high - low > kFinestStep) {
    const Mark middle = (low + high) / 2;
    int64_t matches = 0;
    for (int64_t start = 0; start < count; start += 1 << 30) {
      matches += count_up_to(marks + start, std::min<int64_t>(1 << 30, count - start), middle);
    }
    (matches < wanted ? low : high) = middle;
  }
  // Half a step more, for the lower bounds' own shortfall.
  return high == too_high ? kAnyArrival : (high + kFinestStep / 2) | kCoarseMask;
}

// An entry is a key's leading bits over the category's index. Keys are first stretched over a
// range, which leaves more of their bits beside a long index. Those outside it tie at its ends.
struct EntryFormat {
  int64_t index_mask;
  uint64_t least = 0;
  uint64_t span = ~uint64_t{0};
  int shift = 0;

  void cover(uint64_t low, uint64_t high) {
    least = low;
    shift = 64 - bit_width(high - low);
    span = ~uint64_t{0} >> shift;
  }

  MYLIB_INLINE int64_t entry(uint64_t key, int64_t index) const {
    return (lesser(greater(key, least) - least, span) << shift >> 1 & ~index_mask) | index;
  }

  uint64_t greatest_key(int64_t entry) const {
    const uint64_t above_least = (uint64_t(entry | index_mask) << 1 | 1) >> shift;
    return above_least == span ? ~uint64_t{0} : least + above_least;
  }
};

template <class Value>
class RaceWorker {
 public:
  static double work_for(int64_t length, int64_t draws) {
    return length * kWorkPerMark + draws * 2 * kWorkPerKey;
  }

  explicit RaceWorker(const MultinomialJob& job) : job_(job) {}

  bool serve(int64_t row, const Row& values) {
    row_ = values;
    length_ = values.length;
    tiles_ = divide_up(length_, kTile);
    index_mask_ = (int64_t{1} << bit_width(length_ - 1)) - 1;
    stream_ = job_.locate(row).stream;
    tile_minima_.reserve(tiles_);
    // Few draws look again at few tiles, and marking those anew costs less than keeping all marks.
    return race(row, 32 * job_.draws.count > tiles_);
  }

 private:
  static constexpr int kBatch = 96;

  bool race(int64_t row, bool keeps_marks) {
    marks_ = keeps_marks ? mark_memory_.reserve(length_) : nullptr;
    const int64_t positives = mark_row();
    if (positives < 0 || !job_.accepts(positives)) {
      return false;
    }
    int64_t* indices = job_.draws.of_row(row);
    const int64_t winners = std::min(positives, job_.draws.count);
    if (winners > 0) {
      // Coarse bits of 0 say nothing of the time, so such a blank mark does not count as a winner.
      const int64_t wanted = winners + blank_marks_;
      if (!write_winners(winners, 2 * wanted < positives ? guess(wanted) : kAnyArrival, indices)) {
        // Marks that are kept cannot change. See Note [Other writers].
        return race(row, true);
      }
    }
    int64_t index = 0;
    for (int64_t column = winners; column < job_.draws.count; ++column) {
      while (index + 1 < length_ && row_.at<Value>(index) > 0) {
        ++index;
      }
      indices[column] =
          job_.on_shortfall == OnShortfall::kFill ? std::min(index++, length_ - 1) : -1;
    }
    return true;
  }

  // Returns how many weights are positive, or -1 if one is invalid.
  int64_t mark_row() {
    const Parts parts(tiles_, kTile * kWorkPerMark);
    int64_t counts[Parts::kMax];
    int64_t blanks[Parts::kMax];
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
    return *std::min_element(counts, end) < 0 ? -1 : std::accumulate(counts, end, int64_t{0});
  }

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

  // Zeros count too. A negative or NaN weight has bits above any positive one's.
  static bool are_ordinary(const Value* weights, int size) {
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

  int64_t count_candidates(int64_t begin, int64_t end, Mark bound) const {
    int64_t count = 0;
    for_each_tile(begin, end, bound, [&](int64_t, const Mark* marks, int size) {
      count += count_up_to(marks, size, bound);
    });
    return count;
  }

  // The least marks of interleaved groups stand for the row: winners mostly fall in different ones.
  Mark guess(int64_t winners) {
    const int64_t groups = std::max<int64_t>(32, int64_t{1} << bit_width(3 * winners));
    if (2 * groups > length_) {
      return marks_ ? bound_for<Value>(marks_, length_, winners) : kAnyArrival;
    }
    const Mark loose =
        winners < tiles_ ? bound_for<Value>(tile_minima_.data(), tiles_, winners) : kAnyArrival;
    Mark* __restrict minima = minima_.reserve(groups);
    std::fill_n(minima, groups, kNoArrival);
    for_each_tile(0, tiles_, loose, [&](int64_t first, const Mark* marks, int size) {
      for (int64_t start = first; start < first + size; start += groups) {
        Mark* __restrict own = minima + (start & (groups - 1));
        const int count = std::min(groups, first + size - start);
        for (int index = 0; index < count; ++index) {
          own[index] = lesser(own[index], marks[start - first + index]);
        }
      }
    });
    return std::min(loose, bound_for<Value>(minima, groups, winners));
  }

  // False if marks that were made anew differed.
  bool write_winners(int64_t winners, Mark bound, int64_t* indices) {
    int64_t count = enter_candidates(bound);
    if (count < winners) {
      return false;
    }
    int64_t* sorted = sorter_.sort(entries_.data(), count);
    const Mark sure_bound =
        Bounding<Value>::latest(format_.greatest_key(sorted[winners - 1])) | kCoarseMask;
    if (sure_bound > bound && count_candidates(0, tiles_, sure_bound) > count) {
      count = enter_candidates(sure_bound);
      if (count < winners) {
        return false;
      }
      sorted = sorter_.sort(entries_.data(), count);
    }
    for (int64_t place = 0; place < winners;) {
      int64_t end = place + 1;
      while (end < count && (sorted[end] ^ sorted[place]) <= index_mask_) {
        ++end;
      }
      if (end > place + 1) {
        break_ties(sorted + place, end - place);
      }
      for (; place < std::min(end, winners); ++place) {
        indices[place] = sorted[place] & index_mask_;
      }
    }
    return true;
  }

  // With few entries, keys seldom tie in the bits that an index leaves them.
  void choose_format(Mark bound) {
    format_ = {index_mask_};
    if (!marks_ || double(job_.draws.count) * length_ < 0x1p44) {
      return;
    }
    MarkRange range;
    range.widen(marks_, length_, bound);
    if (range.least <= range.greatest) {
      // A time is seldom more than three octaves above its mark.
      const uint64_t high = Bounding<Value>::key_at(range.greatest) + (uint64_t{3} << 52);
      format_.cover(Bounding<Value>::key_at(range.least), high);
    }
  }

  // Returns how many entries were made, or 0 if that is not what was counted.
  int64_t enter_candidates(Mark bound) {
    choose_format(bound);
    const Parts parts(tiles_, kWorkPerKey * std::min(job_.draws.count, length_) / tiles_);
    int64_t starts[Parts::kMax + 1];
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      // A short row is not worth counting just to save room.
      starts[part + 1] = tiles_ == 1 ? length_ : count_candidates(begin, end, bound);
    });
    starts[0] = 0;
    std::partial_sum(starts, starts + parts.count() + 1, starts);
    int64_t* entries = entries_.reserve(starts[parts.count()] + SpreadSorter::kSpare);
    int64_t total = 0;
    std::atomic<bool> has_changed = false;
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      int64_t* next = entries + starts[part];
      for_each_tile(begin, end, bound, [&](int64_t first, const Mark* marks, int size) {
        if (!marks_ && count_up_to(marks, size, bound) > entries + starts[part + 1] - next) {
          has_changed = true;
          return;
        }
        for_each_match(
            marks, size, [=](auto mark) { return mark <= bound; },
            [&](int64_t index) { *next++ = (first + index) << 16 | (marks[index] & kCoarseMask); });
      });
      for (int64_t* batch = entries + starts[part]; batch < next; batch += kBatch) {
        add_keys(batch, std::min<int64_t>(kBatch, next - batch));
      }
      if (end == tiles_) {
        total = next - entries;
      } else if (next != entries + starts[part + 1]) {
        has_changed = true;
      }
    });
    return has_changed ? 0 : total;
  }

  // Takes each candidate's index over its coarse bits.
  void add_keys(int64_t* entries, int count) const {
    uint64_t indices[kBatch + kBlocksAtOnce];
    uint64_t coarse[kBatch];
    double weights[kBatch];
    PhiloxBlock fine[kBatch + kBlocksAtOnce];
    const int padded = round_up(count, kLanes<double>);
    row_.visit<Value>([&](auto* stored) {
      for (int entry = 0; entry < padded; ++entry) {
        const int64_t candidate = entries[std::min(entry, count - 1)];
        const int64_t index = candidate >> 16;
        indices[entry] = index;
        coarse[entry] = candidate & kCoarseMask;
        weights[entry] = Value(stored[index * row_.stride]);
      }
    });
    std::fill_n(indices + padded, kBlocksAtOnce, 0);
    gather_blocks(stream_, Purpose::kRaceFine, indices, padded, fine);
    const EntryFormat format = format_;
    for (int entry = 0; entry < padded; ++entry) {
      const uint64_t key = arrival_key(coarse[entry], fine[entry].low, weights[entry]);
      indices[entry] = format.entry(key, indices[entry]);
    }
    std::copy_n(indices, count, entries);
  }

  // Orders entries whose leading bits are equal by their whole keys.
  void break_ties(int64_t* entries, int64_t count) {
    std::pair<uint64_t, int64_t>* tied = tied_.reserve(count);
    for (int64_t entry = 0; entry < count; ++entry) {
      const int64_t index = entries[entry] & index_mask_;
      const uint32_t coarse = coarse_bits_of(stream_, index);
      tied[entry] = {key_of(stream_, index, coarse, row_.at<Value>(index)), index};
    }
    std::sort(tied, tied + count);
    for (int64_t entry = 0; entry < count; ++entry) {
      entries[entry] = tied[entry].second;
    }
  }

  const MultinomialJob& job_;
  int64_t length_;
  int64_t tiles_;
  int64_t index_mask_;
  EntryFormat format_;
  Row row_;
  Stream stream_;
  int64_t blank_marks_;
  // Null where they are made anew.
  Mark* marks_;
  Buffer<Mark> mark_memory_;
  Buffer<Mark> tile_minima_;
  Buffer<Mark> minima_;
  Buffer<int64_t> entries_;
  Buffer<std::pair<uint64_t, int64_t>> tied_;
  SpreadSorter sorter_;
};

} // namespace mylib::cpu::MYLIB_ISA
