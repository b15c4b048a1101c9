// sample_logits. See Note [One threshold].
#include "cuda/logits/logits.cuh"
#include "cuda/tree/draws.cuh"

namespace mylib::cuda {

Fault sample_logits(const LogitsJob& job) {
  return run_checked(job, [](const Checked<LogitsJob>& checked) {
    with_value_type(checked.rows, [&]<class Value>(Value) {
      LogitSampler<Value> sampler{checked};
      const int64_t filtered_rows = checked.may_filter() ? checked.rows.count : 0;
      Value* thresholds;
      Value* strand_tops;
      const Workspace workspace(
          array_of(thresholds, filtered_rows),
          array_of(strand_tops, filtered_rows * sampler.strands()));
      if (filtered_rows > 0) {
        find_thresholds(checked, thresholds, strand_tops);
        sampler.thresholds = thresholds;
        sampler.strand_tops = strand_tops;
      }
      draw_from_tiles(sampler);
    });
  });
}

} // namespace mylib::cuda
