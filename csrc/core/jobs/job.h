// What an operator asks of a device: checked arguments on raw pointers, free of torch.
//
// Every job has `rows`, `on_invalid`, and for Note [Detect, then explain] `length`, `classify` and
// `explain`. One whose rows differ in length also has `length_of`.
#pragma once

#include "core/faults.h"
#include "core/philox.h"
#include "core/rows.h"

namespace mylib {

// `count` indices a row. Column j holds draw number first + j * step of the row's stream.
struct Draws {
  int64_t* indices;
  int64_t count;
  int64_t first = 0;
  int64_t step = 1;

  MYLIB_INLINE int64_t* of_row(int64_t row) const {
    return indices + row * count;
  }

  MYLIB_INLINE uint64_t number(int64_t column) const {
    return first + column * step;
  }
};

// All that a kernel needs to serve one row.
struct LocatedRow {
  Row values;
  Stream stream;
};

struct JobOnRows {
  Rows rows;
  OnInvalid on_invalid = OnInvalid::kAssert;

  MYLIB_INLINE int64_t length() const {
    return rows.length();
  }
};

// A job that draws from each row of a batch.
struct SamplingJob : JobOnRows {
  Seeding seeding;
  Draws draws;

  // The one way from a row's number to its start, length and stream.
  MYLIB_INLINE LocatedRow locate(int64_t row) const {
    return {rows[row], seeding.stream(row)};
  }

  MYLIB_INLINE void mask(int64_t row, int64_t column) const {
    draws.of_row(row)[column] = -1;
  }
};

// Masks columns start, start + stride, ... of a row.
template <class Job>
MYLIB_INLINE void mask_columns(const Job& job, int64_t row, int64_t start, int stride) {
  if constexpr (std::is_base_of_v<SamplingJob, Job>) {
    for (int64_t column = start; column < job.draws.count; column += stride) {
      job.mask(row, column);
    }
  }
}

} // namespace mylib
