// The filter arguments that every operator on logits takes, parsed and checked once.
#pragma once

#include "ops/support/registry.h"

namespace mylib {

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
  // The defaults turn every filter off.
  const OptionalTensor& mask;
  Settings numbers = Settings::all_off();
  OptionalTensor tensors[kFilterCount] = {};
  std::optional<std::string_view> order = {};
  std::string_view ties = "keep";

  // Sets the job's rules.
  void check(const at::Tensor& logits, const Batch& batch, LogitsJob& job) const {
    for (int filter = 0; filter < kFilterCount; ++filter) {
      const FilterFacts facts = facts_of(Filter(filter));
      batch.check_per_row(
          facts.name, tensors[filter],
          facts.keeps == Keeps::kCount ? PerRow::kWholeSetting : PerRow::kRealSetting);
    }
    raise_if_bad_number(numbers.fault(0));
    job.rules.splits_ties = parse_choice("ties", ties, {"keep", "first"});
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
      job.settings[filter] = batch.numbers(numbers.values[filter], tensors[filter]);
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
    mylib::raise_if_faulty(
        fault,
        (fault.cause == Cause::kBadFilter ? tensors[fault.index].value_or(logits) : logits)
            .scalar_type());
  }

 private:
  // Names between commas. Filters that came after the first release may be left out, and go last.
  uint32_t parse_order() const {
    constexpr int kAlwaysNamed = kMinP + 1;
    const std::string given = c10::str(",", *order, ",");
    std::string names;
    std::pair<size_t, int> places[kFilterCount];
    size_t matched = 1;
    bool is_complete = true;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      const std::string name = facts_of(Filter(filter)).name;
      places[filter] = {given.find("," + name + ","), filter};
      const bool is_named = places[filter].first != std::string::npos;
      matched += is_named ? name.size() + 1 : 0;
      is_complete &= is_named || filter >= kAlwaysNamed;
      names += (filter > 0 ? "," : "") + name;
    }
    TORCH_CHECK(
        is_complete && matched == given.size(), "order must be a permutation of ", names,
        ", but got ", *order);
    std::sort(places, places + kFilterCount);
    uint32_t steps = 0;
    for (int step = 0; step < kFilterCount; ++step) {
      steps |= places[step].second << 4 * step;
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
    check_device("mask", *mask, logits);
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

template <auto kKernel, class Result, class... Own, size_t... kFilters>
struct Ungrouped<kKernel, Result (*)(FilterArguments, Own...), std::index_sequence<kFilters...>> {
  template <size_t kFilter>
  using Number =
      std::conditional_t<facts_of(Filter(kFilter)).keeps == Keeps::kCount, c10::SymInt, double>;
  template <size_t>
  using Tensor = const OptionalTensor&;

  static Result call(
      Own... own,
      Number<kFilters>... numbers,
      Tensor<kFilters>... tensors,
      const OptionalTensor& mask,
      std::optional<std::string_view> order,
      std::string_view ties) {
    return kKernel(
        {mask, {value_of(numbers)...}, {tensors...}, order, ties}, std::forward<Own>(own)...);
  }

  using Kernel = typename Ungrouped<&call>::Kernel;

  static std::string keywords() {
    std::string numbers, tensors;
    for (int filter = 0; filter < kFilterCount; ++filter) {
      const FilterFacts facts = facts_of(Filter(filter));
      const bool is_whole = facts.keeps == Keeps::kCount;
      numbers += c10::str(
          is_whole ? "SymInt " : "float ", facts.name, "=", facts.off,
          is_whole || facts.off != int(facts.off) ? ", " : ".0, ");
      tensors += c10::str("Tensor? ", facts.name, "_tensor=None, ");
    }
    return ", " + numbers + tensors + "Tensor? mask=None, str? order=None, str ties='keep'" +
        Ungrouped<&call>::keywords();
  }

  static double value_of(double number) {
    return number;
  }

  // A symbolic count is checked when it has a value.
  static double value_of(const c10::SymInt& count) {
    return count.maybe_as_int().value_or(0);
  }
};

} // namespace mylib
