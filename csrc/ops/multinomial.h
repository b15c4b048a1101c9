// The operator's kernel, for override.cpp.
#pragma once

#include "ops/support/seeds.h"

namespace mylib {

at::Tensor multinomial(
    const SeedArguments& seeds,
    const at::Tensor& input,
    c10::SymInt num_samples,
    bool replacement,
    std::optional<int64_t> dim,
    std::string_view on_invalid,
    std::string_view on_shortfall);

} // namespace mylib
