// The memory and threads that the CPU kernels are lent. The binding takes them from torch.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mylib::cpu {

constexpr int64_t kMaxTasks = 64;

struct Host {
  void* (*allocate)(size_t bytes);
  void (*release)(void* memory);
  // 1 inside a parallel loop.
  int64_t (*thread_count)();
  // Runs at most kMaxTasks tasks in parallel, and throws what one of them threw.
  void (*run_tasks)(
      int64_t count, void (*task)(int64_t index, const void* context), const void* context);
};

extern Host host;

} // namespace mylib::cpu
