// Sends a call down the path that its plan names.
#include "cuda/multinomial/paths.cuh"

namespace mylib::cuda {

template <>
Fault run(const MultinomialJob& job, const Context& context) {
  const Operation operation = job.is_race() ? Operation::kRace : Operation::kDraw;
  const Problem problem = problem_of(operation, job.rows, job.draws.count);
  const auto serve = [](const auto& checked, Launcher& launcher) {
    if (!checked.is_race()) {
      draw_by_inverse_cdf(checked, launcher);
    } else if (launcher.plan.shape == Shape::kRaceBinned) {
      race_in_bins(checked, launcher);
    } else if (launcher.plan.shape == Shape::kRaceScreened) {
      race_screened(checked, launcher);
    } else {
      race_in_block(checked, launcher);
    }
  };
  return run_checked(
      job, context, problem, serve, job.is_race() ? Key::kCopied : Key::kReadByEachDraw);
}

} // namespace mylib::cuda
