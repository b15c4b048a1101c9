// multinomial with replacement, and any single draw.
#pragma once

#include "core/jobs/multinomial.h"
#include "cpu/tree/rough_row.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class TreeWorker {
 public:
  static double work_for(int64_t length, int64_t draws) {
    return length + draws * Tree<WeightSource<Value>>::kWorkPerSearch;
  }

  explicit TreeWorker(const MultinomialJob& job) : job_(job) {}

  bool serve(int64_t row, const Row& values) {
    const Stream stream = job_.locate(row).stream;
    if (std::is_same_v<Value, float> && RoughRow::suits(values.length, job_.draws.count) &&
        rough_.draw(values, stream, job_.draws, job_.draws.of_row(row))) {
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
