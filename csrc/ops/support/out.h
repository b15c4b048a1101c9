// An `out` is checked before sampling and written after it, so a failed call leaves it as it was.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/Resize.h>

#include "ops/support/checks.h"

namespace mylib {

inline void check_out(const at::Tensor& out, const at::Tensor& input) {
  TORCH_CHECK(
      out.device() == input.device(),
      "multinomial arguments must have the same device, but the input is on ", input.device(),
      " and out is on ", out.device());
  TORCH_CHECK(
      out.scalar_type() == at::kLong, "multinomial expects Long tensor out, but got ",
      out.scalar_type());
  // While tracing, a tensor stands for one whose memory is not known yet.
  if (!at::isTensorSubclassLike(out)) {
    check_memory("out", out);
  }
}

inline at::Tensor& write_out(at::Tensor& out, const at::Tensor& samples) {
  at::native::resize_output_symint(out, samples.sym_sizes());
  // Torch's own check only finds a stride of 0. Here each axis must step over all the finer ones.
  for (int64_t axis = 0; axis < out.dim() && !out.is_contiguous(); ++axis) {
    c10::SymInt finer_extent = 0;
    for (int64_t other = 0; other < out.dim(); ++other) {
      if (other != axis && out.sym_stride(other) <= out.sym_stride(axis)) {
        finer_extent += (out.sym_size(other) - 1) * out.sym_stride(other);
      }
    }
    TORCH_CHECK(
        out.sym_size(axis) == 1 || out.sym_stride(axis) > finer_extent,
        "the elements of out must not overlap or interleave, but it has shape ", out.sym_sizes(),
        " and strides ", out.sym_strides(), "; pass a contiguous tensor");
  }
  return out.copy_(samples);
}

} // namespace mylib
