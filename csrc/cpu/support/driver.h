// Spreads a job's rows over the threads, and deals with the bad ones.
#pragma once

#include <atomic>

#include "core/jobs/job.h"
#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"

namespace mylib::cpu::MYLIB_ISA {

// Each operator's file defines this for its job.
template <class Job>
Fault run(const Job& job);

template <class Job>
class BadRows {
 public:
  explicit BadRows(const Job& job) : job_(job) {}

  void reject(int64_t row) {
    reject(row, job_.on_invalid);
  }

  void reject(int64_t row, OnInvalid treatment) {
    if (treatment == OnInvalid::kMask) {
      return mask_columns(job_, row, 0, 1);
    }
    int64_t known = first_bad_row_;
    while (row < known && !first_bad_row_.compare_exchange_weak(known, row)) {
    }
  }

  // Whether an earlier row has already failed the call.
  bool is_moot(int64_t row) const {
    return first_bad_row_.load(std::memory_order_relaxed) < row;
  }

  Fault fault() const {
    if (first_bad_row_ == kNowhere) {
      return {};
    }
    Inspection inspection;
    inspect_entries(job_, first_bad_row_, 0, job_.length(), 1, inspection);
    return job_.explain(first_bad_row_, inspection);
  }

 private:
  const Job& job_;
  std::atomic<int64_t> first_bad_row_ = kNowhere;
};

// A Worker owns one thread's workspace, and its `serve(row)` says whether the row was valid. A few
// long rows are served in turn, which leaves the threads to the loops within each.
template <class Worker, class Job>
Fault serve_rows(const Job& job, double work_per_row) {
  const int64_t rows = job.rows.count;
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  const auto serve = [&](int64_t begin, int64_t end) {
    Worker worker(job);
    for (int64_t row = begin; row < end && !bad_rows.is_moot(row); ++row) {
      if (!worker.serve(row)) {
        bad_rows.reject(row);
      }
    }
  };
  const int64_t threads = work_per_row < 2 * kWorkPerThread ? 1 : host.thread_count();
  const double within_row = std::min<double>(threads, work_per_row / kWorkPerThread);
  if (threads > 1 && rows < 2 * threads && rows < within_row) {
    serve(0, rows);
  } else {
    parallel_for(rows, work_per_row, serve);
  }
  return bad_rows.fault();
}

// For a Worker that is compiled for both types of Value.
template <template <class> class Worker, class Job>
Fault serve_by_dtype(const Job& job, double work_per_row) {
  return with_value_type(
      job.rows, [&]<class Value>(Value) { return serve_rows<Worker<Value>>(job, work_per_row); });
}

} // namespace mylib::cpu::MYLIB_ISA
