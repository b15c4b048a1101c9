// mylib::sample_logits.
#include <ATen/ops/empty.h>

#include "ops/support/checks.h"
#include "ops/support/dtypes.h"
#include "ops/support/registry.h"
#include "ops/support/seeds.h"

namespace mylib {

namespace {

struct FilterArgument {
  const char* name;
  double number;
  const OptionalTensor& tensor;
};

void check_filter_tensor(const FilterArgument& argument, Filter filter, const Batch& batch) {
  const at::ScalarType dtype = argument.tensor->scalar_type();
  const bool is_integral = at::isIntegralType(dtype, /*includeBool=*/false);
  if (filter == kTopK) {
    TORCH_CHECK(is_integral, "a tensor top_k must hold integers, but got ", dtype);
  } else {
    TORCH_CHECK(
        is_integral || dtype_of(dtype), "a tensor ", argument.name,
        " must hold real numbers, but got ", dtype);
  }
  batch.check_setting(argument.name, *argument.tensor);
}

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
      dtype_of(logits.scalar_type()), "logits must be ", dtype_names("or"), ", but got ",
      logits.scalar_type());
  check_categories(logits.sym_size(-1), kMaxCategories);
  check_num_samples(num_samples.value_or(1));
  Batch batch(logits, logits.dim() - 1);
  const SeedArguments seeds{generator, seed, offset, seed_tensor, offset_tensor, row_ids};
  seeds.check(batch);

  // In the order of Filter. A symbolic top_k is checked when it has a value.
  const FilterArgument arguments[kFilterCount] = {
      {"temperature", temperature, temperature_tensor},
      {"top_k", double(top_k.maybe_as_int().value_or(0)), top_k_tensor},
      {"top_p", top_p, top_p_tensor},
      {"min_p", min_p, min_p_tensor}};
  Filters numbers;
  for (int filter = 0; filter < kFilterCount; ++filter) {
    numbers.values[filter] = arguments[filter].number;
    if (arguments[filter].tensor) {
      check_filter_tensor(arguments[filter], Filter(filter), batch);
    }
  }
  const Fault bad_number = numbers.fault(0);
  TORCH_CHECK(
      bad_number.cause == Cause::kNone, headline(bad_number.cause), ", but got ",
      to_text(bad_number.value, false));

  const at::Tensor tokens = batch.empty(num_samples, at::kLong);
  const at::Tensor logprobs = return_logprobs ? batch.empty(num_samples, at::kFloat)
                                              : at::empty({0}, tokens.options().dtype(at::kFloat));
  if (logits.is_meta()) {
    return {tokens, logprobs};
  }
  job.rows = batch.rows();
  for (int filter = 0; filter < kFilterCount; ++filter) {
    job.settings[filter] = batch.numbers(arguments[filter].number, arguments[filter].tensor);
  }
  job.seeding = seeds.take(batch);
  job.draws = {tokens.mutable_data_ptr<int64_t>(), num_samples.value_or(1).expect_int()};
  job.logprobs = return_logprobs ? logprobs.mutable_data_ptr<float>() : nullptr;
  const Fault fault = batch.run(job);
  const bool is_of_filter = fault.cause >= Cause::kBadTemperature && fault.cause <= Cause::kBadMinP;
  raise_if_faulty(
      fault,
      (is_of_filter ? arguments[fault.index].tensor.value_or(logits) : logits).scalar_type());
  return {tokens, logprobs};
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator(
      library,
      "sample_logits(Tensor logits, *, float temperature=1.0, SymInt top_k=0, float top_p=1.0, "
      "float min_p=0.0, SymInt? num_samples=None, bool return_logprobs=False, " MYLIB_SEED_NUMBERS
      ", str on_invalid='assert', Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, "
      "Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, " MYLIB_SEED_TENSORS
      ") -> (Tensor tokens, Tensor logprobs)",
      TORCH_FN(sample_logits), random_tags());
}

} // namespace mylib
