// mylib::multinomial_counts.
#include "ops/support/seeds.h"

namespace mylib {

at::Tensor multinomial_counts(
    const SeedArguments& seeds,
    const at::Tensor& input,
    c10::SymInt total_count,
    std::string_view on_invalid,
    const OptionalTensor& total_count_tensor) {
  CountsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_rows_of_weights("input", input);
  // A symbolic total is checked when it has a value.
  const int64_t known = total_count.maybe_as_int().value_or(0);
  TORCH_CHECK(
      known >= 0 && known <= kMaxTotalCount, headline({Cause::kBadTotalCount}), ", but got ",
      known);
  TORCH_CHECK(
      !total_count_tensor || known == 0, "pass total_count or total_count_tensor, not both");
  Batch batch(input, input.dim() - 1);
  batch.check_per_row("total_count", total_count_tensor, PerRow::kInteger);
  seeds.check(batch);
  const at::Tensor counts = batch.empty(input.sym_size(-1), at::kLong);
  if (!input.is_meta()) {
    job.rows = batch.rows();
    job.seeding = seeds.take(batch);
    job.totals = batch.integers(total_count.expect_int(), total_count_tensor);
    job.draws = {counts.mutable_data_ptr<int64_t>(), job.length()};
    raise_if_faulty(batch.run(job), input.scalar_type());
  }
  return counts;
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<multinomial_counts>(
      library,
      "multinomial_counts(Tensor input, SymInt total_count, *, str on_invalid='assert', Tensor? "
      "total_count_tensor=None) -> Tensor");
}

} // namespace mylib
