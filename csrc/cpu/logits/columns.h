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
    const Row own = job_.rows[first];
    if (!lie_evenly(first, count)) {
      turn(copy_rows(first, count), length_);
    } else if (own.dtype == kDtypeOf<float>) {
      turn(static_cast<const float*>(own.data), job_.rows.byte_strides[0] / bytes_);
    } else {
      turn(static_cast<const BFloat16*>(own.data), job_.rows.byte_strides[0] / bytes_);
    }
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

  // Each row's largest logit. NaN is ignored.
  Floats tops() const {
    return tops_;
  }

  // Calls use(index, weight, exponent) for each column, while the next rows arrive.
  template <class Use>
  MYLIB_INLINE void weigh(Floats scales, Use use) const {
    const Floats* columns = data();
    const Floats tops = tops_;
    const char* ahead = ahead_;
    const int length = length_, step = bytes_ * kRowsInLanes;
    int index = 0;
    // Several at a time, since each step of an exponential waits for the one before.
    const auto weigh_next = [&]<int kCount>() __attribute__((always_inline)) {
      for (; index + kCount <= length; index += kCount) {
        Floats exponents[kCount], weights[kCount];
        MYLIB_UNROLL
        for (int next = 0; next < kCount; ++next) {
          prefetch_ahead(ahead, 1, (index + next) * step);
          exponents[next] = (columns[index + next] - tops) * scales;
          weights[next] = exp2_of_lanes(exponents[next]);
        }
        MYLIB_UNROLL
        for (int next = 0; next < kCount; ++next) {
          use(index + next, weights[next], exponents[next]);
        }
      }
    };
    weigh_next.template operator()<kVectorBytes / 16>();
    weigh_next.template operator()<1>();
  }

 private:
  // It reads at least 16 bytes of each row.
  template <class Stored>
  MYLIB_INLINE void turn(const Stored* rows, int64_t pitch) {
    constexpr int kPerWord = sizeof(float) / sizeof(Stored), kAtOnce = kPerWord * kQuad;
    Floats* columns = data();
    const int length = length_;
    Floats tops[2] = {broadcast(-kInfinity<float>), broadcast(-kInfinity<float>)};
    for (int start = 0; start < length; start += kAtOnce) {
      // The last columns overlap the ones before, so that no row is read past its end.
      const int index = std::max(0, std::min(start, length - kAtOnce));
      Floats words[kQuad];
      load_columns(rows + index, pitch, words);
      MYLIB_UNROLL
      for (int next = 0; next < kAtOnce; ++next) {
        const auto bits = Vector<uint32_t>(words[next / kPerWord]);
        const Floats own = Floats(
            kPerWord == 1       ? bits
                : next % 2 == 0 ? bits << 16
                                : bits & 0xffff0000);
        columns[index + next] = own;
        tops[next % 2] = greater(tops[next % 2], own);
      }
    }
    seal(columns);
    tops_ = length < kQuad ? broadcast(-kInfinity<float>) : greater(tops[0], tops[1]);
    for (int index = 0; length < kQuad && index < length; ++index) {
      tops_ = greater(tops_, columns[index]);
    }
  }

  bool follow_each_other(const Rows& rows, int bytes) const {
    return rows.length() == length_ && rows.first.stride == 1 &&
        (rows.axes == 0 || (rows.axes == 1 && rows.byte_strides[0] == length_ * bytes));
  }

  // Whether `turn` can read the rows where they lie.
  bool lie_evenly(int64_t first, int count) const {
    const Rows& rows = job_.rows;
    return (rows.first.dtype == kDtypeOf<float> || rows.first.dtype == kDtypeOf<BFloat16>) &&
        rows.first.stride == 1 && !job_.masks.first.data && count == kRowsInLanes &&
        length_ * bytes_ >= int{sizeof(Quad<float>)} &&
        (rows.axes == 1 || first % rows.sizes[0] + count <= rows.sizes[0]);
  }

  // Puts the rows in the scratch, as floats under their masks.
  const float* copy_rows(int64_t first, int count) const {
    const Rows& rows = job_.rows;
    const Row own = rows[first];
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
    return copy;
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
