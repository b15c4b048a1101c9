// Launches one call's kernels, by its plan.
#pragma once

#include "core/faults.h"
#include "core/rows.h"
#include "cuda/support/device.h"
#include "cuda/support/workspace.h"

namespace mylib::cuda {

// Each operator's file defines this for its job.
template <class Job>
Fault run(const Job& job, const Context& context);

inline Problem problem_of(Operation operation, const Rows& rows, int64_t draws) {
  const int element_bytes = rows.first.element_bytes();
  uint64_t boundaries =
      uintptr_t(rows.first.data) | rows.length() * element_bytes | kWideWeightBytes;
  for (const int64_t byte_stride : rows.byte_strides) {
    boundaries |= byte_stride;
  }
  const int alignment = rows.first.stride == 1 ? boundaries & -boundaries : 0;
  return {operation, rows.count, rows.length(), draws, element_bytes, alignment};
}

inline Grid warp_each(int64_t items, int threads) {
  return {divide_up(items, threads / kWarp), threads};
}

template <class Kernel>
struct TaskOf;

template <class Task>
struct TaskOf<void (*)(Task)> {
  using Type = Task;
};

struct Launcher : Context {
  Plan plan;

  Launcher(const Context& context, const Problem& problem)
      : Context(context), plan(context.policy(problem, enter_device(context.device))) {}

  Grid thread_each_draw(int64_t draws) const {
    return {lesser(divide_up(draws, kThreads), plan.max_draw_blocks), kThreads};
  }

  template <auto kKernel>
  void launch(Grid grid, const typename TaskOf<decltype(kKernel)>::Type& task) const {
    grid.blocks = lesser(grid.blocks, plan.max_blocks);
#ifdef __CUDACC__
    launch_kernel(reinterpret_cast<const void*>(kKernel), grid, &task, stream);
#else
    const emulator::Kernel kernel = {__PRETTY_FUNCTION__, [&] { kKernel(task); }};
    launch_kernel(&kernel, grid, &task, stream);
#endif
  }

  // Zeroes a workspace's arrays from `first` up to, and without, `end`.
  void zero_between(void* first, void* end) const {
    zero_memory(first, static_cast<char*>(end) - static_cast<char*>(first), stream);
  }
};

} // namespace mylib::cuda
