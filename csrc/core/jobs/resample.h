// Systematic and stratified resampling.
//
// Note [Resampling]
// For k draws, a row's categories share the line from 0 to k in their order, and in proportion to
// their weights. Stratum j has one point, at j plus a uniform, and draws the category that it falls
// in. The line is cut down the levels of Note [Tiles]: each tile cuts its span among its entries.
// Their weights are first rounded to integers, or quanta, whose prefix sums are exact. So the cuts
// are the same in any order of work, never decrease, and leave nothing to a zero weight.
#pragma once

#include "core/jobs/sample_logits.h"
#include "core/weights.h"

namespace mylib {

constexpr int64_t kMaxResampled = int64_t{1} << 31;

// Gives a tile about 2^51 quanta.
class Quantiser {
 public:
  // For a valid total.
  MYLIB_INLINE explicit Quantiser(double total)
      : boost_(boost_of(total)), scale_(0x1p51 / (total * boost_)) {}

  MYLIB_INLINE uint64_t operator()(double weight) const {
    return bit_cast<uint64_t>(weight * boost_ * scale_ + 0x1p52) - bit_cast<uint64_t>(0x1p52);
  }

 private:
  double boost_;
  double scale_;
};

// A tile's part of the line.
struct Span {
  double begin;
  double end;
};

class SpanCutter {
 public:
  MYLIB_INLINE SpanCutter(Span span, uint64_t quanta)
      : span_(span), quanta_(quanta), step_((span.end - span.begin) / small_to_double(quanta)) {}

  // Where the first `passed` quanta end.
  MYLIB_INLINE double operator()(uint64_t passed) const {
    const double cut = lesser(span_.end, span_.begin + small_to_double(passed) * step_);
    return passed == quanta_ ? span_.end : cut;
  }

 private:
  Span span_;
  uint64_t quanta_;
  double step_;
};

// How many points lie below a cut. `uniform` is that of the stratum which holds the cut.
MYLIB_INLINE double points_below(double cut, double uniform) {
  const double stratum = floor(cut);
  return uniform < cut - stratum ? stratum + 1 : stratum;
}

// With `are_logs`, the rows are logits at a temperature of 1.
struct ResampleJob : LogitsJob {
  bool are_logs;
  // Otherwise all strata share the uniform of the first.
  bool is_stratified;

  static MYLIB_INLINE double uniform_of(Stream stream, uint64_t stratum) {
    return uniform_of_level(stream.block(purpose_of_level(0), stratum), 0);
  }

  // `cuts` has the end of each tile's span, for a row's tiles numbered through all levels.
  MYLIB_INLINE Span
  span_of(const Levels& levels, const double* cuts, int level, int64_t tile) const {
    if (level == levels.count - 1) {
      return {0, double(draws.count)};
    }
    const double* own = cuts + levels.first_tiles[level] + tile;
    return {tile == 0 ? 0 : own[-1], own[0]};
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    return are_logs ? LogitsJob::classify(row, index) : classify_weight(rows[row].widened(index));
  }

  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return are_logs ? LogitsJob::explain(row, inspection)
                    : explain_weights(rows[row], row, inspection);
  }
};

} // namespace mylib
