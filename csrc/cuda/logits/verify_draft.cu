// verify_draft. See Note [Verifying].
#include "core/jobs/verify_draft.h"
#include "cuda/logits/thresholds.cuh"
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
    Strand<double> weights = {{}, logits.size};
    // All the draft's loads come first, so that they are in flight together.
    const Row& draft = verdict.draft.row;
    if (draft.data && tile * kTile < draft.length && draft.dtype == kDtypeOf<double>) {
      weights.load(draft, tile, 0);
    } else if (draft.data && tile * kTile < draft.length) {
      Strand<float> narrow;
      narrow.load(draft, tile, 0);
      narrow.for_each([&](int depth, float weight) { weights.values[depth] = weight; });
    }
    weights.size = logits.size;
    // An invalid sequence poisons its sums, and so fails like any other row.
    weights.is_poisoned = !verdict.is_valid;
    const Strand<float> wanted = weights_of(logits, target.tempering, target.top);
    const int64_t token = verdict.draft.token - tile * kTile - lane();
    weights.for_each([&](int depth, double& weight) {
      const double drafted =
          draft.data ? verdict.draft.of_weight(weight) : token == depth * kStrands;
      const bool is_there = depth * kStrands + lane() < logits.size;
      weight = residual(wanted.values[depth] * target.inverse_total, is_there ? drafted : 0);
    });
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

// The rows of one of the two inputs whose roots are still to be found.
struct Unsummed {
  int64_t rows;
  Levels levels;
  Node* nodes;
  Node* roots;

  Unsummed(int64_t rows, int64_t length, Launcher& launcher)
      : rows(rows),
        levels(length),
        nodes(launcher.array<Node>(tiles() > 0 ? rows * levels.all_tiles() : 0)),
        roots(launcher.array<Node>(rows)) {}

  // A row of one tile has only its root.
  MYLIB_INLINE int64_t tiles() const {
    return levels.count > 1 ? rows * levels.tiles(0) : 0;
  }
};

template <class Value>
struct DecideTask : ResidualSampler<Value> {
  Unsummed targets;
  Unsummed drafts;

  // Calls use(input, source, its nodes).
  template <class Use>
  __device__ void with_row(bool is_target, int64_t row, Use use) const {
    const Unsummed& input = is_target ? targets : drafts;
    Node* nodes = input.nodes + row * input.levels.all_tiles();
    if (is_target) {
      use(input, this->rooted.source(row), nodes);
    } else if (const Row own = this->job.draft_probs[row]; own.dtype == kDtypeOf<double>) {
      use(input, WeightSource<double>{own}, nodes);
    } else {
      use(input, WeightSource<float>{own}, nodes);
    }
  }
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads, 4)
    sum_inputs(const __grid_constant__ DecideTask<Value> task) {
  await_earlier_kernels();
  const int64_t of_targets = task.targets.tiles();
  by_warps(of_targets + task.drafts.tiles(), 1, [&](int64_t item, int64_t) {
    const bool is_target = item < of_targets;
    const Part part(
        is_target ? item : item - of_targets,
        (is_target ? task.targets : task.drafts).levels.tiles(0));
    task.with_row(is_target, part.row, [&](const Unsummed&, const auto& source, Node* nodes) {
      write_node(nodes[part.number], sum_leaf(source, part.number));
    });
  });
}

// Called by a whole block, with a warp for each of a sequence's rows.
template <class Value>
__device__ void write_roots(const DecideTask<Value>& task, int64_t sequence) {
  const int64_t targets = task.targets.rows > 0 ? task.job.draft_length + 1 : 0;
  const int64_t drafts = task.drafts.rows > 0 ? task.job.draft_length : 0;
  for (int64_t item = warp_in_block(); item < targets + drafts; item += warps_in_block()) {
    const int64_t row =
        item < targets ? sequence * targets + item : sequence * drafts + item - targets;
    task.with_row(item < targets, row, [&](const Unsummed& input, const auto& source, Node* nodes) {
      sum_upper_levels<true>(source, input.levels, nodes);
      write_node(input.roots[row], find_root(source, input.levels, nodes));
    });
  }
  __syncthreads();
}

// A lane takes a position, and the warp keeps the first that ends the draft, fails or is rejected.
template <class Value>
__global__ void __launch_bounds__(kRowThreads)
    decide(const __grid_constant__ DecideTask<Value> task) {
  await_earlier_kernels();
  const Checked<VerifyJob>& job = task.job;
  by_blocks(job.rows.count, 1, [&](int64_t row, int64_t) {
    write_roots(task, row);
    if (warp_in_block() > 0) {
      return;
    }
    Verdict first = {kNowhere};
    int64_t first_bad = kNowhere;
    int64_t end = kNowhere;
    for (int64_t position = lane(); position <= job.draft_length; position += kWarp) {
      DraftDistribution draft = job.draft(row, position);
      const Node root =
          draft.row.data ? task.drafts.roots[row * job.draft_length + position] : Node{1, 0};
      const int64_t target_row = job.target_row(row, position);
      if (!job.is_valid(draft, root) || !is_valid_total(task.rooted.roots[target_row].sum)) {
        first_bad = lesser(first_bad, position);
        draft = {};
      }
      end = draft.token == -1 ? lesser(end, position) : end;
      draft.normalise(draft.row.data ? root : Node{1, 0});
      job.tokens[target_row] = draft.token;
      if (first.position == kNowhere &&
          !job.accepts(row, position, task.distribution(row, position), draft)) {
        first = {position, draft};
      }
    }
    first.is_valid = warp_reduce(first_bad, Least{}) > warp_reduce(end, Least{});
    if (first.position == warp_reduce(first.position, Least{})) {
      task.verdicts[row] = first;
    }
  });
}

template <class Value>
void verify(const Checked<VerifyJob>& job, Launcher& launcher) {
  // Without a search, the targets are summed in the same launches as the drafts.
  const bool is_plain = !job.target.may_filter() && launcher.plan.shape != Shape::kThreadPerRow;
  const Unsummed targets(is_plain ? job.target.rows.count : 0, job.length(), launcher);
  const bool has_probs = job.draft_probs.first.data;
  const Unsummed drafts(
      has_probs ? job.draft_probs.count : 0, has_probs ? job.draft_probs.length() : 1, launcher);
  const LogitSampler<Value> plain = {.job = {job.target, nullptr}, .roots = targets.roots};
  const DecideTask<Value> task = {
      {job, is_plain ? plain : with_roots<Value>(job.target, launcher),
       launcher.array<Verdict>(job.rows.count)},
      targets,
      drafts};
  if (const int64_t tiles = targets.tiles() + drafts.tiles(); tiles > 0) {
    launcher.launch<sum_inputs<Value>>(launcher.warp_each_spread(tiles), task);
  }
  const int64_t warps = greater<int64_t>(1, (targets.rows + drafts.rows) / job.rows.count);
  launcher.launch<decide<Value>>(
      {job.rows.count, int(lesser<int64_t>(warps * kWarp, kRowThreads))}, task);
  launch_warp_per_draw(sum_levels<ResidualSampler<Value>>(task, launcher), launcher);
}

} // namespace

template <>
Fault run(const VerifyJob& job, const Context& context) {
  const auto serve = job.rows.are_double() ? verify<double> : verify<float>;
  return run_checked(job, context, problem_of_roots(job.target), serve);
}

} // namespace mylib::cuda
