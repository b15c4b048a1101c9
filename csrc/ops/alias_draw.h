// The operator's kernel, for the direct entry from Python.
#pragma once

#include "ops/support/seeds.h"

namespace mylib {

at::Tensor alias_draw(
    const at::Tensor& q,
    const at::Tensor& J,
    c10::SymInt num_samples,
    MYLIB_SEED_NUMBER_PARAMETERS,
    std::string_view on_invalid,
    MYLIB_SEED_TENSOR_PARAMETERS,
    bool q_as_bits);

} // namespace mylib
