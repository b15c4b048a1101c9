// The operator's kernel, for override.cpp and the direct entry from Python.
#pragma once

#include "ops/support/batch.h"

namespace mylib {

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

} // namespace mylib
