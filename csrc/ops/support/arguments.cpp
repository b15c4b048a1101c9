#include "ops/support/arguments.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "cpu/support/runtime.h"

namespace mylib {
namespace {

Dtype dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return Dtype::kFloat32;
    case at::kBFloat16:
      return Dtype::kBFloat16;
    case at::kHalf:
      return Dtype::kFloat16;
    default:
      return Dtype::kFloat64;
  }
}

// As in torch's own operators, a CPU tensor without axes counts as a number on any device.
bool is_number(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.is_cpu();
}

} // namespace

Backend& backend_of(c10::DeviceType type) {
  static Backend cpu;
  static Backend cuda;
  return type == c10::DeviceType::CUDA ? cuda : cpu;
}

OnInvalid parse_on_invalid(std::string_view name, bool can_mask) {
  if (name == "assert") {
    return OnInvalid::kAssert;
  }
  if (name == "raise") {
    return OnInvalid::kRaise;
  }
  const char* options = can_mask ? R"("assert", "raise" or "mask")" : R"("assert" or "raise")";
  TORCH_CHECK(
      can_mask && name == "mask", "on_invalid must be ", options, ", but got \"", name, "\"");
  return OnInvalid::kMask;
}

OnShortfall parse_on_shortfall(std::string_view name) {
  if (name == "error") {
    return OnShortfall::kError;
  }
  if (name == "pad") {
    return OnShortfall::kPad;
  }
  TORCH_CHECK(
      name == "fill", R"(on_shortfall must be "error", "pad" or "fill", but got ")", name, "\"");
  return OnShortfall::kFill;
}

bool is_supported_float(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return type == at::kFloat || type == at::kBFloat16 || type == at::kHalf || type == at::kDouble;
}

void check_weights_dtype(const at::Tensor& weights) {
  TORCH_CHECK(
      is_supported_float(weights),
      "multinomial only supports floating-point dtypes for input (float16, bfloat16, float32 and "
      "float64), but got ",
      weights.scalar_type());
}

void check_rank_1_or_2(const at::Tensor& weights, const char* remedy) {
  TORCH_CHECK(
      weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim, but got shape ",
      weights.sym_sizes(), remedy);
}

void check_num_samples(const c10::SymInt& num_samples) {
  TORCH_SYM_CHECK(
      num_samples.sym_gt(0),
      "cannot sample n_sample <= 0 samples, but got num_samples=", num_samples);
}

void check_categories(const c10::SymInt& categories, int64_t limit) {
  TORCH_SYM_CHECK(categories.sym_gt(0), "a row needs at least one category, but got 0");
  // A symbolic size is checked when it has a value; a guard on it would narrow exported ranges.
  const int64_t known = categories.maybe_as_int().value_or(0);
  TORCH_CHECK(known <= limit, "a row may have at most ", limit, " categories, but got ", known);
}

Batch::Batch(const at::Tensor& input, int64_t category_axis) : input_(input), axis_(category_axis) {
  if (input.is_cuda()) {
    guard_.reset_device(input.device());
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
  cpu::prefer_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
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

void Batch::check(const SeedArguments& arguments) const {
  const bool is_seeded = arguments.seed || arguments.seed_tensor;
  TORCH_CHECK(!(arguments.seed && arguments.seed_tensor), "pass seed or seed_tensor, not both");
  TORCH_CHECK(!(is_seeded && arguments.generator), "pass seed or generator, not both");
  TORCH_CHECK(
      is_seeded || !arguments.offset_tensor, "offset needs a seed, but got a tensor and no seed");
  TORCH_CHECK(
      is_seeded || arguments.offset == 0, "offset needs a seed, but got offset=", arguments.offset,
      " and no seed");
  TORCH_CHECK(
      !arguments.generator || input_.is_meta() ||
          arguments.generator->device().type() == input_.device().type(),
      "Expected a '", input_.device().type(), "' device type for generator but found '",
      arguments.generator->device().type(), "'");
  const auto check_integers = [&](const char* name, const OptionalTensor& tensor) {
    if (tensor) {
      TORCH_CHECK(
          tensor->scalar_type() == at::kLong, "a tensor ", name, " must be int64, but got ",
          tensor->scalar_type());
      check_per_row(name, *tensor);
    }
  };
  check_integers("seed", arguments.seed_tensor);
  check_integers("offset", arguments.offset_tensor);
  check_integers("row_ids", arguments.row_ids);
}

const Kernels& Batch::kernels() const {
  return *backend_of(input_.device().type()).kernels;
}

Rows Batch::rows() {
  const at::IntArrayRef sizes = input_.sizes();
  const at::IntArrayRef strides = input_.strides();
  Rows rows = {};
  rows.first = {input_.const_data_ptr(), sizes[axis_], strides[axis_], dtype_of(input_)};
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

PerRowInteger Batch::per_row(int64_t constant, const OptionalTensor& tensor) {
  PerRowInteger integer{uint64_t(constant)};
  if (tensor && is_number(*tensor)) {
    integer.constant += *tensor->const_data_ptr<int64_t>();
  } else if (tensor) {
    integer.data = flattened(*tensor, integer.stride).const_data_ptr<int64_t>();
  }
  return integer;
}

Seeding Batch::seeding(const SeedArguments& arguments) {
  Seeding seeding;
  if (arguments.seed || arguments.seed_tensor) {
    seeding.seed =
        per_row(arguments.seed ? arguments.seed->expect_int() : 0, arguments.seed_tensor);
    seeding.offset = per_row(arguments.offset.expect_int(), arguments.offset_tensor);
  } else {
    seeding = backend_of(input_.device().type()).take_key(arguments.generator);
  }
  const bool has_own_seeds = arguments.seed_tensor && arguments.seed_tensor->dim() > 0;
  seeding.row_id = per_row(0, arguments.row_ids);
  seeding.row_step = has_own_seeds || arguments.row_ids ? 0 : 1;
  return seeding;
}

PerRowNumber Batch::setting(double constant, const OptionalTensor& tensor) {
  if (!tensor) {
    return {constant};
  }
  PerRowNumber setting;
  const bool is_native = is_supported_float(*tensor) || tensor->scalar_type() == at::kInt;
  const at::Tensor& flat =
      flattened(is_native ? *tensor : tensor->to(at::kLong), setting.entries.stride);
  setting.entries.data = flat.const_data_ptr();
  setting.entries.dtype = dtype_of(flat);
  setting.kind = is_supported_float(flat) ? PerRowNumber::Kind::kFloats
      : flat.scalar_type() == at::kInt    ? PerRowNumber::Kind::kInt32
                                          : PerRowNumber::Kind::kInt64;
  return is_number(*tensor) ? PerRowNumber{setting.at(0)} : setting;
}

} // namespace mylib
