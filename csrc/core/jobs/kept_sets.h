// Checks the sets of tokens that a rollout kept, and makes masks of them.
//
// A row sets the bit of each of its ids, which shows a repeat. It then clears those that are not to
// stay. So where no masks are wanted, one row's words serve many, and the work follows the ids.
#pragma once

#include "core/jobs/sample_logits.h"

namespace mylib {

// Its rows are the logits, of which it reads none. Their mask narrows the sets.
struct KeptSetsJob : LogitsJob {
  struct Places {
    int64_t begin = 0;
    int64_t end = 0;
  };

  Indices ids;
  int64_t id_count;
  // Without data, each row has as many ids.
  Indices offsets;
  // One of these two is null. An invalid row gets zeros. An extent is how many of a row's entries
  // there are before the padding at their end.
  uint32_t* packed_masks = nullptr;
  int64_t* extents = nullptr;
  // One row's words, for `explain`.
  uint32_t* spare_words;

  MYLIB_INLINE int64_t words_per_row() const {
    return divide_up(length(), 32);
  }

  // It leaves `found` empty for a fault.
  MYLIB_INLINE Fault look_up(int64_t row, Places& found) const {
    const int64_t width = id_count / rows.count;
    const int64_t begin = offsets.data ? offsets.at(row) : row * width;
    const int64_t end = offsets.data ? offsets.at(row + 1) : begin + width;
    if (begin < 0 || begin > (row == 0 ? 0 : id_count)) {
      return {Cause::kBadOffsets, row, row, 0, begin, id_count};
    }
    if (end > id_count || end < (row + 1 == rows.count ? id_count : begin)) {
      return {Cause::kBadOffsets, row, row + 1, 0, end, id_count};
    }
    found = {begin, end};
    return {};
  }

  // set_bits(word, bits) returns what the word was.
  template <class SetBits>
  MYLIB_INLINE Cause mark(int64_t id, uint32_t* words, SetBits set_bits) const {
    if (id < 0 || id >= length()) {
      return id == -1 ? Cause::kNone : Cause::kBadKeptId;
    }
    const uint32_t bit = 1u << id % 32;
    return set_bits(words + id / 32, bit) & bit ? Cause::kRepeatedKeptId : Cause::kNone;
  }

  static MYLIB_INLINE uint32_t set_bits_alone(uint32_t* word, uint32_t bits) {
    const uint32_t old = *word;
    *word = old | bits;
    return old;
  }

  // Whether an id's bit is set and must not stay.
  MYLIB_INLINE bool is_to_clear(int64_t id, const TokenMask& mask, bool is_valid) const {
    return id >= 0 && id < length() && !(is_valid && packed_masks && mask.allows(id));
  }

  // `explain` inspects the ids itself.
  MYLIB_INLINE int64_t length_of(int64_t) const {
    return 0;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection) const {
    Places places;
    Fault fault = look_up(row, places);
    memset(spare_words, 0, words_per_row() * sizeof *spare_words);
    for (int64_t place = places.begin; place < places.end && fault.cause == Cause::kNone; ++place) {
      const int64_t id = ids.at(place);
      const Cause cause = mark(id, spare_words, [](auto... own) { return set_bits_alone(own...); });
      fault = {cause, row, place - places.begin, 0, id, length()};
    }
    return fault.cause == Cause::kNone ? Fault{Cause::kChanged, row} : fault;
  }
};

} // namespace mylib
