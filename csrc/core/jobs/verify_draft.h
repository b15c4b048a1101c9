// Verifies the drafts of speculative decoding.
//
// Note [Verifying]
// A token x drafted from q is accepted with probability min(1, p(x) / q(x)). At the first that is
// not, one token is drawn from max(p - q, 0), and after a whole draft one from p. So each follows p
// (Leviathan, Kalman and Matias, 2023). Callers draft with the same seed and offset, so all the
// bits here have a Purpose of their own.
#pragma once

#include "core/jobs/sample_logits.h"
#include "core/weights.h"

namespace mylib {

// The filtered target's probabilities at one position.
template <class Value>
struct TargetDistribution {
  LogitRow<Value> row;
  Tempering tempering;
  Value top;
  double inverse_total;

  MYLIB_INLINE TargetDistribution(const LogitRow<Value>& row, Tempering tempering, Node root)
      : row(row), tempering(tempering), top(root.top), inverse_total(1 / root.sum) {}

  MYLIB_INLINE double of_exponent(float exponent) const {
    return shared_exp2(exponent) * inverse_total;
  }

  MYLIB_INLINE double of_logit(Value logit) const {
    return of_exponent(tempering.exponent(logit, top));
  }
};

// The draft's probabilities at one position: a row over its sum, or else all on one token.
struct DraftDistribution {
  // It may be shorter than the vocabulary, whose other tokens then have probability 0.
  // Without data for a deterministic draft, and past a draft's end, where `token` is -1.
  Row row = {};
  int64_t token = -1;
  double boost = 1;
  double inverse_total = 1;

  // `root` is the row's by Note [Tiles].
  MYLIB_INLINE void normalise(Node root) {
    const double enlarged = boost_of(root.sum);
    boost = root.top > 0 ? WeightScale::kShrink : enlarged;
    inverse_total = 1 / (root.sum * enlarged);
  }

  MYLIB_INLINE double of_weight(double weight) const {
    return weight * boost * inverse_total;
  }

  MYLIB_INLINE double at(int64_t index) const {
    return row.data ? of_weight(weight_at(index)) : index == token;
  }

  MYLIB_INLINE double weight_at(int64_t index) const {
    return index < row.length ? row.widened(index) : 0;
  }
};

// Where rounding leaves nothing of p - q, the floor makes this p itself.
MYLIB_INLINE double residual(double target, double draft) {
  return greater(target - draft, target * 0x1p-64);
}

// A row is a sequence. Its one draw is the token that follows the accepted ones.
struct VerifyJob : SamplingJob {
  // A row for each position of each sequence.
  LogitsJob target;
  int64_t draft_length;
  const int64_t* draft_tokens;
  // A row for each drafted position. Its first has no data if the drafts are deterministic.
  Rows draft_probs = {};
  int64_t* tokens;
  int64_t* accepted;

  MYLIB_INLINE int64_t target_row(int64_t row, int64_t position) const {
    return row * (draft_length + 1) + position;
  }

  // With a stream of its own for the draw.
  MYLIB_INLINE LocatedRow locate(int64_t row) const {
    const PhiloxBlock block = seeding.stream(row).block(Purpose::kVerify, 0);
    return {rows[row], {block.low, block.high}};
  }

  // The token is read once, since it indexes rows. It is below -1 if it is out of range.
  MYLIB_INLINE DraftDistribution draft(int64_t row, int64_t position) const {
    const int64_t place = row * draft_length + position;
    const int64_t token =
        position < draft_length ? *static_cast<const volatile int64_t*>(draft_tokens + place) : -1;
    if (token < 0 || token >= length()) {
      return {{}, token == -1 ? -1 : -2};
    }
    return {draft_probs.first.data ? draft_probs[place] : Row{}, token};
  }

  // `root` is that of the draft's row, if it has one.
  static MYLIB_INLINE bool is_valid(const DraftDistribution& drafted, Node root) {
    return drafted.token >= -1 &&
        (!drafted.row.data || (is_valid_total(root.sum) && drafted.weight_at(drafted.token) > 0));
  }

  template <class Value>
  MYLIB_INLINE bool accepts(
      int64_t row,
      int64_t position,
      const TargetDistribution<Value>& wanted,
      const DraftDistribution& drafted) const {
    const double uniform =
        unit_interval(seeding.stream(row).block(Purpose::kVerify, 1 + position).low);
    return drafted.token >= 0 &&
        uniform * drafted.at(drafted.token) < wanted.of_logit(wanted.row.filtered(drafted.token));
  }

  // The tokens before `position` are written already.
  MYLIB_INLINE void finish(int64_t row, int64_t position, int64_t token) const {
    accepted[row] = token < 0 ? -1 : position;
    for (; position <= draft_length; ++position, token = -1) {
      tokens[target_row(row, position)] = token;
    }
  }

  MYLIB_INLINE void mask(int64_t row, int64_t) const {
    finish(row, 0, -1);
  }

  // A sequence has several rows of two kinds, so `explain` inspects them itself.
  MYLIB_INLINE Entry classify(int64_t, int64_t) const {
    return Entry::kDrawable;
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection) const {
    for (int64_t position = 0;; ++position) {
      Inspection logits;
      inspect_entries(target, target_row(row, position), 0, length(), 1, logits);
      const Fault of_target = target.explain(target_row(row, position), logits);
      const DraftDistribution drafted = draft(row, position);
      if (of_target.cause != Cause::kChanged) {
        return of_target;
      }
      if (drafted.token == -1) {
        return {Cause::kChanged, row};
      }
      const int64_t place = row * draft_length + position;
      if (drafted.token < -1) {
        return {Cause::kBadToken, row, position, 0, draft_tokens[place], length()};
      }
      for (int64_t index = 0; drafted.row.data && index < drafted.row.length; ++index) {
        if (!is_valid_weight(drafted.row.widened(index))) {
          return explain_weights(drafted.row, place, {index});
        }
      }
      if (drafted.row.data && drafted.weight_at(drafted.token) == 0) {
        return {Cause::kImpossibleDraft, row, position, 0, drafted.token, length()};
      }
    }
  }
};

} // namespace mylib
