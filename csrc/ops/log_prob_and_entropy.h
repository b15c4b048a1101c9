// The operators' kernels, for the direct entries from Python.
#pragma once

#include "ops/support/filters.h"

namespace mylib {

std::tuple<at::Tensor, at::Tensor, at::Tensor> log_prob_and_entropy(
    const at::Tensor& logits,
    const at::Tensor& tokens,
    std::optional<int64_t> ignore_index,
    bool allow_padding,
    std::string_view on_invalid,
    MYLIB_FILTER_PARAMETERS);

at::Tensor log_prob_and_entropy_backward(
    const at::Tensor& logits,
    const at::Tensor& tokens,
    const at::Tensor& summary,
    const OptionalTensor& grad_logprobs,
    const OptionalTensor& grad_entropy,
    std::optional<int64_t> ignore_index,
    const OptionalTensor& mask);

} // namespace mylib
