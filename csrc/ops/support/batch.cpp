#include "ops/support/batch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "ops/support/dtypes.h"

namespace mylib {

namespace {

// As in torch's own operators, a CPU tensor without axes counts as a number on any device.
bool is_number(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.is_cpu();
}

} // namespace

Batch::Batch(const at::Tensor& input, int64_t category_axis) : input_(input), axis_(category_axis) {
  if (input.is_cuda()) {
    guard_.reset_device(input.device());
    const char* obstacle = cuda_backend().obstacle(input.get_device());
    TORCH_CHECK(!obstacle, obstacle);
  }
}

c10::SymDimVector Batch::shape(const std::optional<c10::SymInt>& last) const {
  c10::SymDimVector sizes(input_.sym_sizes());
  sizes.erase(sizes.begin() + axis_);
  if (last) {
    sizes.push_back(*last);
  }
  return sizes;
}

at::Tensor Batch::empty(const std::optional<c10::SymInt>& last, at::ScalarType dtype) const {
  const c10::SymDimVector sizes = shape(last);
  if (!input_.is_cpu()) {
    return at::empty_symint(sizes, at::TensorOptions(dtype).device(input_.device()));
  }
  // Past the dispatcher, which would be a good part of a small call's time.
  at::Tensor tensor = at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), dtype);
  prefer_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

void Batch::check_per_row(const char* name, const at::Tensor& tensor) const {
  TORCH_CHECK(
      tensor.device() == input_.device() || is_number(tensor), name,
      " must be on the input's device, ", input_.device(), ", but is on ", tensor.device());
  if (tensor.dim() == 0) {
    return;
  }
  const c10::SymDimVector sizes = shape(std::nullopt);
  c10::SymInt rows = 1;
  for (const c10::SymInt& size : sizes) {
    rows *= size;
  }
  TORCH_CHECK(
      tensor.dim() == 1 ? tensor.sym_size(0) == rows : tensor.sym_sizes().equals(sizes), name,
      " must have no axes, or one entry a row (shape ", c10::SymIntArrayRef(sizes),
      "), but has shape ", tensor.sym_sizes());
}

Rows Batch::rows() {
  const at::IntArrayRef sizes = input_.sizes();
  const at::IntArrayRef strides = input_.strides();
  Rows rows = {};
  rows.first = {
      input_.const_data_ptr(), sizes[axis_], strides[axis_], *dtype_of(input_.scalar_type())};
  rows.count = 1;
  // A file mapped at an odd offset can leave elements misaligned, which vector code must not
  // assume.
  if (uintptr_t(rows.first.data) % input_.element_size() != 0) {
    return Batch(kept_.emplace_back(input_.clone()), axis_).rows();
  }
  for (int64_t axis = input_.dim() - 1; axis >= 0; --axis) {
    if (axis == axis_ || sizes[axis] == 1) {
      continue;
    }
    const int64_t byte_stride = strides[axis] * input_.element_size();
    const int last = rows.axes - 1;
    rows.count *= sizes[axis];
    if (last >= 0 && byte_stride == rows.sizes[last] * rows.byte_strides[last]) {
      rows.sizes[last] *= sizes[axis];
    } else if (rows.axes < Rows::kMaxAxes) {
      rows.sizes[rows.axes] = sizes[axis];
      rows.byte_strides[rows.axes++] = byte_stride;
    } else {
      return Batch(kept_.emplace_back(input_.contiguous()), axis_).rows();
    }
  }
  return rows;
}

const at::Tensor& Batch::flattened(const at::Tensor& tensor, int64_t& stride) {
  const at::Tensor& flat = kept_.emplace_back(tensor.dim() > 1 ? tensor.flatten() : tensor);
  stride = flat.dim() == 0 ? 0 : flat.stride(0);
  return flat;
}

PerRowInteger Batch::integers(int64_t constant, const OptionalTensor& tensor) {
  PerRowInteger integer{uint64_t(constant)};
  if (tensor && is_number(*tensor)) {
    integer.constant += *tensor->const_data_ptr<int64_t>();
  } else if (tensor) {
    integer.data = flattened(*tensor, integer.stride).const_data_ptr<int64_t>();
  }
  return integer;
}

PerRowNumber Batch::numbers(double constant, const OptionalTensor& tensor) {
  if (!tensor) {
    return {constant};
  }
  PerRowNumber number;
  const std::optional<Dtype> dtype = dtype_of(tensor->scalar_type());
  const bool is_int32 = tensor->scalar_type() == at::kInt;
  const at::Tensor& flat =
      flattened(dtype || is_int32 ? *tensor : tensor->to(at::kLong), number.entries.stride);
  number.entries.data = flat.const_data_ptr();
  number.entries.dtype = dtype.value_or(Dtype{});
  number.kind = dtype ? PerRowNumber::Kind::kFloats
      : is_int32      ? PerRowNumber::Kind::kInt32
                      : PerRowNumber::Kind::kInt64;
  return is_number(*tensor) ? PerRowNumber{number.at(0)} : number;
}

} // namespace mylib
