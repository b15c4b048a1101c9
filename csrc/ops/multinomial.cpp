#include <ATen/native/Resize.h>

#include "ops/support/arguments.h"

namespace mylib {

at::Tensor multinomial(
    const at::Tensor& input,
    c10::SymInt num_samples,
    bool replacement,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::optional<int64_t> dim,
    std::string_view on_invalid,
    std::string_view on_shortfall,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids) {
  MultinomialJob job;
  job.replacement = replacement;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  job.on_shortfall = parse_on_shortfall(on_shortfall);
  if (!dim) {
    check_rank_1_or_2(input, "; dim= names the category axis of any other rank");
  }
  check_weights_dtype(input);
  const int64_t axis = c10::maybe_wrap_dim(dim.value_or(-1), input.dim(), /*wrap_scalar=*/false);
  const c10::SymInt categories = input.sym_size(axis);
  check_num_samples(num_samples);
  if (!replacement) {
    TORCH_SYM_CHECK(
        num_samples.sym_le(categories),
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement, but got "
        "num_samples=",
        num_samples, " for ", categories, " categories");
  }
  check_categories(categories, kMaxCategories);
  Batch batch(input, axis);
  const SeedArguments seeds{generator, seed, offset, seed_tensor, offset_tensor, row_ids};
  batch.check(seeds);

  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!input.is_meta()) {
    job.rows = batch.rows();
    job.seeding = batch.seeding(seeds);
    job.draws = {samples.mutable_data_ptr<int64_t>(), num_samples.expect_int()};
    if (job.rows.count > 0) {
      raise_if_faulty(batch.kernels().multinomial(job), input.scalar_type());
    }
  }
  return axis == input.dim() - 1 ? samples : samples.movedim(-1, axis).contiguous();
}

at::Tensor draw_slice(
    const at::Tensor& weights,
    int64_t count,
    int64_t first,
    int64_t step,
    int64_t seed,
    int64_t offset,
    int64_t row_id) {
  TORCH_CHECK(
      weights.dim() == 1, "weights must have one axis, but have shape ", weights.sym_sizes());
  check_weights_dtype(weights);
  check_num_samples(count);
  check_categories(weights.sym_size(0), kMaxCategories);
  Batch batch(weights, 0);
  const at::Tensor samples = batch.empty(count, at::kLong);
  if (!weights.is_meta()) {
    MultinomialJob job;
    job.rows = batch.rows();
    job.on_invalid = OnInvalid::kRaise;
    job.seeding.seed.constant = seed;
    job.seeding.offset.constant = offset;
    job.seeding.row_id.constant = row_id;
    job.draws = {samples.mutable_data_ptr<int64_t>(), count, first, step};
    job.replacement = true;
    job.on_shortfall = OnShortfall::kError;
    raise_if_faulty(batch.kernels().multinomial(job), weights.scalar_type());
  }
  return samples;
}

void check_out(const at::Tensor& out, const at::Tensor& input) {
  TORCH_CHECK(
      out.device() == input.device(),
      "multinomial arguments must have the same device, but the input is on ", input.device(),
      " and out is on ", out.device());
  TORCH_CHECK(
      out.scalar_type() == at::kLong, "multinomial expects Long tensor out, but got ",
      out.scalar_type());
}

at::Tensor& write_out(at::Tensor& out, const at::Tensor& samples) {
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
        " and strides ", out.sym_strides());
  }
  return out.copy_(samples);
}

} // namespace mylib
