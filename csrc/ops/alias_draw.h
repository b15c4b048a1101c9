// The operator's kernel, for the direct entry from Python.
#pragma once

#include "ops/support/batch.h"

namespace mylib {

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

} // namespace mylib
