// mylib::log_prob_and_entropy and its backward pass. _logits/gradients.py ties them to autograd.
#include <ATen/ops/sort.h>

#include "ops/support/derivatives.h"
#include "ops/support/filters.h"

namespace mylib {
namespace {

constexpr int64_t kSummaryWidth = sizeof(RowSummary) / sizeof(double);

void check_like_result(
    const char* name,
    const OptionalTensor& tensor,
    c10::SymIntArrayRef shape,
    at::ScalarType dtype,
    const Batch& batch) {
  TORCH_CHECK(
      !tensor ||
          (tensor->sym_sizes().equals(shape) && tensor->scalar_type() == dtype &&
           tensor->device() == batch.device()),
      name, " must be ", dtype, " of shape ", shape, " on ", batch.device(),
      ", like that result of log_prob_and_entropy, but is ", tensor->scalar_type(), " of shape ",
      tensor->sym_sizes(), " on ", tensor->device());
}

} // namespace

std::tuple<at::Tensor, at::Tensor, at::Tensor> log_prob_and_entropy(
    FilterArguments filters,
    const at::Tensor& logits,
    const at::Tensor& tokens,
    std::optional<int64_t> ignore_index,
    bool allow_padding,
    const OptionalTensor& row_numbers,
    std::string_view on_invalid,
    bool summary_as_bits) {
  TokenLogprobsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_logits(logits);
  Batch batch(logits, logits.dim() - 1);
  const bool has_several = check_tokens(tokens, batch);
  check_like_result("row_numbers", row_numbers, batch.shape(std::nullopt), at::kLong, batch);
  filters.check(logits, batch, job);

  const at::Tensor logprobs = batch.empty_of(tokens.sym_sizes(), at::kFloat);
  const at::Tensor entropy = batch.empty(std::nullopt, at::kFloat);
  const at::Tensor summary = batch.empty(kSummaryWidth, summary_as_bits ? at::kLong : at::kDouble);
  if (!logits.is_meta()) {
    filters.fill(batch, job);
    job.take_tokens(batch.indices(tokens), has_several ? tokens.size(-1) : 1, 0);
    job.ignored = {ignore_index.has_value(), ignore_index.value_or(0)};
    job.allows_padding = allow_padding;
    job.row_numbers = row_numbers ? batch.indices(*row_numbers) : nullptr;
    job.logprobs = logprobs.mutable_data_ptr<float>();
    job.entropies = entropy.mutable_data_ptr<float>();
    job.summaries = static_cast<RowSummary*>(summary.mutable_data_ptr());
    filters.raise_if_faulty(batch.run(job), logits);
  }
  return {logprobs, entropy, summary};
}

at::Tensor log_prob_and_entropy_backward(
    const at::Tensor& logits,
    const at::Tensor& tokens,
    const at::Tensor& summary,
    const OptionalTensor& grad_logprobs,
    const OptionalTensor& grad_entropy,
    std::optional<int64_t> ignore_index,
    const OptionalTensor& mask) {
  LogitGradientJob job;
  check_logits(logits);
  Batch batch(logits, logits.dim() - 1);
  const bool has_several = check_tokens(tokens, batch);
  const at::ScalarType held_as = summary.scalar_type() == at::kLong ? at::kLong : at::kDouble;
  check_like_result("summary", summary, batch.shape(kSummaryWidth), held_as, batch);
  check_like_result("grad_logprobs", grad_logprobs, tokens.sym_sizes(), at::kFloat, batch);
  check_like_result("grad_entropy", grad_entropy, batch.shape(std::nullopt), at::kFloat, batch);
  const FilterArguments filters = {mask};
  filters.check(logits, batch, job);

  const at::Tensor gradient = batch.empty(logits.sym_size(-1), logits.scalar_type());
  if (!logits.is_meta()) {
    filters.fill(batch, job);
    job.draws = {};
    job.tokens_per_row = !grad_logprobs ? 0 : has_several ? tokens.size(-1) : 1;
    at::Tensor ordered = tokens;
    if (job.tokens_per_row > job.kMostUnsortedTokens) {
      at::Tensor order;
      std::tie(ordered, order) = at::sort(tokens.to(at::kLong), /*stable=*/true, -1, false);
      job.order = batch.indices(order);
    }
    job.tokens = batch.indices(ordered);
    job.ignored = {ignore_index.has_value(), ignore_index.value_or(0)};
    job.summaries = static_cast<const RowSummary*>(batch.contiguous(summary));
    job.logprob_gradients = grad_logprobs ? batch.contiguous<float>(*grad_logprobs) : nullptr;
    job.entropy_gradients = grad_entropy ? batch.contiguous<float>(*grad_entropy) : nullptr;
    job.gradients = gradient.mutable_data_ptr();
    batch.run(job);
  }
  return gradient;
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_differentiable_operator<log_prob_and_entropy>(
      library,
      "log_prob_and_entropy(Tensor logits, Tensor tokens, *, int? ignore_index=None, bool "
      "allow_padding=True, Tensor? row_numbers=None, str on_invalid='assert', bool "
      "summary_as_bits=False) -> (Tensor logprobs, "
      "Tensor entropy, Tensor summary)");
  define_operator<log_prob_and_entropy_backward>(
      library,
      "log_prob_and_entropy_backward(Tensor logits, Tensor tokens, Tensor summary, Tensor? "
      "grad_logprobs, Tensor? grad_entropy, *, int? ignore_index=None, Tensor? mask=None) -> "
      "Tensor");
}

} // namespace mylib
