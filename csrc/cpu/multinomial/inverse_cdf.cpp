// multinomial with replacement, and any single draw.
#include "cpu/support/driver.h"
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
      if (largest(weights, size) >= kHugeWeight) {
        top = 1;
        for (int index = 0; index < size; ++index) {
          buffer[index] = shrunk(weights[index]);
        }
        return buffer;
      }
    }
    return weights;
  }

  double rescaled(Node node, double top) const {
    return rescaled_weight(node, top);
  }
};

template <class Value>
class TreeWorker {
 public:
  explicit TreeWorker(const MultinomialJob& job)
      : job_(job), streams_(job.seeding), tree_(job.length(), job.draws.count) {}

  bool serve(int64_t row) {
    const WeightSource<Value> source{job_.rows[row]};
    tree_.build(source);
    const double total = tree_.draw(source, streams_[row], job_.draws, row).sum;
    return is_valid_total(total) || pad_empty_row(job_, row, total);
  }

 private:
  const MultinomialJob& job_;
  RowStreams streams_;
  Tree<WeightSource<Value>> tree_;
};

} // namespace

Fault draw_by_inverse_cdf(const MultinomialJob& job) {
  const double work = job.length() + job.draws.count * Tree<WeightSource<float>>::kWorkPerSearch;
  return serve_by_dtype<TreeWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
