// The earliest contenders seen so far.
#pragma once

#include <algorithm>

#include "core/gumbel.h"
#include "cpu/support/memory.h"

namespace mylib::cpu::MYLIB_ISA {

class Shortlist {
 public:
  explicit Shortlist(int64_t wanted) : wanted_(wanted) {
    heap_.reserve(wanted);
  }

  void clear() {
    count_ = 0;
  }

  // Returns whether a full list has a new last one.
  bool offer(const Contender& contender) {
    Contender* heap = heap_.data();
    if (count_ == wanted_) {
      if (!(contender < last())) {
        return false;
      }
      std::pop_heap(heap, heap + count_--);
    }
    heap[count_++] = contender;
    std::push_heap(heap, heap + count_);
    return count_ == wanted_;
  }

  const Contender& last() const {
    return heap_[0];
  }

  int64_t count() const {
    return count_;
  }

  // After it, the list must be cleared.
  const Contender* sorted() {
    std::sort_heap(heap_.data(), heap_.data() + count_);
    return heap_.data();
  }

 private:
  int64_t wanted_;
  int64_t count_ = 0;
  Buffer<Contender> heap_;
};

} // namespace mylib::cpu::MYLIB_ISA
