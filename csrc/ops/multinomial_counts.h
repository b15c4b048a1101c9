// The operator's kernel, for the direct entry from Python.
#pragma once

#include "ops/support/seeds.h"

namespace mylib {

at::Tensor multinomial_counts(
    const at::Tensor& input,
    c10::SymInt total_count,
    const std::optional<at::Generator>& generator,
    std::optional<c10::SymInt> seed,
    c10::SymInt offset,
    std::string_view on_invalid,
    const OptionalTensor& seed_tensor,
    const OptionalTensor& offset_tensor,
    const OptionalTensor& row_ids,
    const OptionalTensor& total_count_tensor);

} // namespace mylib
