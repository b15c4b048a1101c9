// mylib::kept_mask and mylib::_kept_extents, which check the `kept` of the scoring functions.
#include <numeric>

#include "ops/support/filters.h"

namespace mylib {
namespace {

void check_sets(const at::Tensor& ids, const OptionalTensor& offsets, const Batch& batch) {
  const c10::SymDimVector rows = batch.shape(std::nullopt);
  batch.check_indices("kept", ids);
  TORCH_CHECK(
      ids.scalar_type() == at::kInt || ids.scalar_type() == at::kLong,
      "kept must be int32 or int64, but got ", ids.scalar_type(), "; convert it with .long()");
  if (!offsets) {
    TORCH_CHECK(
        ids.dim() == int64_t(rows.size()) + 1 && ids.sym_sizes().slice(0, rows.size()).equals(rows),
        "kept must have a set for each row (shape ", c10::SymIntArrayRef(rows),
        ") along one more axis, or be a pair (ids, offsets), but has shape ", ids.sym_sizes());
    return;
  }
  check_one_axis("the ids of kept", ids);
  check_one_axis("the offsets of kept", *offsets);
  batch.check_indices("the offsets of kept", *offsets);
  const c10::SymInt count =
      std::accumulate(rows.begin(), rows.end(), c10::SymInt(1), std::multiplies{});
  TORCH_SYM_CHECK(
      offsets->sym_size(0).sym_eq(count + 1), "the offsets of kept must be one more than the ",
      count, " row(s), but there are ", offsets->sym_size(0));
}

// Only the logits' shape and device count.
template <bool kWantsMasks>
at::Tensor kept_sets(
    const at::Tensor& logits,
    const at::Tensor& ids,
    const OptionalTensor& offsets,
    const OptionalTensor& mask,
    std::string_view on_invalid) {
  KeptSetsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_logits(logits);
  Batch batch(logits, logits.dim() - 1);
  check_sets(ids, offsets, batch);
  const FilterArguments filters = {mask};
  filters.check(logits, batch, job);

  const c10::SymInt words = (logits.sym_size(-1) + 31) / 32;
  const at::Tensor result =
      kWantsMasks ? batch.empty(words, at::kInt) : batch.empty(std::nullopt, at::kLong);
  if (!logits.is_meta()) {
    const at::Tensor spare = batch.empty_of({words}, at::kInt);
    filters.fill(batch, job);
    job.draws = {};
    job.ids = batch.indices_in_place(ids.flatten());
    job.id_count = ids.numel();
    job.offsets = offsets ? batch.indices_in_place(*offsets) : Indices{};
    job.spare_words = static_cast<uint32_t*>(spare.mutable_data_ptr());
    if (kWantsMasks) {
      job.packed_masks = static_cast<uint32_t*>(result.mutable_data_ptr());
    } else {
      job.extents = result.mutable_data_ptr<int64_t>();
    }
    raise_if_faulty(batch.run(job), logits.scalar_type());
  }
  return result;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  const std::string signature =
      "(Tensor logits, Tensor ids, Tensor? offsets=None, *, Tensor? mask=None, str "
      "on_invalid='assert') -> Tensor";
  define_operator<kept_sets<true>>(library, "kept_mask" + signature);
  define_operator<kept_sets<false>>(library, "_kept_extents" + signature);
}

} // namespace mylib
