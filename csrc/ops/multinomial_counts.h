// The operator's kernel, for the direct entry from Python.
#pragma once

#include "ops/support/seeds.h"

namespace mylib {

at::Tensor multinomial_counts(
    const at::Tensor& input,
    c10::SymInt total_count,
    MYLIB_SEED_NUMBER_PARAMETERS,
    std::string_view on_invalid,
    MYLIB_SEED_TENSOR_PARAMETERS,
    const OptionalTensor& total_count_tensor);

} // namespace mylib
