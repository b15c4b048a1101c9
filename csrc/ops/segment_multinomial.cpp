// mylib::segment_multinomial.
#include "ops/support/seeds.h"

namespace mylib {
namespace {

at::Tensor segment_multinomial(
    const SeedArguments& seeds,
    const at::Tensor& weights,
    const at::Tensor& ptr,
    c10::SymInt num_samples,
    bool replacement,
    const OptionalTensor& segments,
    std::string_view on_invalid,
    std::string_view on_shortfall) {
  SegmentJob job = {};
  job.replacement = replacement;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  job.on_shortfall = parse_on_shortfall(on_shortfall);
  check_one_axis("weights", weights);
  check_weights_dtype(weights);
  check_categories(weights.sym_size(0).max(1), kMaxCategories);
  check_one_axis("ptr", ptr);
  TORCH_SYM_CHECK(
      ptr.sym_size(0).sym_gt(0),
      "ptr must have one entry more than there are segments, but is empty; for no segments, pass "
      "[0]");
  if (segments) {
    check_one_axis("segments", *segments);
  }
  check_num_samples(num_samples);
  const c10::SymInt rows = segments ? segments->sym_size(0) : ptr.sym_size(0) - 1;
  const at::Tensor repeated = weights.expand_symint({rows, weights.sym_size(0)});
  Batch batch(repeated, 1);
  batch.check_indices("ptr", ptr);
  if (segments) {
    batch.check_indices("segments", *segments);
  }
  seeds.check(batch);

  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!weights.is_meta()) {
    job.rows.first = batch.flat_row(weights);
    job.rows.count = samples.size(0);
    job.ptr = batch.indices_in_place(ptr);
    job.segment_count = ptr.size(0) - 1;
    job.picked = segments ? batch.indices_in_place(*segments) : Indices{};
    job.seeding = seeds.take(batch);
    job.draws = {samples.mutable_data_ptr<int64_t>(), samples.size(1)};
    raise_if_faulty(batch.run(job), weights.scalar_type());
  }
  return samples;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<segment_multinomial>(
      library,
      "segment_multinomial(Tensor weights, Tensor ptr, SymInt num_samples, bool replacement=False, "
      "*, Tensor? segments=None, str on_invalid='assert', str on_shortfall='pad') -> Tensor");
}

} // namespace mylib
