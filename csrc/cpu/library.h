// What the CPU kernels' library exports.
#pragma once

#include "core/kernels.h"
#include "cpu/support/host.h"

namespace mylib::cpu {

// The kernels for "portable", "avx2", "avx512" or "neon", or null if this build has none by that
// name.
MYLIB_EXPORT const Kernels* mylib_cpu_kernels(const char* instruction_set, const Host* host);

} // namespace mylib::cpu
