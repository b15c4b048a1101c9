// An `out` is checked before sampling and written after it, so a failed call leaves it as it was.
#pragma once

#include <ATen/core/Tensor.h>

namespace mylib {

void check_out(const at::Tensor& out, const at::Tensor& input);
at::Tensor& write_out(at::Tensor& out, const at::Tensor& samples);

} // namespace mylib
