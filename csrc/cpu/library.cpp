// The one file here that is not compiled for each instruction set.
#include "cpu/library.h"

#include <string_view>

namespace mylib::cpu {

namespace portable {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

Host host;

const Kernels* mylib_cpu_kernels(const char* instruction_set, const Host* given) {
  host = *given;
  const std::string_view name = instruction_set;
#ifdef __x86_64__
  if (name == "avx512") {
    return &avx512::kKernels;
  }
  if (name == "avx2") {
    return &avx2::kKernels;
  }
#endif
#ifdef __aarch64__
  return name == "neon" ? &neon::kKernels : nullptr;
#else
  return name == "portable" ? &portable::kKernels : nullptr;
#endif
}

} // namespace mylib::cpu
