// A row of logits under its mask and filters, which every operator on logits starts from.
#pragma once

#include "core/jobs/sample_logits.h"
#include "cpu/logits/logit_source.h"
#include "cpu/logits/threshold.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class FilteredRow {
 public:
  FilteredRow(const LogitsJob& job, int64_t draws)
      : job_(job),
        tree_(job.length(), draws),
        finder_(tops_),
        filters_(job.shared_filters),
        source_{{}, Tempering(1)} {}

  // Only checks the row.
  bool check(int64_t row, const Row& values);

  // Finds the threshold. A row without one is not read, so its root must be checked too.
  bool open(int64_t row, const Row& values);

  // Checks the logits without weighing them. After it or `root`, the tops are known.
  bool find_tops();

  // The largest logit, and the kept weights' sum relative to it.
  Node root();

  // The same, and in that pass the row's weighted depths. See Note [Entropy].
  Node root_and_depths(uint64_t& depths);

  // Returns the root. Nothing is drawn unless its total is valid.
  Node draw(Stream stream, const Draws& draws, int64_t row);

  // Draws the same tokens by Note [Rough sums], where that pays. Returns whether it did.
  bool draw_roughly(Stream stream, const Draws& draws, int64_t row);

  // As Tree::copy_weights. A row of several tiles needs `root` first.
  void copy_weights(int level, int64_t tile, double* to) const;

  // A finite value at or somewhat below the `count`-th largest logit. It needs the tops.
  Value bound_of_best(int64_t count);

  const Filters& filters() const {
    return filters_;
  }

  const LogitSource<Value>& source() const {
    return source_;
  }

  const Tops<Value>& tops() const {
    return tops_;
  }

 private:
  template <Sums kSums>
  Node sum_row(float* tile_depths);

  void use_tops();

  const LogitsJob& job_;
  Tree<LogitSource<Value>> tree_;
  Tops<Value> tops_;
  ThresholdFinder<Value> finder_;
  ListSelector<Value> selector_;
  Buffer<float> tile_depths_;
  Filters filters_;
  LogitSource<Value> source_;
};

} // namespace mylib::cpu::MYLIB_ISA
