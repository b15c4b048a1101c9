// mylib::filtered_log_softmax.
#include "ops/support/derivatives.h"
#include "ops/support/filters.h"

namespace mylib {
namespace {

at::Tensor filtered_log_softmax(
    FilterArguments filters, const at::Tensor& logits, std::string_view on_invalid) {
  LogSoftmaxJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  check_logits(logits);
  Batch batch(logits, logits.dim() - 1);
  filters.check(logits, batch, job);

  const at::Tensor logprobs = batch.empty(logits.sym_size(-1), at::kFloat);
  if (!logits.is_meta()) {
    filters.fill(batch, job);
    job.draws = {nullptr, job.length()};
    job.logprobs = logprobs.mutable_data_ptr<float>();
    filters.raise_if_faulty(batch.run(job), logits);
  }
  return logprobs;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_differentiable_operator<filtered_log_softmax>(
      library, "filtered_log_softmax(Tensor logits, *, str on_invalid='assert') -> Tensor");
}

} // namespace mylib
