// mylib::sample_logits.
#include "ops/support/derivatives.h"
#include "ops/support/filters.h"
#include "ops/support/seeds.h"

namespace mylib {

std::tuple<at::Tensor, at::Tensor> sample_logits(
    FilterArguments filters,
    const SeedArguments& seeds,
    const at::Tensor& logits,
    std::optional<c10::SymInt> num_samples,
    bool return_logprobs,
    std::string_view on_invalid,
    std::string_view method,
    bool replacement,
    std::string_view on_shortfall) {
  LogitRaceJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  const OnShortfall shortfall = parse_on_shortfall(on_shortfall);
  job.on_shortfall = replacement ? OnShortfall::kError : shortfall;
  const bool is_race = parse_choice("method", method, {"cdf", "race"}) || !replacement;
  check_logits(logits);
  const c10::SymInt count = num_samples.value_or(1);
  check_num_samples(count);
  if (replacement && is_race) {
    TORCH_SYM_CHECK(
        count.sym_eq(1), R"(method="race" draws distinct tokens, but got num_samples=)", count,
        R"( with replacement; pass replacement=False or method="cdf")");
  } else if (!replacement && shortfall != OnShortfall::kPad) {
    TORCH_SYM_CHECK(
        count.sym_le(logits.sym_size(-1)), "cannot draw num_samples=", count,
        " distinct tokens from a vocabulary of ", logits.sym_size(-1),
        R"(; draw fewer, or pass on_shortfall="pad")");
  }
  Batch batch(logits, logits.dim() - 1);
  seeds.check(batch);
  filters.check(logits, batch, job);

  const at::Tensor tokens = batch.empty(num_samples, at::kLong);
  const at::Tensor logprobs =
      return_logprobs ? batch.empty(num_samples, at::kFloat) : batch.empty_of({0}, at::kFloat);
  if (!logits.is_meta()) {
    filters.fill(batch, job);
    job.seeding = seeds.take(batch);
    job.draws = {tokens.mutable_data_ptr<int64_t>(), count.expect_int()};
    job.logprobs = return_logprobs ? logprobs.mutable_data_ptr<float>() : nullptr;
    filters.raise_if_faulty(is_race ? batch.run(job) : batch.run<LogitsJob>(job), logits);
  }
  return {tokens, logprobs};
}

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_differentiable_operator<sample_logits>(
      library,
      "sample_logits(Tensor logits, *, SymInt? num_samples=None, bool return_logprobs=False, str "
      "on_invalid='assert', str method='cdf', bool replacement=True, str on_shortfall='error') -> "
      "(Tensor tokens, Tensor logprobs)");
}

} // namespace mylib
