// This instruction set's kernels, for bind.cpp to choose from.
#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

Fault multinomial(const MultinomialJob& job) {
  if (suits_short_rows(job)) {
    return draw_from_short_rows(job);
  }
  return job.is_race() ? draw_by_race(job) : draw_by_inverse_cdf(job);
}

} // namespace

extern const Kernels kKernels = {multinomial, alias_setup, alias_draw, sample_logits};

} // namespace mylib::cpu::MYLIB_ISA
