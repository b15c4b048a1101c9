// The operator's kernel, for the direct entry from Python.
#pragma once

#include "ops/support/filters.h"
#include "ops/support/seeds.h"

namespace mylib {

std::tuple<at::Tensor, at::Tensor> sample_logits(
    const at::Tensor& logits,
    MYLIB_FILTER_NUMBER_PARAMETERS,
    std::optional<c10::SymInt> num_samples,
    bool return_logprobs,
    MYLIB_SEED_NUMBER_PARAMETERS,
    std::string_view on_invalid,
    MYLIB_FILTER_TENSOR_PARAMETERS,
    MYLIB_SEED_TENSOR_PARAMETERS,
    std::string_view method,
    bool replacement,
    std::string_view on_shortfall,
    MYLIB_FILTER_RULE_PARAMETERS);

} // namespace mylib
