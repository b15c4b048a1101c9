// The ways in which the CPU serves multinomial.
#pragma once

#include "core/jobs/multinomial.h"
#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {

bool suits_short_rows(const MultinomialJob& job);
Fault draw_from_short_rows(const MultinomialJob& job);
Fault draw_by_inverse_cdf(const MultinomialJob& job);
Fault draw_by_race(const MultinomialJob& job);

} // namespace mylib::cpu::MYLIB_ISA
