// mylib::penalties. It only works the new logits out, so a fault leaves the caller's as they were.
#include "ops/support/derivatives.h"
#include "ops/support/filters.h"

namespace mylib {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor> penalties(
    const at::Tensor& logits,
    const at::Tensor& tokens,
    double repetition,
    double presence,
    double frequency,
    c10::SymInt prompt_length,
    const OptionalTensor& repetition_tensor,
    const OptionalTensor& presence_tensor,
    const OptionalTensor& frequency_tensor,
    const OptionalTensor& prompt_length_tensor) {
  check_logits(logits);
  Batch batch(logits, logits.dim() - 1);
  batch.check_indices("tokens", tokens);
  const c10::SymDimVector rows = batch.shape(std::nullopt);
  TORCH_CHECK(
      tokens.dim() == logits.dim() && tokens.sym_sizes().slice(0, rows.size()).equals(rows),
      "tokens must have a history for each row (shape ", c10::SymIntArrayRef(rows),
      ") along one more axis, but has shape ", tokens.sym_sizes());
  // A symbolic prompt_length is checked when it has a value.
  const Penalties numbers = {
      repetition, presence, frequency, prompt_length.maybe_as_int().value_or(0)};
  raise_if_bad_number(numbers.fault(0));
  batch.check_per_row("repetition", repetition_tensor, PerRow::kRealSetting);
  batch.check_per_row("presence", presence_tensor, PerRow::kRealSetting);
  batch.check_per_row("frequency", frequency_tensor, PerRow::kRealSetting);
  batch.check_per_row("prompt_length", prompt_length_tensor, PerRow::kWholeSetting);
  const c10::SymInt history = tokens.sym_size(-1);
  TORCH_CHECK(
      history.maybe_as_int().value_or(0) <= kMaxHistory, "a history may have at most ", kMaxHistory,
      " tokens, but has ", history);

  const at::Tensor indices = batch.empty(history, at::kLong);
  const at::Tensor old_logits = batch.empty(history, logits.scalar_type());
  const at::Tensor new_logits = batch.empty(history, logits.scalar_type());
  if (!logits.is_meta()) {
    PenaltiesJob job;
    job.rows = batch.rows();
    job.tokens = batch.indices(tokens);
    job.history = history.expect_int();
    job.repetition = batch.numbers(repetition, repetition_tensor);
    job.presence = batch.numbers(presence, presence_tensor);
    job.frequency = batch.numbers(frequency, frequency_tensor);
    job.prompt_length = batch.integers(numbers.prompt_length, prompt_length_tensor);
    job.indices = indices.mutable_data_ptr<int64_t>();
    job.old_logits = old_logits.mutable_data_ptr();
    job.new_logits = new_logits.mutable_data_ptr();
    const Fault fault = batch.run(job);
    raise_if_faulty(fault, float(fault.value) == fault.value ? at::kFloat : at::kDouble);
  }
  return {indices, old_logits, new_logits};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_differentiable_operator<penalties>(
      library,
      "penalties(Tensor logits, Tensor tokens, *, float repetition=1.0, float presence=0.0, float "
      "frequency=0.0, SymInt prompt_length=0, Tensor? repetition_tensor=None, Tensor? "
      "presence_tensor=None, Tensor? frequency_tensor=None, Tensor? prompt_length_tensor=None) -> "
      "(Tensor indices, Tensor old_logits, Tensor new_logits)");
}

} // namespace mylib
