// A call's temporary device memory.
#pragma once

#include "cuda/support/context.h"

namespace mylib::cuda {

// One allocation, cut into arrays. Releasing it is ordered after the kernels already launched.
class Workspace {
 public:
  template <class T>
  struct Array {
    T*& pointer;
    int64_t count;

    size_t bytes() const {
      return round_up(count * sizeof(T), 256);
    }
  };

  template <class... T>
  explicit Workspace(const Context& context, Array<T>... arrays) : release_(context.release) {
    const size_t bytes = (arrays.bytes() + ...);
    memory_ = bytes ? context.allocate(context.device, bytes) : Allocation{};
    char* next = static_cast<char*>(memory_.data);
    ((arrays.pointer = arrays.count ? reinterpret_cast<T*>(next) : nullptr, next += arrays.bytes()),
     ...);
  }

  Workspace(const Workspace&) = delete;

  ~Workspace() {
    if (memory_.owner) {
      release_(memory_.owner);
    }
  }

 private:
  void (*release_)(void*);
  Allocation memory_;
};

// An array of no elements gets a null pointer.
template <class T>
Workspace::Array<T> array_of(T*& pointer, int64_t count) {
  return {pointer, count};
}

} // namespace mylib::cuda
