#include "core/alias.h"

#include "ops/support/arguments.h"

namespace mylib {
namespace {

template <class T>
Matrix<T> matrix_of(const at::Tensor& table) {
  return {table.const_data_ptr<T>(), table.dim() == 2 ? table.stride(0) : 0, table.stride(-1)};
}

} // namespace

std::tuple<at::Tensor, at::Tensor> alias_setup(
    const at::Tensor& weights, std::string_view on_invalid) {
  AliasSetupJob job;
  job.on_invalid = parse_on_invalid(on_invalid, false);
  check_rank_1_or_2(weights);
  check_categories(weights.sym_size(-1), kMaxAliasCategories);
  const bool is_counts = at::isIntegralType(weights.scalar_type(), /*includeBool=*/true);
  const at::Tensor floats = is_counts ? weights.to(at::kDouble) : weights;
  check_weights_dtype(floats);

  Batch batch(floats, floats.dim() - 1);
  const at::Tensor aliases = batch.empty(floats.sym_size(-1), at::kLong);
  const at::Tensor shares = batch.empty(floats.sym_size(-1), at::kDouble);
  if (!floats.is_meta() && floats.numel() > 0) {
    job.rows = batch.rows();
    job.aliases = aliases.mutable_data_ptr<int64_t>();
    job.shares = shares.mutable_data_ptr<double>();
    raise_if_faulty(batch.kernels().alias_setup(job), floats.scalar_type());
  }
  return {aliases, shares};
}

at::Tensor alias_draw(
    const at::Tensor& q,
    const at::Tensor& J,
    c10::SymInt num_samples,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::string_view on_invalid,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids) {
  AliasDrawJob job;
  job.on_invalid = parse_on_invalid(on_invalid, false);
  constexpr const char* kOrder = "; alias_setup returns (J, q), and alias_draw takes (q, J)";
  TORCH_CHECK(
      q.scalar_type() == at::kDouble, "q must be float64, but got ", q.scalar_type(), kOrder);
  TORCH_CHECK(J.scalar_type() == at::kLong, "J must be int64, but got ", J.scalar_type(), kOrder);
  TORCH_CHECK(q.dim() == 1 || q.dim() == 2, "q must be 1 or 2 dim, but got shape ", q.sym_sizes());
  TORCH_CHECK(
      q.sym_sizes().equals(J.sym_sizes()), "q and J must have the same shape, but got ",
      q.sym_sizes(), " and ", J.sym_sizes());
  TORCH_CHECK(
      q.device() == J.device(), "q and J must be on the same device, but got ", q.device(), " and ",
      J.device());
  check_num_samples(num_samples);
  check_categories(q.sym_size(-1), kMaxAliasCategories);
  Batch batch(q, q.dim() - 1);
  const SeedArguments seeds{generator, seed, offset, seed_tensor, offset_tensor, row_ids};
  batch.check(seeds);

  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!q.is_meta()) {
    job.shares = matrix_of<double>(q);
    job.aliases = matrix_of<int64_t>(J);
    job.rows = q.dim() == 2 ? q.size(0) : 1;
    job.columns = q.size(-1);
    job.seeding = batch.seeding(seeds);
    job.draws = {samples.mutable_data_ptr<int64_t>(), num_samples.expect_int()};
    if (job.rows > 0) {
      raise_if_faulty(batch.kernels().alias_draw(job), at::kDouble);
    }
  }
  return samples;
}

} // namespace mylib
