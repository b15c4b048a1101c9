// The filter arguments that every operator on logits takes, parsed and checked once.
#pragma once

#include "ops/support/batch.h"
#include "ops/support/checks.h"
#include "ops/support/dtypes.h"

namespace mylib {

// sample_logits has its arguments in three groups, since a schema may only grow at its end. A new
// filter goes in the last.
#define MYLIB_FILTER_NUMBERS \
  "float temperature=1.0, SymInt top_k=0, float top_p=1.0, float min_p=0.0"
#define MYLIB_FILTER_NUMBER_PARAMETERS \
  double temperature, c10::SymInt top_k, double top_p, double min_p

#define MYLIB_FILTER_TENSORS                                                                \
  "Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, " \
  "Tensor? min_p_tensor=None"
#define MYLIB_FILTER_TENSOR_PARAMETERS                                          \
  const OptionalTensor &temperature_tensor, const OptionalTensor &top_k_tensor, \
      const OptionalTensor &top_p_tensor, const OptionalTensor &min_p_tensor

#define MYLIB_FILTER_RULES "Tensor? mask=None, str? order=None, str ties='keep'"
#define MYLIB_FILTER_RULE_PARAMETERS \
  const OptionalTensor &mask, std::optional<std::string_view> order, std::string_view ties

#define MYLIB_FILTERS MYLIB_FILTER_NUMBERS ", " MYLIB_FILTER_TENSORS ", " MYLIB_FILTER_RULES
#define MYLIB_FILTER_PARAMETERS \
  MYLIB_FILTER_NUMBER_PARAMETERS, MYLIB_FILTER_TENSOR_PARAMETERS, MYLIB_FILTER_RULE_PARAMETERS

// A symbolic top_k is checked when it has a value.
#define MYLIB_FILTER_ARGUMENTS                                          \
  FilterArguments {                                                     \
    {{"temperature", temperature, temperature_tensor},                  \
     {"top_k", double(top_k.maybe_as_int().value_or(0)), top_k_tensor}, \
     {"top_p", top_p, top_p_tensor},                                    \
     {"min_p", min_p, min_p_tensor}},                                   \
        mask, order, ties                                               \
  }

inline void check_logits(const at::Tensor& logits) {
  TORCH_CHECK(
      logits.dim() > 0, "logits must have a last axis for the vocabulary, but are a scalar");
  TORCH_CHECK(
      dtype_of(logits.scalar_type()), "logits must be ", dtype_names("or"), ", but got ",
      logits.scalar_type(), "; convert them with .float()");
  check_categories(logits.sym_size(-1), kMaxCategories);
}

// Returns whether they have an axis for several tokens per row.
inline bool check_tokens(const at::Tensor& tokens, const Batch& batch) {
  batch.check_indices("tokens", tokens);
  const c10::SymDimVector rows = batch.shape(std::nullopt);
  const bool has_several = tokens.dim() == int64_t(rows.size()) + 1;
  TORCH_CHECK(
      tokens.sym_sizes().slice(0, tokens.dim() - has_several).equals(rows),
      "tokens must have one entry per row (shape ", c10::SymIntArrayRef(rows),
      "), or one more axis for several tokens per row, but has shape ", tokens.sym_sizes());
  return has_several;
}

struct FilterArguments {
  struct Setting {
    const char* name;
    double number;
    OptionalTensor tensor;
  };

  // In the order of Filter.
  Setting settings[kFilterCount];
  const OptionalTensor& mask;
  std::optional<std::string_view> order;
  std::string_view ties;

  // With every other filter off.
  static FilterArguments of_mask(const OptionalTensor& mask) {
    return {{{"temperature", 1}, {"top_k", 0}, {"top_p", 1}, {"min_p", 0}}, mask, {}, "keep"};
  }

  // Sets the job's rules.
  void check(const at::Tensor& logits, const Batch& batch, LogitsJob& job) const {
    Settings numbers;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      numbers.values[filter] = settings[filter].number;
      batch.check_setting(
          settings[filter].name, settings[filter].tensor,
          filter == kTopK ? Numbers::kWhole : Numbers::kReal);
    }
    const Fault bad = numbers.fault(0);
    TORCH_CHECK(
        bad.cause == Cause::kNone, headline(bad.cause), ", but got ", to_text(bad.value, false));
    TORCH_CHECK(
        ties == "keep" || ties == "first", R"(ties must be "keep" or "first", but got ")", ties,
        "\"");
    job.rules.splits_ties = ties == "first";
    if (order) {
      job.rules.steps = parse_order();
    }
    if (mask) {
      check_mask(logits);
    }
  }

  // For checked arguments that have data.
  void fill(Batch& batch, LogitsJob& job) const {
    job.rows = batch.rows();
    for (int filter = 0; filter < kFilterCount; ++filter) {
      job.settings[filter] = batch.numbers(settings[filter].number, settings[filter].tensor);
    }
    job.derive_shared_filters();
    if (mask) {
      job.are_masks_packed = mask->scalar_type() == at::kInt;
      const bool broadcasts = !job.are_masks_packed && (mask->dim() == 0 || mask->size(-1) == 1);
      const int64_t length = broadcasts ? job.length() : mask->size(-1);
      const c10::SymDimVector shape = batch.shape(length);
      // Expanding would be a good part of a small call's time.
      job.masks =
          batch.rows_of(mask->sym_sizes().equals(shape) ? *mask : mask->expand_symint(shape));
    }
  }

  void raise_if_faulty(const Fault& fault, const at::Tensor& logits) const {
    const bool is_of_filter =
        fault.cause >= Cause::kBadTemperature && fault.cause < Cause::kBadAlias;
    mylib::raise_if_faulty(
        fault,
        (is_of_filter ? settings[fault.index].tensor.value_or(logits) : logits).scalar_type());
  }

 private:
  // Names between commas.
  uint32_t parse_order() const {
    const std::string given = c10::str(",", *order, ",");
    std::string names;
    size_t places[kFilterCount];
    for (int filter = 0; filter < kFilterCount; ++filter) {
      places[filter] = given.find(c10::str(",", settings[filter].name, ","));
      names += c10::str(filter > 0 ? "," : "", settings[filter].name);
    }
    const size_t* end = places + kFilterCount;
    TORCH_CHECK(
        order->size() == names.size() &&
            std::count(&std::as_const(places)[0], end, std::string::npos) == 0,
        "order must be a permutation of ", names, ", but got ", *order);
    uint32_t steps = 0;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      const int step = std::count_if(
          &std::as_const(places)[0], end, [&](size_t place) { return place < places[filter]; });
      steps |= filter << 4 * step;
    }
    return steps;
  }

  void check_mask(const at::Tensor& logits) const {
    constexpr const char* kMaskOfOnes =
        "; for a mask with 1 for each allowed token, pass mask.bool()";
    const bool is_packed = mask->scalar_type() == at::kInt;
    TORCH_CHECK(
        is_packed || mask->scalar_type() == at::kBool,
        "mask must be bool, or int32 with one bit per token, but got ", mask->scalar_type(),
        kMaskOfOnes, mask->is_floating_point() ? ", and for one of 0 and -inf, mask == 0" : "");
    TORCH_CHECK(
        mask->device() == logits.device(), "mask must be on the logits' device, ", logits.device(),
        ", but is on ", mask->device());
    TORCH_CHECK(
        !is_packed || mask->dim() > 0,
        "an int32 mask must have a last axis of words, but is a scalar");
    // A model's vocabulary may be padded past the mask's.
    c10::SymDimVector wanted(logits.sym_sizes());
    const c10::SymInt widest = is_packed ? (wanted.back() + 31) / 32 : wanted.back();
    wanted.back() = mask->dim() > 0 ? mask->sym_size(-1) : 1;
    TORCH_CHECK(
        wanted.back() > 0 && wanted.back() <= widest, "a mask for ", logits.sym_size(-1),
        " tokens needs 1 to ", widest, is_packed ? " int32 words" : " bools",
        " per row, but has shape ", mask->sym_sizes(), is_packed ? kMaskOfOnes : "");
    bool fits = mask->dim() <= logits.dim();
    for (int64_t axis = 1; fits && axis <= mask->dim(); ++axis) {
      fits = mask->sym_size(-axis) == wanted[logits.dim() - axis] || mask->sym_size(-axis) == 1;
    }
    TORCH_CHECK(
        fits, "mask must broadcast to shape ", c10::SymIntArrayRef(wanted), ", but has shape ",
        mask->sym_sizes());
  }
};

} // namespace mylib
