// filtered_log_softmax.
#include "core/jobs/log_softmax.h"
#include "cuda/logits/short_logits.cuh"
#include "cuda/logits/thresholds.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct WriteTask {
  Checked<LogSoftmaxJob> job;
  LogitSampler<Value> rooted;
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_logprobs(const __grid_constant__ WriteTask<Value> task) {
  await_earlier_kernels();
  const Checked<LogSoftmaxJob>& job = task.job;
  by_warps(job.rows.count, divide_up(job.length(), kTile), [&](int64_t row, int64_t tile) {
    const Node root = task.rooted.roots[row];
    const bool is_valid = is_valid_total(root.sum);
    if (!is_valid && tile == 0 && job.on_invalid != OnInvalid::kMask) {
      reject(job, row);
    }
    const LogitSource<Value> source = task.rooted.source(row);
    const double log_total = shared_log(root.sum);
    float* logprobs = job.logprobs + row * job.length() + tile * kTile + lane();
    const Strand<Value> logits = source.logits(tile);
    const auto write = [&](Tempering tempering) {
      logits.for_each([&](int depth, Value logit) {
        if (depth * kStrands + lane() < logits.size) {
          logprobs[depth * kStrands] =
              is_valid ? tempering.log_probability(logit, root.top, log_total) : float(kNan);
        }
      });
    };
    // Where the compiler knows that the stretch is 1, it drops a third of the work in double.
    Tempering ordinary = source.tempering;
    ordinary.stretch = 1;
    source.tempering.is_ordinary() ? write(ordinary) : write(source.tempering);
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_short_logprobs(const __grid_constant__ Checked<LogSoftmaxJob> job) {
  await_earlier_kernels();
  const int length = job.length();
  const StagedRows<Value> staged(length);
  by_lanes(job.rows.count, [&](int64_t row, int rows) {
    const ShortLogits<Value> logits(job, row, staged);
    const Node root = logits.root();
    const double log_total = shared_log(root.sum);
#pragma unroll 4
    for (int index = 0; index < length; ++index) {
      const float own = logits.tempering().log_probability(logits[index], root.top, log_total);
      logits[index] = logits.is_valid() ? own : float(kNan);
    }
    staged.store(job.logprobs + from_lane(row, 0) * length, rows);
    report_first(job, row, !logits.is_valid() && job.on_invalid != OnInvalid::kMask);
  });
}

template <class Value>
void write(const Checked<LogSoftmaxJob>& job, Launcher& launcher) {
  if (launcher.plan.shape == Shape::kThreadPerRow) {
    return launcher.launch<write_short_logprobs<Value>>(short_logits_grid<Value>(job), job);
  }
  const int64_t tiles = job.rows.count * divide_up(job.length(), kTile);
  launcher.launch<write_logprobs<Value>>(
      warp_each(tiles, kTileThreads), {job, with_roots<Value>(job, launcher)});
}

} // namespace

template <>
Fault run(const LogSoftmaxJob& job, const Context& context) {
  const auto serve = job.rows.are_double() ? write<double> : write<float>;
  return run_checked(job, context, problem_of_roots(job), serve);
}

} // namespace mylib::cuda
