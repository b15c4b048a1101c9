// Checks on the arguments that several operators take.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "core/jobs/multinomial.h"

namespace mylib {

OnInvalid parse_on_invalid(std::string_view name, bool can_mask);
OnShortfall parse_on_shortfall(std::string_view name);

// FSDP frees a tensor's storage and keeps its shape.
bool has_memory(const at::Tensor& tensor);
void check_memory(std::string_view name, const at::Tensor& tensor);
void check_weights_dtype(const at::Tensor& weights);
// Along the last axis.
void check_rows_of_weights(const char* name, const at::Tensor& weights);
void check_one_axis(const char* name, const at::Tensor& tensor);
void check_rank_1_or_2(const at::Tensor& weights, const char* remedy = "");
void check_num_samples(const c10::SymInt& num_samples);
void check_categories(const c10::SymInt& categories, int64_t limit);

} // namespace mylib
