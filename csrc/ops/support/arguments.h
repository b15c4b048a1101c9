// Checks on the arguments that the operators share, and their passage to raw pointers.
#pragma once

#include <c10/core/DeviceGuard.h>

#include "ops/operators.h"
#include "ops/support/backend.h"
#include "ops/support/messages.h"

namespace mylib {

OnInvalid parse_on_invalid(std::string_view name, bool can_mask);
OnShortfall parse_on_shortfall(std::string_view name);

bool is_supported_float(const at::Tensor& tensor);
void check_weights_dtype(const at::Tensor& weights);
void check_rank_1_or_2(const at::Tensor& weights, const char* remedy = "");
void check_num_samples(const c10::SymInt& num_samples);
void check_categories(const c10::SymInt& categories, int64_t limit);

struct SeedArguments {
  const std::optional<at::Generator>& generator;
  const std::optional<c10::SymInt>& seed;
  const c10::SymInt& offset;
  const OptionalTensor& seed_tensor;
  const OptionalTensor& offset_tensor;
  const OptionalTensor& row_ids;
};

// One call's input, seen as a batch of rows. It keeps alive whatever its raw pointers point into,
// and makes the input's device current.
class Batch {
 public:
  Batch(const at::Tensor& input, int64_t category_axis);

  void check_per_row(const char* name, const at::Tensor& tensor) const;
  void check(const SeedArguments& arguments) const;

  // The batch's shape, and then `last` if it is given.
  c10::SymDimVector shape(const std::optional<c10::SymInt>& last) const;
  at::Tensor empty(const std::optional<c10::SymInt>& last, at::ScalarType dtype) const;

  // The rest is for checked arguments that have data.
  const Kernels& kernels() const;
  Rows rows();
  Seeding seeding(const SeedArguments& arguments);
  PerRowNumber setting(double constant, const OptionalTensor& tensor);

 private:
  // A tensor's entries along one axis, with stride 0 if it has no axes.
  const at::Tensor& flattened(const at::Tensor& tensor, int64_t& stride);
  PerRowInteger per_row(int64_t constant, const OptionalTensor& tensor);

  const at::Tensor& input_;
  int64_t axis_;
  c10::OptionalDeviceGuard guard_;
  c10::SmallVector<at::Tensor, 8> kept_;
};

} // namespace mylib
