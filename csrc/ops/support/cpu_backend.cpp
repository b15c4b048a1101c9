// Binds the CPU kernels to torch: its allocator, threads, generator and choice of instruction set.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/library.h>

#include "cpu/library.h"
#include "ops/support/backend.h"

namespace mylib {

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage) {
    const uintptr_t start = round_up(uintptr_t(memory), kHugePage);
    const uintptr_t end = (uintptr_t(memory) + bytes) / kHugePage * kHugePage;
    // Only advice: a refusal changes nothing but speed.
    madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
  }
#endif
}

namespace cpu {
namespace {

void* allocate(size_t bytes) {
  void* memory = c10::GetCPUAllocator()->raw_allocate(bytes);
  prefer_huge_pages(memory, bytes);
  return memory;
}

void release(void* memory) {
  c10::GetCPUAllocator()->raw_deallocate(memory);
}

int64_t thread_count() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* context) {
  // The shim would log an exception and return a code, so each is kept and thrown afterwards.
  std::exception_ptr errors[kMaxTasks];
  auto guarded = [&](int64_t index) {
    try {
      task(index, context);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  };
  // Unlike at::parallel_for, which is inline, this uses torch's threads without OpenMP flags here.
  const auto run = [](int64_t begin, int64_t end, void* self) {
    for (int64_t index = begin; index < end; ++index) {
      (*static_cast<decltype(guarded)*>(self))(index);
    }
  };
  TORCH_CHECK(torch_parallel_for(0, count, 1, run, &guarded) == AOTI_TORCH_SUCCESS);
  for (int64_t index = 0; index < count; ++index) {
    if (errors[index]) {
      std::rethrow_exception(errors[index]);
    }
  }
}

constexpr Host kTorchHost = {allocate, release, thread_count, run_tasks};

const char* instruction_set() {
#ifdef __aarch64__
  return "neon";
#else
  const std::string capability = at::get_cpu_capability();
  return capability == "AVX512" ? "avx512" : capability == "AVX2" ? "avx2" : "portable";
#endif
}

Seeding take_key(const std::optional<at::Generator>& given) {
  auto* generator = at::check_generator<at::CPUGeneratorImpl>(
      given ? *given : at::detail::getDefaultCPUGenerator());
  Seeding seeding{Domain::kGenerator};
  const std::lock_guard lock(generator->mutex_);
  seeding.seed.constant = generator->random64();
  seeding.offset.constant = generator->random64();
  return seeding;
}

} // namespace
} // namespace cpu

Backend& cpu_backend() {
  static Backend backend = {
      cpu::mylib_cpu_kernels(cpu::instruction_set(), &cpu::kTorchHost), cpu::take_key,
      [](int) -> const char* { return nullptr; }};
  return backend;
}

// Lets the emulator, and the sweep of launch plans, stand in for a device's kernels.
MYLIB_EXPORT const Kernels** mylib_kernels_slot(bool is_cuda) {
  return &(is_cuda ? cuda_backend() : cpu_backend()).kernels;
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  library.def("_prefer_huge_pages(Tensor fresh) -> ()", [](const at::Tensor& fresh) {
    prefer_huge_pages(fresh.mutable_data_ptr(), fresh.nbytes());
  });
  library.def("_instruction_set() -> str", [] { return std::string(cpu::instruction_set()); });
}

} // namespace mylib
