// multinomial with replacement, and any single draw.
#include "cpu/multinomial/paths.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
struct WeightSource {
  using Weight = Value;
  static constexpr double kWork = 1;

  Row row;

  const Value* leaf(int64_t tile, int size, Value* buffer, double& top) const {
    const Value* weights = read(row, tile * kTile, size, buffer);
    top = 0;
    if constexpr (std::is_same_v<Value, double>) {
      const WeightScale scale = WeightScale::for_heaviest(largest(weights, size));
      if (scale.is_shrunk) {
        top = scale.top();
        for (int index = 0; index < size; ++index) {
          buffer[index] = scale.applied(weights[index]);
        }
        return buffer;
      }
    }
    return weights;
  }

  double rescaled(Node node, double top) const {
    return WeightScale::rescaled(node, top);
  }
};

template <class Value>
class TreeWorker {
 public:
  explicit TreeWorker(const MultinomialJob& job)
      : job_(job), tree_(job.length(), job.draws.count) {}

  bool serve(int64_t row) {
    const auto [values, stream] = job_.locate(row);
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
