// The ways in which CUDA serves multinomial.
#pragma once

#include "cuda/multinomial/shortfall.cuh"

namespace mylib::cuda {

void draw_by_inverse_cdf(const Checked<MultinomialJob>& job, Launcher& launcher);
void race_in_block(const Checked<MultinomialJob>& job, Launcher& launcher);
void race_screened(const Checked<MultinomialJob>& job, Launcher& launcher);
void race_in_bins(const Checked<MultinomialJob>& job, Launcher& launcher);

} // namespace mylib::cuda
