// Launches one call's kernels, by its plan.
#pragma once

#include "core/faults.h"
#include "core/rows.h"
#include "cuda/support/device.h"

namespace mylib::cuda {

// Each operator's file defines this for its job.
template <class Job>
Fault run(const Job& job, const Context& context);

inline Problem problem_of(Operation operation, const Rows& rows, int64_t draws) {
  return {operation, rows.count, rows.length(), draws, rows.first.element_bytes()};
}

inline Grid warp_each(int64_t items, int threads) {
  return {divide_up(items, threads / kWarp), threads};
}

template <class Task>
Task task_of(void (*kernel)(Task));

// Note [One workspace]
// A call's code runs twice. The first time it launches nothing, and only adds up the arrays that it
// asks for. The second time they are cut from one allocation, with one memset for all the zeros.
class Launcher {
 public:
  const Card card;
  const Plan plan;

  Launcher(const Context& context, const Problem& problem)
      : card(enter_device(context.device)),
        plan(context.policy(problem, card)),
        context_(context) {}

  Launcher(Launcher&) = delete;

  ~Launcher() {
    if (workspace_.owner) {
      context_.release(workspace_.owner);
    }
  }

  // `serve` must ask for the same arrays both times. They last as long as the launcher.
  template <class Serve>
  void measure_and_run(Serve serve) {
    serve();
    const size_t zero_bytes = next_zeros_ - kAlignment;
    const size_t bytes = zero_bytes + next_array_ - kAlignment;
    workspace_ = bytes > 0 ? context_.allocate(context_.device, bytes) : Allocation{};
    next_zeros_ = uintptr_t(workspace_.data);
    next_array_ = next_zeros_ + zero_bytes;
    is_measuring_ = false;
    zero(static_cast<char*>(workspace_.data), zero_bytes);
    serve();
  }

  // These two give null for an array of no elements.
  template <class T>
  T* array(int64_t count) {
    return cut<T>(next_array_, count);
  }

  template <class T>
  T* zeros(int64_t count) {
    return cut<T>(next_zeros_, count);
  }

  template <class T>
  void zero(T* first, int64_t count) const {
    if (!is_measuring_ && count > 0) {
      zero_memory(first, count * sizeof(T), context_.stream);
    }
  }

  // With these two, few warps get a block each, and so a multiprocessor of their own.
  Grid thread_each_draw(int64_t draws) const {
    const int threads = draws <= plan.crew_blocks * kWarp ? kWarp : kThreads;
    return {lesser(divide_up(draws, threads), plan.max_draw_blocks), threads};
  }

  Grid warp_each_spread(int64_t items) const {
    return warp_each(items, items <= plan.crew_blocks ? kWarp : kTileThreads);
  }

  template <auto kKernel>
  void launch(Grid grid, const decltype(task_of(kKernel))& task) const {
    if (is_measuring_) {
      return;
    }
    grid.blocks = lesser(grid.blocks, plan.max_blocks);
#ifdef __CUDACC__
    launch_kernel(reinterpret_cast<const void*>(kKernel), grid, &task, card, context_.stream);
#else
    const emulator::Kernel kernel = {__PRETTY_FUNCTION__, [&] { kKernel(task); }};
    launch_kernel(&kernel, grid, &task, card, context_.stream);
#endif
  }

 private:
  static constexpr size_t kAlignment = 256;

  template <class T>
  static T* cut(uintptr_t& next, int64_t count) {
    const uintptr_t start = std::exchange(next, next + round_up(count * sizeof(T), kAlignment));
    return count > 0 ? reinterpret_cast<T*>(start) : nullptr;
  }

  const Context& context_;
  Allocation workspace_ = {};
  bool is_measuring_ = true;
  // Not 0 while measuring either, so that an array that is there is never null.
  uintptr_t next_zeros_ = kAlignment;
  uintptr_t next_array_ = kAlignment;
};

} // namespace mylib::cuda
