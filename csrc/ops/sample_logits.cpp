#include <ATen/ops/empty.h>

#include "ops/support/arguments.h"

namespace mylib {
namespace {

struct SettingArgument {
  const char* name;
  Cause cause;
  PerRowNumber LogitsJob::* field;
  double number;
  const OptionalTensor& tensor;
};

void check_dtype(const SettingArgument& setting) {
  const at::ScalarType dtype = setting.tensor->scalar_type();
  const bool is_integral = at::isIntegralType(dtype, /*includeBool=*/false);
  if (setting.cause == Cause::kBadTopK) {
    TORCH_CHECK(is_integral, "a tensor top_k must hold integers, but got ", dtype);
  } else {
    TORCH_CHECK(
        is_integral || is_supported_float(*setting.tensor), "a tensor ", setting.name,
        " must hold real numbers, but got ", dtype);
  }
}

} // namespace

std::tuple<at::Tensor, at::Tensor> sample_logits(
    const at::Tensor& logits,
    double temperature,
    c10::SymInt top_k,
    double top_p,
    double min_p,
    std::optional<c10::SymInt> num_samples,
    bool return_logprobs,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::string_view on_invalid,
    const OptionalTensor& temperature_tensor,
    const OptionalTensor& top_k_tensor,
    const OptionalTensor& top_p_tensor,
    const OptionalTensor& min_p_tensor,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids) {
  LogitsJob job;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  TORCH_CHECK(logits.dim() > 0, "logits need a last axis for the vocabulary, but have no axes");
  TORCH_CHECK(
      is_supported_float(logits), "logits must be float16, bfloat16, float32 or float64, but got ",
      logits.scalar_type());
  check_categories(logits.sym_size(-1), kMaxCategories);
  check_num_samples(num_samples.value_or(1));
  Batch batch(logits, logits.dim() - 1);
  const SeedArguments seeds{generator, seed, offset, seed_tensor, offset_tensor, row_ids};
  batch.check(seeds);

  // A symbolic top_k is checked when it has a value.
  const Filters numbers = {temperature, double(top_k.maybe_as_int().value_or(0)), top_p, min_p};
  const SettingArgument settings[] = {
      {"temperature", Cause::kBadTemperature, &LogitsJob::temperature, temperature,
       temperature_tensor},
      {"top_k", Cause::kBadTopK, &LogitsJob::top_k, numbers.top_k, top_k_tensor},
      {"top_p", Cause::kBadTopP, &LogitsJob::top_p, top_p, top_p_tensor},
      {"min_p", Cause::kBadMinP, &LogitsJob::min_p, min_p, min_p_tensor}};
  const Fault bad_number = numbers.fault(0);
  TORCH_CHECK(
      bad_number.cause == Cause::kNone, headline(bad_number.cause), ", but got ",
      to_text(bad_number.value, false));
  for (const SettingArgument& setting : settings) {
    if (setting.tensor) {
      check_dtype(setting);
      batch.check_per_row(setting.name, *setting.tensor);
    }
  }

  const at::Tensor tokens = batch.empty(num_samples, at::kLong);
  const at::Tensor logprobs = return_logprobs ? batch.empty(num_samples, at::kFloat)
                                              : at::empty({0}, tokens.options().dtype(at::kFloat));
  if (logits.is_meta()) {
    return {tokens, logprobs};
  }
  job.rows = batch.rows();
  for (const SettingArgument& setting : settings) {
    job.*setting.field = batch.setting(setting.number, setting.tensor);
  }
  job.seeding = batch.seeding(seeds);
  job.draws = {tokens.mutable_data_ptr<int64_t>(), num_samples.value_or(1).expect_int()};
  job.logprobs = return_logprobs ? logprobs.mutable_data_ptr<float>() : nullptr;
  if (job.rows.count > 0) {
    const Fault fault = batch.kernels().sample_logits(job);
    at::ScalarType dtype = logits.scalar_type();
    for (const SettingArgument& setting : settings) {
      dtype = fault.cause == setting.cause ? setting.tensor->scalar_type() : dtype;
    }
    raise_if_faulty(fault, dtype);
  }
  return {tokens, logprobs};
}

} // namespace mylib
