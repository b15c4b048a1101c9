// filtered_log_softmax.
#include "core/jobs/log_softmax.h"
#include "cuda/logits/summary.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
struct WriteTask {
  Checked<LogSoftmaxJob> job;
  Summary<Value> summary;
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    write_logprobs(const __grid_constant__ WriteTask<Value> task) {
  const Checked<LogSoftmaxJob>& job = task.job;
  Team::whole_grid(job.rows.count)
      .by_warps(divide_up(job.length(), kTile), [&](int64_t row, int64_t tile) {
        const Node root = task.summary.roots[row];
        const bool is_valid = is_valid_total(root.sum);
        if (!is_valid && tile == 0 && job.on_invalid != OnInvalid::kMask) {
          reject(job, row);
        }
        const LogitSource<Value> source = task.summary.source(row);
        const double log_total = shared_log(root.sum);
        float* logprobs = job.logprobs + row * job.length() + tile * kTile + lane();
        const Strand<Value> logits = load_strand(source.row, tile, source.reaches_threshold(tile));
        logits.for_each([&](int depth, Value logit) {
          if (depth * kStrands + lane() < logits.size) {
            logprobs[depth * kStrands] = is_valid
                ? source.tempering.log_probability(logit, root.top, log_total)
                : float(kNan);
          }
        });
      });
}

template <class Value>
void write(
    const Summary<Value>& summary, const Checked<LogSoftmaxJob>& job, const Launcher& launcher) {
  const int64_t tiles = job.rows.count * divide_up(job.length(), kTile);
  launcher.launch<write_logprobs<Value>>(warp_each(tiles, kTileThreads), {job, summary});
}

} // namespace

template <>
Fault run(const LogSoftmaxJob& job, const Context& context) {
  return run_on_summary(job, job, context, [](const auto&... arguments) { write(arguments...); });
}

} // namespace mylib::cuda
