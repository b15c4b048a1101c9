// mylib::alias_setup.
#include "core/alias.h"
#include "ops/support/registry.h"

namespace mylib {
namespace {

std::tuple<at::Tensor, at::Tensor> alias_setup(
    const at::Tensor& weights, std::string_view on_invalid, bool q_as_bits) {
  AliasSetupJob job;
  job.on_invalid = parse_on_invalid(on_invalid, false);
  check_rank_1_or_2(weights);
  check_categories(weights.sym_size(-1), kMaxAliasCategories);
  const bool is_counts = at::isIntegralType(weights.scalar_type(), /*includeBool=*/true);
  const at::Tensor floats = is_counts ? weights.to(at::kDouble) : weights;
  check_weights_dtype(floats);

  Batch batch(floats, floats.dim() - 1);
  const at::Tensor aliases = batch.empty(floats.sym_size(-1), at::kLong);
  const at::Tensor shares = batch.empty(floats.sym_size(-1), q_as_bits ? at::kLong : at::kDouble);
  if (!floats.is_meta() && floats.numel() > 0) {
    job.rows = batch.rows();
    job.aliases = aliases.mutable_data_ptr<int64_t>();
    job.shares = static_cast<double*>(shares.mutable_data_ptr());
    raise_if_faulty(batch.run(job), floats.scalar_type());
  }
  return {aliases, shares};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<alias_setup>(
      library,
      "alias_setup(Tensor weights, *, str on_invalid='assert', bool q_as_bits=False) -> (Tensor J, "
      "Tensor q)");
}

} // namespace mylib
