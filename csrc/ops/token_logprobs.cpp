// mylib::token_logprobs.
#include "ops/support/derivatives.h"
#include "ops/support/filters.h"

namespace mylib {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> token_logprobs(
    FilterArguments filters,
    const at::Tensor& logits,
    const at::Tensor& tokens,
    c10::SymInt top_n,
    std::string_view on_invalid) {
  TokenLogprobsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_logits(logits);
  TORCH_SYM_CHECK(top_n.sym_ge(0), "top_n must be at least 0, but got ", top_n);
  Batch batch(logits, logits.dim() - 1);
  const bool has_several = check_tokens(tokens, batch);
  filters.check(logits, batch, job);

  const at::Tensor logprobs = batch.empty_of(tokens.sym_sizes(), at::kFloat);
  const at::Tensor ranks = batch.empty_of(tokens.sym_sizes(), at::kLong);
  const at::Tensor entropy = batch.empty(std::nullopt, at::kFloat);
  const at::Tensor top_tokens = batch.empty(top_n, at::kLong);
  const at::Tensor top_logprobs = batch.empty(top_n, at::kFloat);
  if (!logits.is_meta()) {
    filters.fill(batch, job);
    job.take_tokens(batch.indices(tokens), has_several ? tokens.size(-1) : 1, top_n.expect_int());
    job.logprobs = logprobs.mutable_data_ptr<float>();
    job.ranks = ranks.mutable_data_ptr<int64_t>();
    job.entropies = entropy.mutable_data_ptr<float>();
    job.top_tokens = top_tokens.mutable_data_ptr<int64_t>();
    job.top_logprobs = top_logprobs.mutable_data_ptr<float>();
    filters.raise_if_faulty(batch.run(job), logits);
  }
  return {logprobs, ranks, entropy, top_tokens, top_logprobs};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_differentiable_operator<token_logprobs>(
      library,
      "token_logprobs(Tensor logits, Tensor tokens, *, SymInt top_n=0, str on_invalid='assert') -> "
      "(Tensor logprobs, Tensor ranks, Tensor entropy, Tensor top_tokens, Tensor top_logprobs)");
}

} // namespace mylib
