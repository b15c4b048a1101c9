// Cuts work into parts for the host's threads.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/numeric.h"
#include "cpu/support/exact_arithmetic.h"
#include "cpu/support/host.h"

namespace mylib::cpu {

// Work is counted in weights summed. Less than this is not worth waking a thread for.
constexpr double kWorkPerThread = 50'000;

// Cuts [0, items) into one part a thread, or fewer where there is little work.
class Parts {
 public:
  MYLIB_INLINE Parts(int64_t items, double work_per_item) : items_(items) {
    if (items > 1 && items * work_per_item >= 2 * kWorkPerThread) {
      const double worthwhile = std::min<double>(items, items * work_per_item / kWorkPerThread);
      count_ = std::min<double>(worthwhile, std::min(host.thread_count(), kMaxTasks));
    }
  }

  int64_t count() const {
    return count_;
  }

  // Calls body(part, begin, end) for each part, in parallel.
  template <class Body>
  void run(const Body& body) const {
    if (count_ == 1) {
      return body(int64_t{0}, int64_t{0}, items_);
    }
    const auto task = [&](int64_t part) {
      const ExactArithmetic exact;
      body(part, begin(part), begin(part + 1));
    };
    using Task = decltype(task);
    host.run_tasks(
        count_, [](int64_t part, const void* self) { (*static_cast<Task*>(self))(part); }, &task);
  }

 private:
  int64_t begin(int64_t part) const {
    return items_ / count_ * part + std::min(part, items_ % count_);
  }

  int64_t items_;
  int64_t count_ = 1;
};

// Calls body(begin, end) on parts of [0, items), in parallel.
template <class Body>
void parallel_for(int64_t items, double work_per_item, const Body& body) {
  Parts(items, work_per_item).run([&](int64_t, int64_t begin, int64_t end) { body(begin, end); });
}

// Merges what body(begin, end) gives for the parts, from left to right.
template <class Body, class Merge>
MYLIB_INLINE auto parallel_reduce(
    int64_t items, double work_per_item, const Body& body, Merge merge) {
  const Parts parts(items, work_per_item);
  if (parts.count() == 1) {
    return body(0, items);
  }
  decltype(body(0, 0)) results[kMaxTasks];
  parts.run([&](int64_t part, int64_t begin, int64_t end) { results[part] = body(begin, end); });
  return std::accumulate(results + 1, results + parts.count(), results[0], merge);
}

} // namespace mylib::cpu
