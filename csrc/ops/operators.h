// The operators' entries. Each serves every device, and on meta tensors stops after the checks.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <string_view>

namespace mylib {

using OptionalTensor = std::optional<at::Tensor>;

at::Tensor multinomial(
    const at::Tensor& input,
    c10::SymInt num_samples,
    bool replacement,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::optional<int64_t> dim,
    std::string_view on_invalid,
    std::string_view on_shortfall,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids);

// Draws number first, first + step, ... with replacement, from one row that counts as row `row_id`.
at::Tensor draw_slice(
    const at::Tensor& weights,
    int64_t count,
    int64_t first,
    int64_t step,
    int64_t seed,
    int64_t offset,
    int64_t row_id);

std::tuple<at::Tensor, at::Tensor> alias_setup(
    const at::Tensor& weights, std::string_view on_invalid);

at::Tensor alias_draw(
    const at::Tensor& q,
    const at::Tensor& J,
    c10::SymInt num_samples,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::string_view on_invalid,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids);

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
    const OptionalTensor& row_ids);

// An `out` is checked before sampling and written after it, so a failed call leaves it as it was.
void check_out(const at::Tensor& out, const at::Tensor& input);
at::Tensor& write_out(at::Tensor& out, const at::Tensor& samples);

// Reroutes aten::multinomial with this on_shortfall, or restores it.
void set_override(std::optional<std::string_view> on_shortfall);

} // namespace mylib
