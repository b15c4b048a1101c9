// One call's input, seen as a batch of rows.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include "cpu/support/exact_arithmetic.h"
#include "ops/support/backend.h"
#include "ops/support/checks.h"
#include "ops/support/messages.h"

namespace mylib {

using OptionalTensor = std::optional<at::Tensor>;

enum class PerRow { kInteger, kWholeSetting, kRealSetting };

// It keeps alive whatever its raw pointers point into, and makes the input's device current.
class Batch {
 public:
  Batch(const at::Tensor& input, int64_t category_axis) : input_(input), axis_(category_axis) {
    if (input.is_cuda()) {
      guard_.reset_device(input.device());
      const char* obstacle = cuda_backend().obstacle(input.get_device());
      TORCH_CHECK(!obstacle, obstacle);
    }
  }

  c10::Device device() const {
    return input_.device();
  }

  void check_indices(const char* name, const at::Tensor& tensor) const {
    check_integral("", name, tensor);
    check_device(name, tensor, input_);
  }

  // A scalar, or one for each row. A setting may also broadcast, if it has at least the batch's
  // rank.
  void check_per_row(const char* name, const OptionalTensor& given, PerRow kind) const {
    if (!given) {
      return;
    }
    const at::Tensor& tensor = *given;
    const at::ScalarType dtype = tensor.scalar_type();
    if (kind != PerRow::kRealSetting) {
      check_integral("a tensor ", name, tensor);
    }
    TORCH_CHECK(
        dtype_of(dtype) || at::isIntegralType(dtype, /*includeBool=*/false), "a tensor ", name,
        " must hold real numbers, but got ", dtype);
    if (!is_number(tensor)) {
      check_device(name, tensor, input_);
    }
    TORCH_CHECK(
        !(input_.is_cuda() && is_number(tensor) && cuda_backend().is_capturing()), name,
        " is a CPU tensor, so every replay of the CUDA graph that is being captured would use its "
        "present value; move it to ",
        input_.device());
    if (tensor.dim() == 0 || has_entry_per_row(tensor)) {
      return;
    }
    const c10::SymDimVector sizes = shape(std::nullopt);
    const int64_t rank = sizes.size();
    bool fits = kind != PerRow::kInteger;
    for (int64_t axis = 0; axis < tensor.dim() && fits; ++axis) {
      fits = (axis < rank && tensor.sym_size(axis) == sizes[axis]) || tensor.sym_size(axis) == 1;
    }
    std::string hint;
    for (int64_t axis = tensor.dim(); fits && axis < rank; ++axis) {
      hint += ", None";
    }
    TORCH_CHECK(
        fits && tensor.dim() >= rank, name, " must be a scalar, or have one entry per row (shape ",
        c10::SymIntArrayRef(sizes), "), but has shape ", tensor.sym_sizes(),
        fits ? c10::str("; ", name, tensor.dim() == 1 ? "[:" : "[...", hint, "] would broadcast")
             : "");
  }

  // The batch's shape, and then `last` if it is given.
  c10::SymDimVector shape(const std::optional<c10::SymInt>& last) const {
    c10::SymDimVector sizes(input_.sym_sizes());
    sizes.erase(sizes.begin() + axis_);
    if (last) {
      sizes.push_back(*last);
    }
    return sizes;
  }

  at::Tensor empty(const std::optional<c10::SymInt>& last, at::ScalarType dtype) const {
    return empty_of(shape(last), dtype);
  }

  at::Tensor empty_of(c10::SymIntArrayRef sizes, at::ScalarType dtype) const {
    if (!input_.is_cpu()) {
      return at::empty_symint(sizes, at::TensorOptions(dtype).device(input_.device()));
    }
    // Past the dispatcher, which would be a good part of a small call's time.
    at::Tensor tensor = at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), dtype);
    prefer_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
    return tensor;
  }

  // The rest is for checked arguments that have data.
  at::Tensor aligned(const at::Tensor& tensor) {
    // A file mapped at an odd offset can leave elements misaligned, which a kernel must not meet.
    return uintptr_t(tensor.const_data_ptr()) % tensor.element_size() ? keep(tensor.clone())
                                                                      : tensor;
  }

  Rows rows() {
    return rows_of(input_);
  }

  // Of a tensor with the batch's shape.
  Rows rows_of(const at::Tensor& given) {
    const at::Tensor input = aligned(given);
    const at::IntArrayRef sizes = input.sizes();
    const at::IntArrayRef strides = input.strides();
    Rows rows = {};
    rows.first = {
        input.const_data_ptr(), sizes[axis_], strides[axis_],
        dtype_of(input.scalar_type()).value_or(Dtype{})};
    rows.count = 1;
    for (int64_t axis = input.dim() - 1; axis >= 0; --axis) {
      if (axis == axis_ || sizes[axis] == 1) {
        continue;
      }
      const int64_t byte_stride = strides[axis] * input.element_size();
      const int last = rows.axes - 1;
      rows.count *= sizes[axis];
      if (last >= 0 && byte_stride == rows.sizes[last] * rows.byte_strides[last]) {
        rows.sizes[last] *= sizes[axis];
      } else if (rows.axes < Rows::kMaxAxes) {
        rows.sizes[rows.axes] = sizes[axis];
        rows.byte_strides[rows.axes++] = byte_stride;
      } else {
        return rows_of(keep(input.contiguous()));
      }
    }
    return rows;
  }

  // These two are of a tensor with one axis.
  Row flat_row(const at::Tensor& tensor) {
    const at::Tensor own = aligned(keep(tensor));
    return {own.const_data_ptr(), own.size(0), own.stride(0), *dtype_of(own.scalar_type())};
  }

  Indices indices_in_place(const at::Tensor& tensor) {
    const bool is_int32 = tensor.scalar_type() == at::kInt;
    const bool is_ready = is_int32 || tensor.scalar_type() == at::kLong;
    const at::Tensor own = aligned(keep(is_ready ? tensor : tensor.to(at::kLong)));
    return {own.const_data_ptr(), own.stride(0), is_int32};
  }

  template <class T = void>
  const T* contiguous(const at::Tensor& tensor) {
    return static_cast<const T*>(aligned(keep(tensor.contiguous())).const_data_ptr());
  }

  // Contiguous.
  const int64_t* indices(const at::Tensor& tensor) {
    return contiguous<int64_t>(tensor.scalar_type() == at::kLong ? tensor : tensor.to(at::kLong));
  }

  PerRowInteger integers(int64_t constant, const OptionalTensor& tensor) {
    PerRowInteger integer{uint64_t(constant)};
    if (tensor) {
      const bool is_long = tensor->scalar_type() == at::kLong;
      const at::Tensor flat = flattened(is_long ? *tensor : tensor->to(at::kLong), integer.stride);
      integer.data = flat.const_data_ptr<int64_t>();
    }
    return tensor && is_number(*tensor) ? PerRowInteger{integer.at(0)} : integer;
  }

  PerRowNumber numbers(double constant, const OptionalTensor& tensor) {
    if (!tensor) {
      return {constant};
    }
    PerRowNumber number;
    const std::optional<Dtype> dtype = dtype_of(tensor->scalar_type());
    const bool is_int32 = tensor->scalar_type() == at::kInt;
    const at::Tensor flat =
        flattened(dtype || is_int32 ? *tensor : tensor->to(at::kLong), number.entries.stride);
    number.entries.data = flat.const_data_ptr();
    number.entries.dtype = dtype.value_or(Dtype{});
    number.kind = dtype ? PerRowNumber::Kind::kFloats
        : is_int32      ? PerRowNumber::Kind::kInt32
                        : PerRowNumber::Kind::kInt64;
    return is_number(*tensor) ? PerRowNumber{number.at(0)} : number;
  }

  template <class Job>
  Fault run(const Job& job) const {
    return job.rows.count == 0 ? Fault{} : backend_of(device().type()).kernels->run(job);
  }

 private:
  // As in torch's own operators, a CPU tensor without axes counts as a number on any device.
  static bool is_number(const at::Tensor& tensor) {
    return tensor.dim() == 0 && tensor.is_cpu();
  }

  bool has_entry_per_row(const at::Tensor& tensor) const {
    const c10::SymDimVector sizes = shape(std::nullopt);
    c10::SymInt rows = 1;
    for (const c10::SymInt& size : sizes) {
      rows *= size;
    }
    return tensor.dim() == 1 ? tensor.sym_size(0) == rows : tensor.sym_sizes().equals(sizes);
  }

  at::Tensor keep(const at::Tensor& tensor) {
    return kept_.emplace_back(tensor);
  }

  // A tensor's entries along one axis, with stride 0 if it has no axes.
  at::Tensor flattened(const at::Tensor& tensor, int64_t& stride) {
    at::Tensor flat = tensor;
    if (tensor.dim() > 0 && !has_entry_per_row(tensor)) {
      const c10::SymDimVector sizes = shape(std::nullopt);
      flat = tensor.reshape(tensor.sizes().slice(0, sizes.size())).expand_symint(sizes);
    }
    flat = aligned(keep(flat.dim() > 1 ? flat.flatten() : flat));
    stride = flat.dim() == 0 ? 0 : flat.stride(0);
    return flat;
  }

  // So that the host checks and prints each value as the kernels see it.
  cpu::ExactArithmetic exact_;
  const at::Tensor& input_;
  int64_t axis_;
  c10::OptionalDeviceGuard guard_;
  c10::SmallVector<at::Tensor, 8> kept_;
};

} // namespace mylib
