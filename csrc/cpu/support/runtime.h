// Memory, threads and floating-point mode for the CPU kernels. bind.cpp takes them from torch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "core/numeric.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace mylib::cpu {

void* allocate(size_t bytes);
void release(void* memory);
// Asks for huge pages under a large fresh buffer: page faults otherwise rival the kernel's work.
void prefer_huge_pages(void* memory, size_t bytes);
// 1 inside a parallel loop.
int64_t thread_count();
void run_tasks(
    int64_t count, void (*task)(int64_t index, const void* context), const void* context);

// Keeps subnormals for a scope, whatever torch.set_flush_denormal has done to this thread.
class ExactArithmetic {
 public:
#ifdef __x86_64__
  ExactArithmetic() : saved_(_mm_getcsr()) {
    if (saved_ & kFlushBits) {
      _mm_setcsr(saved_ & ~kFlushBits);
    }
  }

  ~ExactArithmetic() {
    if (saved_ & kFlushBits) {
      _mm_setcsr(saved_);
    }
  }

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  unsigned saved_;
#else
  ExactArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }

  ~ExactArithmetic() {
    std::fesetenv(&saved_);
  }

 private:
  std::fenv_t saved_;
#endif
};

// Uninitialised memory that only grows, so one allocation serves many rows.
template <class T>
class Buffer {
 public:
  // Growing drops the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      memory_.reset();
      memory_.reset(static_cast<T*>(allocate(count * sizeof(T))));
      capacity_ = count;
    }
    return data();
  }

  T* data() const {
    return memory_.get();
  }

  T& operator[](int64_t index) const {
    return data()[index];
  }

 private:
  struct Release {
    void operator()(T* memory) const {
      release(memory);
    }
  };

  std::unique_ptr<T, Release> memory_;
  int64_t capacity_ = 0;
};

// Work is counted in weights summed. Less than this is not worth waking a thread for.
constexpr double kWorkPerThread = 50'000;

// Cuts [0, items) into one part a thread, or fewer where there is little work.
class Parts {
 public:
  static constexpr int64_t kMax = 64;

  Parts(int64_t items, double work_per_item) : items_(items) {
    const double worthwhile = std::min<double>(items, items * work_per_item / kWorkPerThread);
    count_ = worthwhile < 2 ? 1 : std::min<double>(worthwhile, std::min(thread_count(), kMax));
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
    run_tasks(
        count_, [](int64_t part, const void* self) { (*static_cast<Task*>(self))(part); }, &task);
  }

 private:
  int64_t begin(int64_t part) const {
    return items_ / count_ * part + std::min(part, items_ % count_);
  }

  int64_t items_;
  int64_t count_;
};

// Calls body(begin, end) on parts of [0, items), in parallel.
template <class Body>
void parallel_for(int64_t items, double work_per_item, const Body& body) {
  Parts(items, work_per_item).run([&](int64_t, int64_t begin, int64_t end) { body(begin, end); });
}

} // namespace mylib::cpu
