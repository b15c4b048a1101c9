// What can be wrong with a row's values.
//
// Note [Detect, then explain]
// The pass that reads the data only learns that a row is bad, mostly from a poisoned sum. The cause
// and place come from a second look at the first bad row, which valid input never pays for.
#pragma once

#include "core/filter_table.h"

namespace mylib {

enum class OnInvalid : int { kAssert, kRaise, kMask };

enum Penalty : int { kRepetition, kPresence, kFrequency, kPromptLength };

enum class Cause : int {
  kNone,
  kNegativeWeight,
  kNonFiniteWeight,
  kNoPositiveWeight,
  kTooFewPositiveWeights,
  kBadLogit,
  kAllLogitsMasked,
  // The fault's `index` is the Filter.
  kBadFilter,
  kBadAlias,
  kBadShare,
  kTooFewKeptTokens,
  kBadToken,
  kImpossibleDraft,
  kBadSegment,
  kPtrOutside,
  kPtrDecreases,
  kShortSegment,
  kBadIndex,
  kWeightTooLarge,
  kBadCategory,
  kBadTotalCount,
  // The fault's `index` is the Penalty.
  kBadPenalty,
  kTooManyKeptTokens,
  kBadKeptId,
  kRepeatedKeptId,
  kBadOffsets,
  // The second look found nothing wrong.
  kChanged,
};

struct Fault {
  Cause cause = Cause::kNone;
  int64_t row = 0;
  int64_t index = 0;
  double value = 0;
  // In place of `value`, where that is a count or an index.
  int64_t integer = 0;
  // What the value was measured against: the samples asked for, or a table's size.
  int64_t limit = 0;
  // For a bad weight in an update of a tree. `integer` is then the slot that it was meant for.
  bool is_of_update = false;
};

// The start of each message. Callers match the wording of the first four, which is torch's.
MYLIB_INLINE const char* headline(const Fault& fault) {
  switch (fault.cause) {
    case Cause::kNegativeWeight:
      return "invalid multinomial distribution (encountering probability entry < 0)";
    case Cause::kNonFiniteWeight:
      return "invalid multinomial distribution (encountering probability entry = infinity or NaN)";
    case Cause::kNoPositiveWeight:
      return "invalid multinomial distribution (sum of probabilities <= 0)";
    case Cause::kTooFewPositiveWeights:
      return "invalid multinomial distribution (with replacement=False, not enough non-negative "
             "category to sample)";
    case Cause::kBadLogit:
      return "invalid logits (a logit is NaN or +inf)";
    case Cause::kAllLogitsMasked:
      return "invalid logits (every logit is -inf)";
    case Cause::kBadFilter:
      return facts_of(Filter(fault.index)).requirement;
    case Cause::kBadAlias:
      return "invalid alias table (an alias is out of range)";
    case Cause::kBadShare:
      return "invalid alias table (an entry of q is outside [0, 1])";
    case Cause::kTooFewKeptTokens:
      return "invalid logits (with replacement=False, too few tokens are kept)";
    case Cause::kBadToken:
      return "invalid token (it is neither -1 nor in the vocabulary)";
    case Cause::kImpossibleDraft:
      return "invalid draft (a drafted token has probability 0 in draft_probs)";
    case Cause::kBadSegment:
      return "invalid segments (an entry is out of range)";
    case Cause::kPtrOutside:
      return "invalid ptr (an entry lies outside the weights)";
    case Cause::kPtrDecreases:
      return "invalid ptr (it decreases)";
    case Cause::kShortSegment:
      return "invalid segment (it has too few weights)";
    case Cause::kBadIndex:
      return "invalid index (it is out of range)";
    case Cause::kWeightTooLarge:
      return "invalid weight (it is too large for a float32 tree)";
    case Cause::kBadCategory:
      return "invalid value (it is not one of the categories)";
    case Cause::kBadTotalCount:
      return "total_count must lie in [0, 2**40]";
    case Cause::kTooManyKeptTokens:
      return "invalid logits (more than max_kept tokens are kept)";
    case Cause::kBadKeptId:
      return "invalid kept set (an id is neither -1 nor in the vocabulary)";
    case Cause::kRepeatedKeptId:
      return "invalid kept set (an id is repeated)";
    case Cause::kBadOffsets:
      return "invalid kept set (the offsets do not fit the ids)";
    case Cause::kBadPenalty:
      switch (Penalty(fault.index)) {
        case kRepetition:
          return "repetition must be finite and above 0";
        case kPresence:
          return "presence must be finite";
        case kFrequency:
          return "frequency must be finite";
        case kPromptLength:
          return "prompt_length must be at least 0";
      }
      break;
    case Cause::kNone:
    case Cause::kChanged:
      break;
  }
  return "invalid input (it was written to during the call)";
}

// The rest of each message, for the host and the device: the place, and then the remedy, where the
// headline does not say what to do. `text` takes strings, integers, and a double for a value in the
// input's own dtype.
template <class Text>
MYLIB_INLINE Text& describe(const Fault& fault, Text& text) {
  // Torch's other wording, which callers also match.
  constexpr const char* kAsTorch =
      "; probability tensor contains either `inf`, `nan` or element < 0";
  constexpr const char* kCountFromZero = ". Count from 0, and never from the end";
  constexpr const char* kRebuild = ". Build the table again with alias_setup";
  const auto [cause, row, index, value, integer, limit, is_of_update] = fault;
  const auto entry = [&]() -> Text& {
    return fault.is_of_update
        ? text << "the weight for slot " << fault.integer << ", entry " << fault.index
               << " of the update, is "
        : text << "row " << fault.row << ", index " << fault.index << " holds ";
  };
  switch (cause) {
    case Cause::kNegativeWeight:
      return entry() << value << kAsTorch
                     << ". Clamp the weights at 0, or if they are logits, use sample_logits";
    case Cause::kNonFiniteWeight:
      return entry() << value << kAsTorch
                     << ". Look for an overflow or a division by 0 where the weights are made";
    case Cause::kBadLogit:
      return entry()
          << value
          << ". Only -inf removes a token, so look for an overflow where the logits are made";
    case Cause::kBadShare:
      return entry() << value << kRebuild;
    case Cause::kWeightTooLarge:
      return entry() << value << ". Build the tree from float64 weights";
    case Cause::kBadAlias:
      return entry() << integer << ", in a table of " << limit << " categories" << kRebuild;
    case Cause::kBadToken:
    case Cause::kBadKeptId:
      return entry() << integer << ", in a vocabulary of " << limit << ". Pad with -1";
    case Cause::kRepeatedKeptId:
      return entry() << integer << " again. Name each token once, and pad with -1";
    case Cause::kBadOffsets:
      return text << "offsets[" << index << "] is " << integer << ", and there are " << limit
                  << " id(s). The offsets must start at 0, never decrease, and end at that number";
    case Cause::kTooManyKeptTokens:
      return text << "row " << row << " keeps more than " << limit
                  << ". Raise max_kept, or bound the set with top_k and ties=\"first\"";
    case Cause::kImpossibleDraft:
      return entry() << integer << ", in a vocabulary of " << limit
                     << ". Pass the probabilities that the draft was drawn from";
    case Cause::kBadCategory:
      return entry() << integer << ", and there are " << limit << " categories" << kCountFromZero;
    case Cause::kBadSegment:
      return text << "segments[" << row << "] is " << integer << ", and ptr has " << limit
                  << " segment(s)" << kCountFromZero;
    case Cause::kPtrOutside:
    case Cause::kPtrDecreases:
      return text << "row " << row << " reads ptr[" << index << "], which is " << integer
                  << (cause == Cause::kPtrOutside ? ", and the weights end at " : ", after ")
                  << limit << ". Pass the running sum of the segments' lengths, starting with 0";
    case Cause::kShortSegment:
      return text << "row " << row << " has " << integer << " weight(s) for " << limit
                  << " sample(s); on_shortfall=\"pad\" accepts such rows";
    case Cause::kBadIndex:
      return text << "entry " << index << " of the indices is " << integer << ", in a tree of "
                  << limit << " weight(s)" << kCountFromZero;
    case Cause::kNoPositiveWeight:
      return text << "every weight in row " << row << " is 0. Give each row a positive weight";
    case Cause::kTooFewPositiveWeights:
    case Cause::kTooFewKeptTokens:
      return text << "row " << row << " has " << integer
                  << (cause == Cause::kTooFewKeptTokens ? " token(s) for "
                                                        : " positive weight(s) for ")
                  << limit << " samples; on_shortfall=\"pad\" or \"fill\" accepts such rows";
    case Cause::kAllLogitsMasked:
      return text << "row " << row
                  << " has no token to draw. Leave each row a finite logit that its mask allows";
    case Cause::kBadFilter:
    case Cause::kBadPenalty:
    case Cause::kBadTotalCount:
      text << "row " << row << " has ";
      return integer != 0 ? text << integer : text << value;
    case Cause::kNone:
    case Cause::kChanged:
      break;
  }
  return text << "row " << row
              << " differed between two reads. Pass a clone if another thread writes to it";
}

// What the second look found: the first bad entry, or else how many can be drawn.
struct Inspection {
  int64_t first_bad = kNowhere;
  int64_t drawable = 0;
};

enum class Entry { kBad, kUndrawable, kDrawable };

template <class Job>
MYLIB_INLINE int64_t entries_in(const Job& job, int64_t row) {
  if constexpr (requires { job.length_of(row); }) {
    return job.length_of(row);
  } else {
    return job.length();
  }
}

// Looks at entries first, first + step, ... below end.
template <class Job>
MYLIB_INLINE void inspect_entries(
    const Job& job, int64_t row, int64_t first, int64_t end, int step, Inspection& inspection) {
  for (int64_t index = first; index < end; index += step) {
    const Entry entry = job.classify(row, index);
    inspection.first_bad = lesser(inspection.first_bad, entry == Entry::kBad ? index : kNowhere);
    inspection.drawable += entry == Entry::kDrawable;
  }
}

} // namespace mylib
