// mylib::alias_draw.
#include <ATen/core/LegacyTypeDispatch.h>

#include "core/alias.h"
#include "ops/support/seeds.h"

namespace mylib {

at::Tensor alias_draw(
    const SeedArguments& seeds,
    const at::Tensor& given,
    const at::Tensor& J,
    c10::SymInt num_samples,
    std::string_view on_invalid,
    bool q_as_bits) {
  // TorchScript cannot trace a view as another dtype, so an AliasTable leaves that to this
  // function.
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const at::Tensor q = q_as_bits ? given.view(at::kDouble) : given;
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
  check_device("J", J, q);
  check_num_samples(num_samples);
  check_categories(q.sym_size(-1), kMaxAliasCategories);
  Batch batch(q, q.dim() - 1);
  seeds.check(batch);

  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!q.is_meta()) {
    job.rows = batch.rows();
    const at::Tensor aliases = batch.aligned(J);
    job.aliases = aliases.const_data_ptr<int64_t>();
    job.alias_row_stride = aliases.dim() == 2 ? aliases.stride(0) : 0;
    job.alias_stride = aliases.stride(-1);
    job.seeding = seeds.take(batch);
    job.draws = {samples.mutable_data_ptr<int64_t>(), num_samples.expect_int()};
    raise_if_faulty(batch.run(job), at::kDouble);
  }
  return samples;
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<alias_draw>(
      library,
      "alias_draw(Tensor q, Tensor J, SymInt num_samples, *, str on_invalid='assert', bool "
      "q_as_bits=False) -> Tensor");
}

} // namespace mylib
