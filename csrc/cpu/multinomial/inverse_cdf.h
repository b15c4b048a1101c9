// multinomial with replacement, and any single draw.
#pragma once

#include "core/jobs/multinomial.h"
#include "cpu/multinomial/lane_draws.h"
#include "cpu/tree/rough_draws.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class TreeWorker {
 public:
  // For short rows, which have too little work for a vector each.
  using InLanes = LaneDraws;

  static double work_for(int64_t length, int64_t draws) {
    return length + draws * Tree<WeightSource<Value>>::kWorkPerSearch;
  }

  explicit TreeWorker(const MultinomialJob& job) : job_(job) {}

  bool serve(int64_t row, const Row& values) {
    const Stream stream = job_.locate(row).stream;
    if (std::is_same_v<Value, float> && RoughDraws::suit(values.length, job_.draws.count) &&
        rough_.fill(values)) {
      parallel_for(job_.draws.count, RoughDraws::kWorkPerDraw, [&](int64_t begin, int64_t end) {
        RoughDraws(rough_, values, stream, job_.draws, job_.draws.of_row(row)).draw(begin, end);
      });
      return true;
    }
    const WeightSource<Value> source{values};
    tree_.fit(values.length, job_.draws.count);
    tree_.build(source);
    const double total = tree_.draw(source, stream, job_.draws, row).sum;
    if (!is_valid_total(total) && job_.treatment(total) == OnInvalid::kMask) {
      mask_columns(job_, row, 0, 1);
      return true;
    }
    return is_valid_total(total);
  }

 private:
  const MultinomialJob& job_;
  RoughRow rough_;
  Tree<WeightSource<Value>> tree_;
};

} // namespace mylib::cpu::MYLIB_ISA
