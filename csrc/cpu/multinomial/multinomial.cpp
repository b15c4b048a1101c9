// Chooses a path.
#include "cpu/multinomial/paths.h"

namespace mylib::cpu::MYLIB_ISA {

template <>
Fault run(const MultinomialJob& job) {
  if (suits_short_rows(job)) {
    return draw_from_short_rows(job);
  }
  return job.is_race() ? draw_by_race(job) : draw_by_inverse_cdf(job);
}

} // namespace mylib::cpu::MYLIB_ISA
