// Sends a call down its path.
#include "cuda/segments/queue.cuh"

namespace mylib::cuda {

template <>
Fault run(const SegmentJob& job, const Context& context) {
  const Problem problem = problem_of(Operation::kOther, job.rows, job.draws.count);
  return run_checked(job, context, problem, job.is_race() ? race_in_segments : draw_from_segments);
}

} // namespace mylib::cuda
