// One call's input, seen as a batch of rows.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "cpu/support/exact_arithmetic.h"
#include "ops/support/backend.h"
#include "ops/support/messages.h"

namespace mylib {

using OptionalTensor = std::optional<at::Tensor>;

enum class Numbers { kReal, kWhole };

// It keeps alive whatever its raw pointers point into, and makes the input's device current.
class Batch {
 public:
  Batch(const at::Tensor& input, int64_t category_axis);

  c10::Device device() const {
    return input_.device();
  }

  void check_indices(const char* name, const at::Tensor& tensor) const;
  // A scalar, or one for each row.
  void check_integers(const char* name, const OptionalTensor& tensor) const;
  // A setting may also broadcast, if it has at least the batch's rank.
  void check_setting(const char* name, const OptionalTensor& tensor, Numbers numbers) const;

  // The batch's shape, and then `last` if it is given.
  c10::SymDimVector shape(const std::optional<c10::SymInt>& last) const;
  at::Tensor empty(const std::optional<c10::SymInt>& last, at::ScalarType dtype) const {
    return empty_of(shape(last), dtype);
  }

  at::Tensor empty_of(c10::SymIntArrayRef sizes, at::ScalarType dtype) const;

  // The rest is for checked arguments that have data.
  at::Tensor aligned(const at::Tensor& tensor);
  Rows rows() {
    return rows_of(input_);
  }

  // Of a tensor with the batch's shape.
  Rows rows_of(const at::Tensor& input);
  // These two are of a tensor with one axis.
  Row flat_row(const at::Tensor& tensor);
  Indices indices_in_place(const at::Tensor& tensor);
  template <class T>
  const T* contiguous(const at::Tensor& tensor) {
    return aligned(keep(tensor.contiguous())).template const_data_ptr<T>();
  }

  // Contiguous.
  const int64_t* indices(const at::Tensor& tensor);
  PerRowInteger integers(int64_t constant, const OptionalTensor& tensor);
  PerRowNumber numbers(double constant, const OptionalTensor& tensor);

  template <class Job>
  Fault run(const Job& job) const {
    return job.rows.count == 0 ? Fault{} : backend_of(device().type()).kernels->run(job);
  }

 private:
  void check_device(const char* name, const at::Tensor& tensor) const;
  bool has_entry_per_row(const at::Tensor& tensor) const;
  at::Tensor keep(const at::Tensor& tensor);
  // A tensor's entries along one axis, with stride 0 if it has no axes.
  at::Tensor flattened(const at::Tensor& tensor, int64_t& stride);

  // So that the host checks and prints each value as the kernels see it.
  cpu::ExactArithmetic exact_;
  const at::Tensor& input_;
  int64_t axis_;
  c10::OptionalDeviceGuard guard_;
  c10::SmallVector<at::Tensor, 8> kept_;
};

} // namespace mylib
