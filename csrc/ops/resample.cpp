// mylib::resample.
#include "ops/support/filters.h"
#include "ops/support/seeds.h"

namespace mylib {
namespace {

at::Tensor resample(
    const SeedArguments& seeds,
    const at::Tensor& weights,
    c10::SymInt num_samples,
    std::string_view method,
    bool log_weights,
    std::string_view on_invalid) {
  ResampleJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  job.are_logs = log_weights;
  job.is_stratified = parse_choice("method", method, {"systematic", "stratified"});
  check_rows_of_weights("weights", weights);
  check_num_samples(num_samples);
  // A symbolic count is checked when it has a value.
  const int64_t known = num_samples.maybe_as_int().value_or(0);
  TORCH_CHECK(known <= kMaxResampled, "num_samples must be at most 2**31, but is ", known);
  Batch batch(weights, weights.dim() - 1);
  seeds.check(batch);
  const at::Tensor indices = batch.empty(num_samples, at::kLong);
  if (!weights.is_meta()) {
    const OptionalTensor no_mask;
    FilterArguments{no_mask}.fill(batch, job);
    job.seeding = seeds.take(batch);
    job.draws = {indices.mutable_data_ptr<int64_t>(), num_samples.expect_int()};
    raise_if_faulty(batch.run(job), weights.scalar_type());
  }
  return indices;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<resample>(
      library,
      "resample(Tensor weights, SymInt num_samples, *, str method='systematic', bool "
      "log_weights=False, str on_invalid='assert') -> Tensor");
}

} // namespace mylib
