// This instruction set's table of kernels.
#include "core/kernels.h"

#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {

// Made at compile time: code that ran at load time could use instructions that the CPU lacks.
extern constexpr Kernels kKernels([](const auto& job) -> Fault { return run(job); });

} // namespace mylib::cpu::MYLIB_ISA
