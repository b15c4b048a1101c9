// Spreads a job's rows over the threads, and deals with the bad ones.
#pragma once

#include <atomic>
#include <optional>

#include "core/jobs/job.h"
#include "cpu/support/panels.h"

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
    inspect_entries(job_, first_bad_row_, 0, entries_in(job_, first_bad_row_), 1, inspection);
    return job_.explain(first_bad_row_, inspection);
  }

 private:
  const Job& job_;
  std::atomic<int64_t> first_bad_row_ = kNowhere;
};

// Calls body(begin, end) on parts of the items. A few large ones are served in turn, which leaves
// the threads to the loops within each.
template <class Body>
void spread(int64_t items, double work_per_item, const Body& body) {
  const int64_t threads = work_per_item < 2 * kWorkPerThread ? 1 : host.thread_count();
  const double within_item = std::min<double>(threads, work_per_item / kWorkPerThread);
  if (threads > 1 && items < 2 * threads && items < within_item) {
    body(0, items);
  } else {
    parallel_for(items, work_per_item, body);
  }
}

enum class Reading { kWholeRows, kInPlace };

// A Worker owns one thread's workspace, and its `serve(row, values)` says whether the row was
// valid.
template <class Worker, class Job>
Fault serve_rows(const Job& job, double work_per_row, Reading reading = Reading::kWholeRows) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  const auto serve = [&](int64_t count, auto row_at, const auto& values) {
    spread(count, work_per_row, [&](int64_t begin, int64_t end) {
      Worker worker(job);
      for (int64_t place = begin; place < end; ++place) {
        const int64_t row = row_at(place);
        if (!bad_rows.is_moot(row) && !worker.serve(row, values[place])) {
          bad_rows.reject(row);
        }
      }
    });
  };
  if (reading == Reading::kWholeRows && job.rows.first.stride > 1) {
    if (const Panels panels(job.rows); panels.are_worthwhile()) {
      spread(panels.count(), panels.width() * work_per_row, [&](int64_t begin, int64_t end) {
        Buffer<char> memory;
        for (int64_t panel = begin; panel < end; ++panel) {
          const Panels::Copy copy = panels.copy(panel, memory);
          serve(
              copy.count, [&](int64_t own) { return panels.row_at(copy.first_place + own); }, copy);
        }
      });
      return bad_rows.fault();
    }
  }
  serve(job.rows.count, [](int64_t row) { return row; }, job.rows);
  return bad_rows.fault();
}

// For a Worker that is compiled for both types of Value.
template <template <class> class Worker, class Job>
Fault serve_by_dtype(const Job& job, double work_per_row) {
  return with_value_type(
      job.rows, [&]<class Value>(Value) { return serve_rows<Worker<Value>>(job, work_per_row); });
}

// A Lanes owns one thread's workspace, and its `serve(first row, count)` takes up to kRows and
// returns a bit for each that it served. A Worker, as in `serve_rows`, takes the others one by one.
template <class Lanes, class Worker, int kRows = kLanes<float>, class Job>
Fault serve_in_lanes(const Job& job, double work_per_row) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  parallel_for(job.rows.count, work_per_row, [&](int64_t begin, int64_t end) {
    Lanes lanes(job);
    std::optional<Worker> worker;
    for (int64_t first = begin; first < end && !bad_rows.is_moot(first); first += kRows) {
      const int count = std::min<int64_t>(kRows, end - first);
      for_each_bit(low_bits(count) & ~lanes.serve(first, count), [&](int lane) {
        if (!(worker ? *worker : worker.emplace(job)).serve(first + lane, job.rows[first + lane])) {
          bad_rows.reject(first + lane);
        }
      });
    }
  });
  return bad_rows.fault();
}

} // namespace mylib::cpu::MYLIB_ISA
