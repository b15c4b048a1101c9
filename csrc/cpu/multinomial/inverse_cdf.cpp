// multinomial with replacement, and any single draw.
#include "cpu/multinomial/paths.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
class TreeWorker {
 public:
  explicit TreeWorker(const MultinomialJob& job)
      : job_(job), tree_(job.length(), job.draws.count) {}

  bool serve(int64_t row, const Row& values) {
    const Stream stream = job_.locate(row).stream;
    const WeightSource<Value> source{values};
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
  Tree<WeightSource<Value>> tree_;
};

} // namespace

Fault draw_by_inverse_cdf(const MultinomialJob& job) {
  const double work = job.length() + job.draws.count * Tree<WeightSource<float>>::kWorkPerSearch;
  return serve_by_dtype<TreeWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
