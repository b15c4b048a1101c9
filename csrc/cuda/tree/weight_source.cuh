// Rows of weights, as the Sampler of a Tree.
#pragma once

#include "core/jobs/multinomial.h"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {

template <class Value>
struct WeightSource {
  static constexpr bool kIsScaled = std::is_same_v<Value, double>;

  Row row;

  __device__ Strand<Value> leaf(int64_t tile, double& top) const {
    Strand<Value> strand;
    strand.load(row, tile, 0);
    top = 0;
    if constexpr (kIsScaled) {
      strand.for_each([&](int, double weight) { strand.is_poisoned |= weight < 0; });
      const WeightScale scale = {
          __any_sync(kAllLanes, WeightScale::for_heaviest(strand.largest()).is_shrunk) != 0};
      if (scale.is_shrunk) {
        top = scale.top();
        strand.for_each([&](int, double& weight) { weight = scale.applied(weight); });
      }
    } else {
      WeightCheck check;
      strand.for_each([&](int, float& weight) { weight = check(weight); });
      strand.is_poisoned = check.has_failed();
    }
    return strand;
  }

  __device__ double rescaled(Node node, double top) const {
    return WeightScale::rescaled(node, top);
  }
};

template <class Value, class Job = MultinomialJob>
struct WeightSampler {
  Checked<Job> job;

  __device__ WeightSource<Value> source(int64_t row) const {
    return {job.locate(row).values};
  }

  __device__ OnInvalid treatment(double total) const {
    return job.treatment(total);
  }

  __device__ void record(
      const WeightSource<Value>&, int64_t row, int64_t column, int64_t index, Node) const {
    job.draws.of_row(row)[column] = index;
  }
};

// Returns each row's nodes below its top tile, as Tree::nodes. It checks nothing: a bad row's total
// is not valid.
const Node* sum_weight_levels(const Rows& weights, Launcher& launcher);

} // namespace mylib::cuda
