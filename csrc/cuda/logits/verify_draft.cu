// verify_draft. See Note [Verifying].
#include "core/jobs/verify_draft.h"
#include "cuda/logits/roots.cuh"
#include "cuda/tree/draws.cuh"
#include "cuda/tree/weight_source.cuh"

namespace mylib::cuda {
namespace {

// Where a sequence's draw comes from.
struct Verdict {
  int64_t position;
  DraftDistribution draft;
  bool is_valid;
};

template <class Value>
struct ResidualSource {
  static constexpr bool kIsScaled = false;

  TargetDistribution<Value> target;
  Verdict verdict;

  __device__ Strand<double> leaf(int64_t tile, double& top) const {
    top = 0;
    const Strand<Value> logits = load_strand(target.row, tile);
    Strand<double> weights;
    weights.size = logits.size;
#pragma unroll
    for (int depth = 0; depth < kStrandLength; ++depth) {
      const int index = depth * kStrands + lane();
      const double drafted = index < logits.size ? verdict.draft.at(tile * kTile + index) : 0;
      // An invalid sequence poisons its sums, and so fails like any other row.
      weights.values[depth] =
          verdict.is_valid ? residual(target.of_logit(logits.values[depth]), drafted) : kNan;
    }
    return weights;
  }

  __device__ double rescaled(Node node, double) const {
    return node.sum;
  }
};

template <class Value>
struct ResidualSampler {
  Checked<VerifyJob> job;
  LogitSampler<Value> rooted;
  // Null for deterministic drafts.
  Node* draft_roots = nullptr;
  Verdict* verdicts = nullptr;

  __device__ TargetDistribution<Value> distribution(int64_t row, int64_t position) const {
    const LogitSource<Value> logits = rooted.source(job.target_row(row, position));
    return {logits.row, logits.tempering, rooted.roots[job.target_row(row, position)]};
  }

  __device__ ResidualSource<Value> source(int64_t row) const {
    return {distribution(row, verdicts[row].position), verdicts[row]};
  }

  __device__ OnInvalid treatment(double) const {
    return job.on_invalid;
  }

  __device__ void record(
      const ResidualSource<Value>& source, int64_t row, int64_t, int64_t index, Node) const {
    job.finish(row, source.verdict.position, index);
  }
};

// A lane takes a position, and the warp keeps the first that ends the draft, fails or is rejected.
template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    decide(const __grid_constant__ ResidualSampler<Value> sampler) {
  const Checked<VerifyJob>& job = sampler.job;
  by_warps(job.rows.count, 1, [&](int64_t row, int64_t) {
    Verdict first = {kNowhere};
    int64_t first_bad = kNowhere;
    int64_t end = kNowhere;
    for (int64_t position = lane(); position <= job.draft_length; position += kWarp) {
      DraftDistribution draft = job.draft(row, position);
      const Node root =
          draft.row.data ? sampler.draft_roots[row * job.draft_length + position] : Node{1, 0};
      const int64_t target_row = job.target_row(row, position);
      if (!job.is_valid(draft, root) || !is_valid_total(sampler.rooted.roots[target_row].sum)) {
        first_bad = lesser(first_bad, position);
        draft = {};
      }
      end = draft.token == -1 ? lesser(end, position) : end;
      draft.normalise(draft.row.data ? root : Node{1, 0});
      job.tokens[target_row] = draft.token;
      if (first.position == kNowhere &&
          !job.accepts(row, position, sampler.distribution(row, position), draft)) {
        first = {position, draft};
      }
    }
    first.is_valid = warp_reduce(first_bad, Least{}) > warp_reduce(end, Least{});
    if (first.position == warp_reduce(first.position, Least{})) {
      sampler.verdicts[row] = first;
    }
  });
}

template <class Value>
void verify(const Checked<VerifyJob>& job, Launcher& launcher) {
  const int64_t draft_rows = job.draft_probs.first.data ? job.draft_probs.count : 0;
  const ResidualSampler<Value> sampler = {
      job, with_roots<Value>(job.target, launcher), launcher.array<Node>(draft_rows),
      launcher.array<Verdict>(job.rows.count)};
  if (draft_rows > 0) {
    sum_weight_levels(job.draft_probs, launcher, sampler.draft_roots);
  }
  launcher.launch<decide<Value>>(warp_each(job.rows.count, kTileThreads), sampler);
  launch_warp_per_draw(sum_levels(sampler, launcher), launcher);
}

} // namespace

template <>
Fault run(const VerifyJob& job, const Context& context) {
  const auto serve = job.rows.are_double() ? verify<double> : verify<float>;
  return run_checked(job, context, problem_of_roots(job.target), serve);
}

} // namespace mylib::cuda
