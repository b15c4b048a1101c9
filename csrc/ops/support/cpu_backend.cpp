// Binds the CPU kernels to torch: its allocator, threads, generator and choice of instruction set.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/library.h>

#include "cpu/support/runtime.h"
#include "ops/support/backend.h"

namespace mylib::cpu {

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

void* allocate(size_t bytes) {
  void* memory = c10::GetCPUAllocator()->raw_allocate(bytes);
  prefer_huge_pages(memory, bytes);
  return memory;
}

void release(void* memory) {
  c10::GetCPUAllocator()->raw_deallocate(memory);
}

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

int64_t thread_count() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_tasks(int64_t count, void (*task)(int64_t, const void*), const void* context) {
  // The shim would log an exception and return a code, so each is kept and thrown afterwards.
  std::exception_ptr errors[Parts::kMax];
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

namespace {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
};

InstructionSet choose_instruction_set() {
#ifdef __x86_64__
  const std::string capability = at::get_cpu_capability();
  if (capability == "AVX512") {
    return {"avx512", &avx512::kKernels};
  }
  if (capability == "AVX2") {
    return {"avx2", &avx2::kKernels};
  }
#endif
  return {"portable", &portable::kKernels};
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

TORCH_LIBRARY_IMPL(mylib, CPU, library) {
  backend_of(c10::DeviceType::CPU) = {choose_instruction_set().kernels, take_key};
  register_kernels(library);
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  library.def(
      "_instruction_set() -> str", [] { return std::string(choose_instruction_set().name); });
}

} // namespace mylib::cpu
