// The sets of kept tokens, with a warp for each.
#include "core/jobs/kept_sets.h"
#include "cuda/support/checked.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {
namespace {

struct KeptSetsTask {
  Checked<KeptSetsJob> job;
  // The masks, or else one row's words for each warp. They start as zeros.
  uint32_t* words;
};

__global__ void __launch_bounds__(kTileThreads)
    mark_kept(const __grid_constant__ KeptSetsTask task) {
  await_earlier_kernels();
  const Checked<KeptSetsJob>& job = task.job;
  const auto set_bits = [](uint32_t* word, uint32_t bits) { return atomicOr(word, bits); };
  by_warps(job.rows.count, 1, [&](int64_t row, int64_t) {
    uint32_t* words = task.words + (job.packed_masks ? row : warp_in_grid()) * job.words_per_row();
    KeptSetsJob::Places places;
    bool is_valid = job.look_up(row, places).cause == Cause::kNone;
    int64_t end = places.begin;
    for (int64_t place = places.begin + lane(); place < places.end; place += kWarp) {
      const int64_t id = job.ids.at(place);
      is_valid &= job.mark(id, words, set_bits) == Cause::kNone;
      end = id >= 0 ? place + 1 : end;
    }
    __syncwarp();
    is_valid = !__any_sync(kAllLanes, !is_valid);
    const TokenMask mask = job.token_mask(row);
    for (int64_t place = places.begin + lane(); place < end; place += kWarp) {
      if (const int64_t id = job.ids.at(place); job.is_to_clear(id, mask, is_valid)) {
        atomicAnd(words + id / 32, ~(1u << id % 32));
      }
    }
    __syncwarp();
    const int64_t extent = warp_reduce(end - places.begin, Greatest{});
    if (job.extents && lane() == 0) {
      job.extents[row] = is_valid ? extent : 0;
    }
    if (!is_valid) {
      reject(job, row);
    }
  });
}

void mark(const Checked<KeptSetsJob>& job, Launcher& launcher) {
  if (job.packed_masks) {
    launcher.zero(job.packed_masks, job.rows.count * job.words_per_row());
    return launcher.launch<mark_kept>(
        launcher.warp_each_spread(job.rows.count), {job, job.packed_masks});
  }
  const int64_t warps = lesser(job.rows.count, launcher.plan.crew_blocks);
  launcher.launch<mark_kept>(
      {warps, kWarp}, {job, launcher.zeros<uint32_t>(warps * job.words_per_row())});
}

} // namespace

template <>
Fault run(const KeptSetsJob& job, const Context& context) {
  return run_checked(job, context, problem_of(Operation::kOther, job.rows, 0), mark);
}

} // namespace mylib::cuda
