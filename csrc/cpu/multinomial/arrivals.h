// The exact order of the categories whose marks meet a bound. See Note [Race].
#pragma once

#include <atomic>

#include "cpu/multinomial/marks.h"
#include "cpu/support/scan.h"
#include "cpu/support/sort.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr double kWorkPerKey = 40;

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
class SortedArrivals {
 public:
  SortedArrivals(const RowMarks<Value>& marks, int64_t draws) : marks_(marks), draws_(draws) {}

  // Sorts the categories whose marks meet the bound, by the leading bits of their keys. It gets
  // none if marks that were made anew differ from their first count.
  void collect(Mark bound) {
    count_ = make_entries(bound);
    sorted_ = count_ > 0 ? sorter_.sort(entries_.data(), count_) : nullptr;
  }

  int64_t count() const {
    return count_;
  }

  // A bound that every category meets which arrives no later than the one at `place`.
  Mark bound_through(int64_t place) const {
    return Bounding<Value>::latest(format_.greatest_key(sorted_[place])) | kCoarseMask;
  }

  // Writes the first `winners` indices, in the order of their whole keys.
  void write(int64_t winners, int64_t* indices) const {
    parallel_for(winners, 4, [&](int64_t begin, int64_t end) {
      const int64_t* sorted = sorted_;
      const int64_t count = count_;
      const int64_t index_mask = format_.index_mask;
      const auto is_tied = [=](int64_t place) {
        return place < count && (sorted[place] ^ sorted[place - 1]) <= index_mask;
      };
      Buffer<Keyed> tied;
      // A part takes the runs of ties that start in it.
      int64_t place = begin;
      while (place > 0 && place < end && is_tied(place)) {
        ++place;
      }
      for (int64_t next; place < end; place = next) {
        indices[place] = sorted[place] & index_mask;
        for (next = place + 1; is_tied(next);) {
          ++next;
        }
        if (next > place + 1) {
          const Keyed* ordered = break_ties(sorted + place, next - place, tied);
          for (int64_t own = place; own < std::min(next, winners); ++own) {
            indices[own] = ordered[own - place].second;
          }
        }
      }
    });
  }

 private:
  // A whole key, and its category.
  using Keyed = std::pair<uint64_t, int64_t>;

  static constexpr int kKeysAtOnce = 96;

  // With few entries, keys seldom tie in the bits that an index leaves them.
  void choose_format(Mark bound) {
    format_ = {(int64_t{1} << bit_width(marks_.row().length - 1)) - 1};
    if (!marks_.kept() || double(draws_) * marks_.row().length < 0x1p44) {
      return;
    }
    const MarkRange range = MarkRange::of(marks_.kept(), marks_.row().length, bound);
    if (range.least <= range.greatest) {
      // A time is seldom more than three octaves above its mark.
      const uint64_t high = Bounding<Value>::key_at(range.greatest) + (uint64_t{3} << 52);
      format_.cover(Bounding<Value>::key_at(range.least), high);
    }
  }

  // Returns how many entries were made, or 0 if that is not what was counted.
  int64_t make_entries(Mark bound) {
    choose_format(bound);
    const Parts parts(
        marks_.tiles(), kWorkPerKey * std::min(draws_, marks_.row().length) / marks_.tiles());
    int64_t starts[kMaxTasks + 1];
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      // A short row is not worth counting just to save room.
      starts[part + 1] =
          marks_.tiles() == 1 ? marks_.row().length : marks_.count_within(begin, end, bound);
    });
    starts[0] = 0;
    std::partial_sum(starts, starts + parts.count() + 1, starts);
    int64_t* entries = entries_.reserve(starts[parts.count()] + SpreadSorter::kSpare);
    int64_t total = 0;
    std::atomic<bool> has_changed = false;
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      int64_t* next = entries + starts[part];
      marks_.for_each_tile(begin, end, bound, [&](int64_t first, const Mark* marks, int size) {
        if (!marks_.kept() && count_up_to(marks, size, bound) > entries + starts[part + 1] - next) {
          has_changed = true;
          return;
        }
        for_each_match(
            marks, size, [=](auto mark) { return mark <= bound; },
            [&](int64_t index) { *next++ = (first + index) << 16 | (marks[index] & kCoarseMask); });
      });
      for (int64_t* group = entries + starts[part]; group < next; group += kKeysAtOnce) {
        add_keys(group, std::min<int64_t>(kKeysAtOnce, next - group));
      }
      if (end == marks_.tiles()) {
        total = next - entries;
      } else if (next != entries + starts[part + 1]) {
        has_changed = true;
      }
    });
    return has_changed ? 0 : total;
  }

  // Takes each candidate's index over its coarse bits.
  void add_keys(int64_t* entries, int count) const {
    uint64_t indices[kKeysAtOnce + kBlocksAtOnce];
    uint64_t coarse[kKeysAtOnce];
    double weights[kKeysAtOnce];
    PhiloxBlock fine[kKeysAtOnce + kBlocksAtOnce];
    const int padded = round_up(count, kLanes<double>);
    marks_.row().template visit<Value>([&](auto* stored) {
      for (int entry = 0; entry < padded; ++entry) {
        const int64_t candidate = entries[std::min(entry, count - 1)];
        const int64_t index = candidate >> 16;
        indices[entry] = index;
        coarse[entry] = candidate & kCoarseMask;
        weights[entry] = Value(stored[index * marks_.row().stride]);
      }
    });
    std::fill_n(indices + padded, kBlocksAtOnce, 0);
    gather_blocks(marks_.stream(), Purpose::kRaceFine, indices, padded, fine);
    const EntryFormat format = format_;
    for (int entry = 0; entry < padded; ++entry) {
      const uint64_t key = arrival_key(coarse[entry], fine[entry].low, weights[entry]);
      indices[entry] = format.entry(key, indices[entry]);
    }
    std::copy_n(indices, count, entries);
  }

  // Orders entries whose leading bits are equal by their whole keys.
  const Keyed* break_ties(const int64_t* entries, int64_t count, Buffer<Keyed>& memory) const {
    Keyed* tied = memory.reserve(count);
    for (int64_t entry = 0; entry < count; ++entry) {
      const int64_t index = entries[entry] & format_.index_mask;
      const uint32_t coarse = coarse_bits_of(marks_.stream(), index);
      tied[entry] = {
          key_of(marks_.stream(), index, coarse, marks_.row().template at<Value>(index)), index};
    }
    std::sort(tied, tied + count);
    return tied;
  }

  const RowMarks<Value>& marks_;
  int64_t draws_;
  EntryFormat format_;
  int64_t count_ = 0;
  int64_t* sorted_ = nullptr;
  Buffer<int64_t> entries_;
  SpreadSorter sorter_;
};

} // namespace mylib::cpu::MYLIB_ISA
