// mylib::_draw_slice, with which WeightedRandomSampler draws one rank's part of a pass.
#include "ops/support/registry.h"

namespace mylib {
namespace {

// Draws number first, first + step, ... with replacement, from one row that counts as row `row_id`.
at::Tensor draw_slice(
    const at::Tensor& weights,
    int64_t count,
    int64_t first,
    int64_t step,
    int64_t seed,
    int64_t offset,
    int64_t row_id) {
  check_one_axis("weights", weights);
  check_rows_of_weights("weights", weights);
  check_num_samples(count);
  Batch batch(weights, 0);
  const at::Tensor samples = batch.empty(count, at::kLong);
  if (!weights.is_meta()) {
    MultinomialJob job;
    job.rows = batch.rows();
    job.on_invalid = OnInvalid::kRaise;
    job.seeding.seed.constant = seed;
    job.seeding.offset.constant = offset;
    job.seeding.row_id.constant = row_id;
    job.seeding.derive_shared_key();
    job.draws = {samples.mutable_data_ptr<int64_t>(), count, first, step};
    job.replacement = true;
    job.on_shortfall = OnShortfall::kError;
    raise_if_faulty(batch.run(job), weights.scalar_type());
  }
  return samples;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<draw_slice>(
      library,
      "_draw_slice(Tensor weights, int count, int first, int step, int seed, int offset, int "
      "row_id=0) -> Tensor");
}

} // namespace mylib
