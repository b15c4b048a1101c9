// Short rows of logits, turned so that each vector holds one token of several rows.
//
// Note [Rows in lanes]
// A row of one tile has too little work to pay for going alone through the code for vocabularies.
// So each lane of a vector takes a row, and does the same operations in the same order as that code
// would. A row's results are then the same bits beside any other rows.
#pragma once

#include <algorithm>

#include "core/jobs/sample_logits.h"
#include "cpu/logits/load.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/memory.h"
#include "cpu/support/quads.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

constexpr int kRowsInLanes = kLanes<float>;

// The logits of up to kRowsInLanes consecutive rows, with -inf for what their masks remove. It is a
// copy, so Note [Other writers] does not concern its readers.
class LogitColumns {
 public:
  explicit LogitColumns(const LogitsJob& job)
      : job_(job),
        length_(job.length()),
        room_(round_up(length_, kQuad) + 1),
        bytes_(job.rows.first.element_bytes()),
        is_one_run_(
            follow_each_other(job.rows, bytes_) &&
            (!job.masks.first.data || (!job.are_masks_packed && follow_each_other(job.masks, 1)))) {
    memory_.reserve(2 * room_ * kRowsInLanes);
  }

  // The lanes past `count` get rows of zeros.
  void load(int64_t first, int count) {
    const Lines lines = lines_of(first, count);
    Floats* columns = data();
    const int length = length_;
    Floats tops[2] = {broadcast(-kInfinity<float>), broadcast(-kInfinity<float>)};
    for (int start = 0; start < length; start += kQuad) {
      // The last four columns overlap the ones before, so that no row is read past its end.
      const int index = std::max(0, std::min(start, length - kQuad));
      Floats own[kQuad];
      load_columns(lines.data + index, lines.pitch, own);
      for (int next = 0; next < kQuad; ++next) {
        columns[index + next] = own[next];
      }
      if (length >= kQuad) {
        tops[0] = maximum(maximum(tops[0], own[0]), own[1]);
        tops[1] = maximum(maximum(tops[1], own[2]), own[3]);
      }
    }
    for (int index = 0; length < kQuad && index < length; ++index) {
      tops[0] = greater(tops[0], columns[index]);
    }
    seal(columns);
    tops_ = greater(tops[0], tops[1]);
    ahead_ = static_cast<const char*>(job_.rows[std::min(first + count, job_.rows.count - 1)].data);
  }

  int length() const {
    return length_;
  }

  Floats* data() const {
    return reinterpret_cast<Floats*>(memory_.data());
  }

  // Room for a vector beside each column, until the next `load`.
  Floats* scratch() const {
    return data() + room_;
  }

  // Each row's largest logit. It may be NaN if one is.
  Floats tops() const {
    return tops_;
  }

  // Calls use(index, weight, exponent) for each column, while the next rows arrive.
  template <class Use>
  MYLIB_INLINE void weigh(Floats scales, Use use) const {
    const Floats* columns = data();
    const Floats tops = tops_;
    const char* ahead = ahead_;
    for (int index = 0, length = length_, step = bytes_ * kRowsInLanes; index < length; ++index) {
      prefetch_ahead(ahead, 1, index * step);
      const Floats exponent = (columns[index] - tops) * scales;
      use(index, exp2_of_lanes(exponent), exponent);
    }
  }

 private:
  struct Lines {
    const float* data;
    int64_t pitch;
  };

  bool follow_each_other(const Rows& rows, int bytes) const {
    return rows.length() == length_ && rows.first.stride == 1 &&
        (rows.axes == 0 || (rows.axes == 1 && rows.byte_strides[0] == length_ * bytes));
  }

  // The rows as floats under their masks: in place if they are, and else in the scratch.
  Lines lines_of(int64_t first, int count) const {
    const Rows& rows = job_.rows;
    const Row own = rows[first];
    if (own.dtype == kDtypeOf<float> && own.stride == 1 && !job_.masks.first.data &&
        count == kRowsInLanes && length_ >= kQuad &&
        (rows.axes == 1 || first % rows.sizes[0] + count <= rows.sizes[0])) {
      return {static_cast<const float*>(own.data), rows.byte_strides[0] / bytes_};
    }
    float* copy = reinterpret_cast<float*>(scratch());
    if (is_one_run_) {
      TokenMask mask = job_.token_mask(first);
      mask.length = count * length_;
      copy_masked(own, mask, count * length_, copy);
    } else {
      for (int lane = 0; lane < count; ++lane) {
        copy_masked(
            rows[first + lane], job_.token_mask(first + lane), length_, copy + lane * length_);
      }
    }
    if (count < kRowsInLanes) {
      std::fill(copy + count * length_, copy + kRowsInLanes * length_, 0);
    }
    std::fill_n(copy + kRowsInLanes * length_, kQuad, 0);
    return {copy, length_};
  }

  static void copy_masked(const Row& row, TokenMask mask, int count, float* copy) {
    const float* logits = read(row, 0, count, copy);
    if (mask.data) {
      apply_mask(mask, 0, logits, count, copy);
    } else if (logits != copy) {
      std::copy_n(logits, count, copy);
    }
  }

  const LogitsJob& job_;
  const int length_;
  const int room_;
  const int bytes_;
  // Whether the rows' logits, and their masks, can be read as one long row.
  const bool is_one_run_;
  Buffer<float> memory_;
  Floats tops_;
  const char* ahead_;
};

} // namespace mylib::cpu::MYLIB_ISA
