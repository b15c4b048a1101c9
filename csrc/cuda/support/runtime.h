// What the CUDA kernels need from their surroundings. bind.cpp takes it from torch; the emulator in
// test/emulator has its own, and so runs the same kernels and the same choice of launch shapes.
#pragma once

#include <cstddef>

#include "core/jobs.h"

struct CUstream_st;

namespace mylib::cuda {

// All of these work on the current device and stream.
CUstream_st* current_stream();
void check_launch();
void* allocate(size_t bytes);
void release(void* memory);
void zero(void* memory, size_t bytes);
void check_can_synchronize();
void copy_to_host(void* to, const void* from, size_t bytes);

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
  explicit Workspace(Array<T>... arrays) {
    const size_t bytes = (arrays.bytes() + ...);
    memory_ = bytes ? static_cast<char*>(allocate(bytes)) : nullptr;
    char* next = memory_;
    ((arrays.pointer = arrays.count ? reinterpret_cast<T*>(next) : nullptr, next += arrays.bytes()),
     ...);
  }

  Workspace(const Workspace&) = delete;

  ~Workspace() {
    if (memory_) {
      release(memory_);
    }
  }

 private:
  char* memory_;
};

// An array of no elements gets a null pointer.
template <class T>
Workspace::Array<T> array_of(T*& pointer, int64_t count) {
  return {pointer, count};
}

// Zeroes a workspace's arrays from `first` up to, and without, `end`.
inline void zero_between(void* first, void* end) {
  zero(first, static_cast<char*>(end) - static_cast<char*>(first));
}

extern const Kernels kKernels;

} // namespace mylib::cuda
