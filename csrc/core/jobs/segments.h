// multinomial on ragged rows: segments of one flat row of weights, as in CSR.
#pragma once

#include "core/jobs/multinomial.h"

namespace mylib {

struct Segment {
  int64_t start;
  // Negative for a segment that cannot be drawn from.
  int64_t length;
};

// Each of its `rows` is the whole of the weights, and `segment` narrows that.
struct SegmentJob : MultinomialJob {
  Indices ptr;
  int64_t segment_count;
  // Without data, row r is segment r.
  Indices picked;

  MYLIB_INLINE Segment segment(int64_t row) const {
    Segment found;
    return look_up(row, found).cause == Cause::kNone ? found : Segment{0, -1};
  }

  MYLIB_INLINE Row weights_of(Segment segment) const {
    return rows.first.part(segment.start, segment.length);
  }

  MYLIB_INLINE int64_t length_of(int64_t row) const {
    return segment(row).length;
  }

  MYLIB_INLINE Entry classify(int64_t row, int64_t index) const {
    const Segment own = segment(row);
    return index < own.length ? classify_weight(rows.first.widened(own.start + index))
                              : Entry::kUndrawable;
  }

  // A bad weight is named by its position in all the weights.
  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    Segment own;
    if (const Fault fault = look_up(row, own); fault.cause != Cause::kNone) {
      return fault;
    }
    if (inspection.first_bad != kNowhere) {
      inspection.first_bad = lesser(own.start + inspection.first_bad, length() - 1);
    }
    return MultinomialJob::explain(rows.first, row, inspection);
  }

 private:
  MYLIB_INLINE Fault look_up(int64_t row, Segment& found) const {
    const int64_t number = picked.data ? picked.at(row) : row;
    if (number < 0 || number >= segment_count) {
      return {Cause::kBadSegment, row, 0, 0, number, segment_count};
    }
    const int64_t start = ptr.at(number);
    const int64_t end = ptr.at(number + 1);
    if (start < 0 || start > length()) {
      return {Cause::kPtrOutside, row, number, 0, start, length()};
    }
    if (end < start) {
      return {Cause::kPtrDecreases, row, number + 1, 0, end, start};
    }
    if (end > length()) {
      return {Cause::kPtrOutside, row, number + 1, 0, end, length()};
    }
    found = {start, end - start};
    if (on_shortfall != OnShortfall::kPad && found.length < (replacement ? 1 : draws.count)) {
      return {Cause::kShortSegment, row, 0, 0, found.length, draws.count};
    }
    return {};
  }
};

} // namespace mylib
