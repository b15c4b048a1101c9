// mylib::kept_tokens. It is the `top_n` of token_logprobs, for rows that keep no more.
#include "ops/support/filters.h"

namespace mylib {
namespace {

at::Tensor kept_tokens(
    FilterArguments filters,
    const at::Tensor& logits,
    c10::SymInt max_kept,
    std::string_view on_invalid) {
  TokenLogprobsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_logits(logits);
  TORCH_SYM_CHECK(max_kept.sym_gt(0), "max_kept must be at least 1, but got ", max_kept);
  Batch batch(logits, logits.dim() - 1);
  filters.check(logits, batch, job);

  const at::Tensor tokens = batch.empty(max_kept, at::kLong);
  if (!logits.is_meta()) {
    const at::Tensor entropy = batch.empty(std::nullopt, at::kFloat);
    filters.fill(batch, job);
    job.take_tokens(nullptr, 0, max_kept.expect_int());
    job.wants_all_kept = true;
    job.entropies = entropy.mutable_data_ptr<float>();
    job.top_tokens = tokens.mutable_data_ptr<int64_t>();
    filters.raise_if_faulty(batch.run(job), logits);
  }
  return tokens;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<kept_tokens>(
      library, "kept_tokens(Tensor logits, SymInt max_kept, *, str on_invalid='assert') -> Tensor");
}

} // namespace mylib
