// What the logits of the tokens in a row's history become under the penalties. It changes none.
//
// Note [Tallies]
// Each row counts its tokens in a hash table with linear probing, so the work follows the history
// and not the vocabulary. A first pass counts, and leaves each entry's slot in `indices`. A second
// writes the results. Repeats of a token get the same result, so they can be scattered in any
// order. Padding stands for token 0, but is not counted.
#pragma once

#include "core/jobs/sample_logits.h"

namespace mylib {

// So that a count fits in 32 bits.
constexpr int64_t kMaxHistory = int64_t{1} << 31;

// Starts as zeros.
struct Tally {
  // The token plus 1.
  unsigned long long key;
  unsigned in_history;
  unsigned after_prompt;
};

struct Penalties {
  double repetition;
  double presence;
  double frequency;
  int64_t prompt_length;

  // The one check of each value, on the host and in the kernels.
  MYLIB_INLINE Fault fault(int64_t row) const {
    if (!(repetition > 0 && repetition < kInfinity<double>)) {
      return {Cause::kBadPenalty, row, kRepetition, repetition};
    }
    if (!(fabs(presence) < kInfinity<double>)) {
      return {Cause::kBadPenalty, row, kPresence, presence};
    }
    if (!(fabs(frequency) < kInfinity<double>)) {
      return {Cause::kBadPenalty, row, kFrequency, frequency};
    }
    return prompt_length < 0 ? Fault{Cause::kBadPenalty, row, kPromptLength, 0, prompt_length}
                             : Fault{};
  }

  MYLIB_INLINE double applied(double logit, unsigned after_prompt) const {
    const double quotient = logit / repetition;
    const double scaled = logit > 0 ? quotient : logit * repetition;
    return scaled - frequency * after_prompt - presence * (after_prompt > 0);
  }
};

// Its rows are the logits, and its entries the history's tokens.
struct PenaltiesJob : JobOnRows {
  const int64_t* tokens;
  int64_t history;
  PerRowNumber repetition;
  PerRowNumber presence;
  PerRowNumber frequency;
  PerRowInteger prompt_length;
  // The results are contiguous, and the last two have the logits' dtype.
  int64_t* indices;
  void* old_logits;
  void* new_logits;

  MYLIB_INLINE int64_t length() const {
    return history;
  }

  MYLIB_INLINE Penalties penalties(int64_t row) const {
    return {
        repetition.at(row), presence.at(row), frequency.at(row), int64_t(prompt_length.at(row))};
  }

  // A row's table is at most a quarter full, so few probes meet another token.
  MYLIB_INLINE int table_bits() const {
    return 2 + bit_width(greater<int64_t>(1, lesser(history, rows.length())) - 1);
  }

  MYLIB_INLINE int64_t token(int64_t row, int64_t column) const {
    return Indices{tokens, 1}.at(row * history + column);
  }

  MYLIB_INLINE bool is_valid(int64_t token) const {
    return token >= -1 && token < rows.length();
  }

  // The slot of a token in the vocabulary. claim(slot's key, own key) sets a key that is 0, and
  // returns what was there.
  template <class Claim>
  static MYLIB_INLINE int64_t find(Tally* table, int bits, int64_t token, Claim claim) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const unsigned long long key = token + 1;
    for (uint64_t slot = key * kGoldenRatio >> (64 - bits);; slot = (slot + 1) & ~(~0ull << bits)) {
      if (const auto found = claim(&table[slot].key, key); (found == 0) | (found == key)) {
        return slot;
      }
    }
  }

  // The second pass, for the entry at `place` among all the rows'.
  template <class Stored>
  MYLIB_INLINE void write(
      const Stored* logits, const Penalties& penalties, const Tally* table, int64_t place) const {
    const Tally tally = table[indices[place]];
    const int64_t token = tally.key - 1;
    const Stored old = logits[token * rows.first.stride];
    indices[place] = token;
    static_cast<Stored*>(old_logits)[place] = old;
    static_cast<Stored*>(new_logits)[place] = tally.in_history == 0
        ? old
        : rounded_once<Stored>(penalties.applied(ValueOf<Stored>(old), tally.after_prompt));
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t column) const {
    return is_valid(token(row, column)) ? Entry::kDrawable : Entry::kBad;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    const Fault fault = penalties(row).fault(row);
    if (fault.cause != Cause::kNone) {
      return fault;
    }
    const int64_t column = inspection.first_bad;
    return column == kNowhere
        ? Fault{Cause::kChanged, row}
        : Fault{Cause::kBadToken, row, column, 0, token(row, column), rows.length()};
  }
};

} // namespace mylib
