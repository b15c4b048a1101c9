// Runs a block's threads as fibers. swapcontext makes a system call, so it only starts each fiber.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

constexpr unsigned kMaxThreads = 1024;
constexpr size_t kStackBytes = 1 << 16;

// Words alternate between two sets, so the next meeting cannot overwrite one that is being read.
struct Meeting {
  unsigned round = 0;
  std::vector<unsigned> waiting;
  uint32_t words[2][kMaxThreads];
};

struct Fiber {
  jmp_buf place;
  std::unique_ptr<char[]> stack;
  bool has_awaited;
};

Fiber fibers[kMaxThreads];
jmp_buf scheduler;
std::vector<unsigned> ready;
Meeting block;
Meeting warps[kMaxThreads / 32];
const std::function<void()>* current_kernel;
unsigned finished;
std::vector<char> shared;

__attribute__((noinline)) void suspend() {
  if (_setjmp(fibers[threadIdx.x].place) == 0) {
    _longjmp(scheduler, 1);
  }
}

void fiber_main() {
  while (true) {
    fibers[threadIdx.x].has_awaited = false;
    (*current_kernel)();
    if (!fibers[threadIdx.x].has_awaited) {
      fail("a kernel did not call await_earlier_kernels()");
    }
    ++finished;
    suspend();
  }
}

__attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler) != 0) {
    return;
  }
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.stack) {
    _longjmp(fiber.place, 1);
  }
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

const uint32_t* meet(Meeting& meeting, unsigned size, uint32_t word) {
  uint32_t* words = meeting.words[meeting.round % 2];
  words[threadIdx.x % size] = word;
  meeting.waiting.push_back(threadIdx.x);
  if (meeting.waiting.size() == size) {
    ready.insert(ready.end(), meeting.waiting.begin(), meeting.waiting.end());
    meeting.waiting.clear();
    ++meeting.round;
  }
  suspend();
  return words;
}

} // namespace

const uint32_t* meet_block(uint32_t word) {
  return meet(block, blockDim.x, word);
}

const uint32_t* meet_warp(uint32_t word) {
  return meet(warps[threadIdx.x / 32], 32, word);
}

void fail(const char* problem) {
  std::fprintf(stderr, "emulator: %s\n", problem);
  std::abort();
}

void await_earlier_kernels() {
  fibers[threadIdx.x].has_awaited = true;
}

void yield() {
  ready.push_back(threadIdx.x);
  suspend();
}

char* dynamic_shared() {
  return shared.data();
}

void run(const Kernel& kernel, unsigned blocks, unsigned threads, size_t shared_bytes) {
  if (blocks == 0 || threads == 0 || threads % 32 != 0 || threads > kMaxThreads ||
      shared_bytes > 48 << 10) {
    fail("invalid launch configuration");
  }
  static std::minstd_rand shuffler;
  current_kernel = &kernel.body;
  gridDim.x = blocks;
  blockDim.x = threads;
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shuffler);
  for (const unsigned index : order) {
    blockIdx.x = index;
    shared.assign(shared_bytes, 0x7b);
    finished = 0;
    ready.resize(threads);
    std::iota(ready.begin(), ready.end(), 0);
    while (!ready.empty()) {
      std::swap(ready[uint64_t(shuffler()) * ready.size() >> 31], ready.back());
      const unsigned thread = ready.back();
      ready.pop_back();
      resume(thread);
    }
    if (finished != threads) {
      fail("some threads wait at a barrier or shuffle that the others never reach");
    }
  }
}

} // namespace emulator
