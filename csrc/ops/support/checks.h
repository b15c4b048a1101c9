// Checks on the arguments that several operators take.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include "core/jobs/multinomial.h"
#include "core/tiles.h"
#include "ops/support/dtypes.h"

namespace mylib {

// The place of a keyword's value among those that it may have.
inline int parse_choice(
    const char* keyword, std::string_view given, c10::ArrayRef<std::string_view> choices) {
  const auto found = std::ranges::find(choices, given);
  TORCH_CHECK(
      found != choices.end(), keyword, " must be \"",
      c10::Join("\", \"", choices.slice(0, choices.size() - 1)), "\" or \"", choices.back(),
      "\", but got \"", given, "\"");
  return found - choices.begin();
}

// In the order of the enums.
constexpr std::string_view kOnInvalid[] = {"assert", "raise", "mask"};
constexpr std::string_view kOnShortfall[] = {"error", "pad", "fill"};

inline OnInvalid parse_on_invalid(std::string_view name, bool can_mask) {
  // on_shortfall has "error" for the same, so it is easily typed here.
  name = name == "error" ? "raise" : name;
  return OnInvalid(parse_choice("on_invalid", name, {kOnInvalid, can_mask ? 3u : 2u}));
}

inline OnShortfall parse_on_shortfall(std::string_view name) {
  return OnShortfall(parse_choice("on_shortfall", name, kOnShortfall));
}

// FSDP frees a tensor's storage and keeps its shape.
inline bool has_memory(const at::Tensor& tensor) {
  return tensor.is_meta() || !tensor.has_storage() || tensor.numel() == 0 ||
      at::detail::computeStorageNbytes(
          tensor.sizes(), tensor.strides(), tensor.element_size(), tensor.storage_offset()) <=
      tensor.storage().nbytes();
}

inline void check_memory(std::string_view name, const at::Tensor& tensor) {
  TORCH_CHECK(
      has_memory(tensor), name, " has shape ", tensor.sizes(), ", but its storage holds only ",
      tensor.storage().nbytes(), " bytes. It was freed or shrunk, as FSDP does with a parameter ",
      "between uses; pass it while it has its values");
}

inline void check_weights_dtype(const at::Tensor& weights) {
  TORCH_CHECK(
      dtype_of(weights.scalar_type()),
      "multinomial only supports floating-point dtypes for input (", dtype_names("and"),
      "), but got ", weights.scalar_type(), "; convert it with .float() or .double()");
}

inline void check_device(const char* name, const at::Tensor& tensor, const at::Tensor& input) {
  TORCH_CHECK(
      tensor.device() == input.device(), name, " must be on the input's device, ", input.device(),
      ", but is on ", tensor.device(), "; move it with .to()");
}

inline void check_integral(const char* prefix, const char* name, const at::Tensor& tensor) {
  TORCH_CHECK(
      at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false), prefix, name,
      " must hold integers, but got ", tensor.scalar_type(), "; convert it with .long()");
}

inline void check_one_axis(const char* name, const at::Tensor& tensor) {
  TORCH_CHECK(
      tensor.dim() == 1, name, " must be one-dimensional, but has shape ", tensor.sym_sizes());
}

inline void check_rank_1_or_2(const at::Tensor& weights, const char* remedy = "") {
  TORCH_CHECK(
      weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim, but got shape ",
      weights.sym_sizes(), remedy);
}

inline void check_num_samples(const c10::SymInt& num_samples) {
  TORCH_SYM_CHECK(
      num_samples.sym_gt(0),
      "cannot sample n_sample <= 0 samples: num_samples must be at least 1, but is ", num_samples);
}

inline void check_categories(const c10::SymInt& categories, int64_t limit) {
  TORCH_SYM_CHECK(
      categories.sym_gt(0),
      "a row needs at least one category, but the axis to sample from has size 0");
  // A symbolic size is checked when it has a value; a guard on it would narrow exported ranges.
  const int64_t known = categories.maybe_as_int().value_or(0);
  TORCH_CHECK(known <= limit, "a row may have at most ", limit, " categories, but got ", known);
}

// Along the last axis.
inline void check_rows_of_weights(const char* name, const at::Tensor& weights) {
  TORCH_CHECK(
      weights.dim() > 0, name, " must have a last axis for the categories, but is a scalar");
  check_weights_dtype(weights);
  check_categories(weights.sym_size(-1), kMaxCategories);
}

} // namespace mylib
