// mylib::verify_draft.
#include "ops/support/filters.h"
#include "ops/support/seeds.h"

namespace mylib {
namespace {

void check_draft(const at::Tensor& logits, const at::Tensor& tokens, const OptionalTensor& probs) {
  const c10::SymInt shape[] = {logits.sym_size(0), logits.sym_size(1) - 1, logits.sym_size(2)};
  const c10::SymIntArrayRef wanted(shape);
  TORCH_CHECK(
      tokens.sym_sizes().equals(wanted.slice(0, 2)), "for logits of shape ", logits.sym_sizes(),
      ", draft_tokens must have shape ", wanted.slice(0, 2), ", but has shape ",
      tokens.sym_sizes());
  if (!probs) {
    return;
  }
  // A smaller model's vocabulary may lack the target's padding.
  TORCH_CHECK(
      probs->dim() == 3 && probs->sym_sizes().slice(0, 2).equals(wanted.slice(0, 2)) &&
          probs->sym_size(2) > 0 && probs->sym_size(2) <= wanted[2],
      "for logits of shape ", logits.sym_sizes(), ", draft_probs must have shape ", wanted,
      " or a shorter last axis, but has shape ", probs->sym_sizes());
  TORCH_CHECK(
      dtype_of(probs->scalar_type()), "draft_probs must be ", dtype_names("or"), ", but got ",
      probs->scalar_type());
  check_device("draft_probs", *probs, logits);
}

std::tuple<at::Tensor, at::Tensor> verify_draft(
    FilterArguments filters,
    const SeedArguments& seeds,
    const at::Tensor& logits,
    const at::Tensor& draft_tokens,
    const OptionalTensor& draft_probs,
    std::string_view on_invalid) {
  VerifyJob job;
  job.on_invalid = job.target.on_invalid = parse_on_invalid(on_invalid, true);
  TORCH_CHECK(
      logits.dim() == 3 && logits.sym_size(1) > 0,
      "logits must have shape [sequences, drafted tokens + 1, vocabulary], but have shape ",
      logits.sym_sizes());
  check_logits(logits);
  Batch positions(logits, 2);
  positions.check_indices("draft_tokens", draft_tokens);
  check_draft(logits, draft_tokens, draft_probs);
  const at::Tensor first_position = logits.select(1, 0);
  Batch sequences(first_position, 1);
  seeds.check(sequences);
  for (OptionalTensor& setting : filters.tensors) {
    if (setting && setting->dim() == 1) {
      setting = setting->unsqueeze(1);
    }
  }
  filters.check(logits, positions, job.target);

  const at::Tensor tokens = positions.empty(std::nullopt, at::kLong);
  const at::Tensor accepted = sequences.empty(std::nullopt, at::kLong);
  if (!logits.is_meta()) {
    filters.fill(positions, job.target);
    job.target.draws = {};
    job.rows = sequences.rows();
    job.seeding = seeds.take(sequences);
    job.draws = {nullptr, 1};
    job.draft_length = draft_tokens.size(1);
    job.draft_tokens = positions.indices(draft_tokens);
    if (draft_probs) {
      job.draft_probs = positions.rows_of(*draft_probs);
    }
    job.tokens = tokens.mutable_data_ptr<int64_t>();
    job.accepted = accepted.mutable_data_ptr<int64_t>();
    const Fault fault = sequences.run(job);
    const bool is_of_draft = fault.cause == Cause::kNegativeWeight;
    filters.raise_if_faulty(fault, is_of_draft ? *draft_probs : logits);
  }
  return {tokens, accepted};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<verify_draft>(
      library,
      "verify_draft(Tensor logits, Tensor draft_tokens, Tensor? draft_probs=None, *, str "
      "on_invalid='assert') -> (Tensor tokens, Tensor num_accepted)");
}

} // namespace mylib
