// The kernels' workspace.
#pragma once

#include <memory>

#include "cpu/support/host.h"

namespace mylib::cpu {

// Uninitialised memory that only grows, so one allocation serves many rows.
template <class T>
class Buffer {
 public:
  // Growing drops the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      memory_.reset();
      memory_.reset(static_cast<T*>(host.allocate(count * sizeof(T))));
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
      host.release(memory);
    }
  };

  std::unique_ptr<T, Release> memory_;
  int64_t capacity_ = 0;
};

} // namespace mylib::cpu
