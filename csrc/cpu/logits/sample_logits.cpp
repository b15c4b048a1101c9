// sample_logits. See Note [One threshold].
#include "cpu/logits/threshold.h"
#include "cpu/support/driver.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
struct LogitSource {
  using Weight = float;
  static constexpr double kWork = 3;

  Row row;
  Tempering tempering;
  Value threshold = -kInfinity<Value>;
  // Each tile's largest logit, if they are known.
  const Value* tile_tops = nullptr;

  const float* leaf(int64_t tile, int size, float* __restrict weights, double& top) const {
    if (tile_tops && tile_tops[tile] < threshold) {
      top = -kInfinity<double>;
      return nullptr;
    }
    alignas(64) Value buffer[kTile];
    const Value* __restrict logits = read(row, tile * kTile, size, buffer);
    const Value own_top = tile_tops ? tile_tops[tile] : largest(logits, size);
    top = own_top;
    const Value origin = Tempering::origin(own_top);
    if (!tempering.is_ordinary()) {
      for (int index = 0; index < size; ++index) {
        const Value logit = logits[index];
        weights[index] = logit < threshold ? 0 : shared_exp2(tempering.exponent(logit, origin));
      }
      return weights;
    }
    const Tempering own = tempering;
    const Value least = threshold;
    const auto weigh = [&](int index) __attribute__((always_inline)) {
      const float weight = shared_exp2(own.ordinary_exponent(logits[index], origin));
      weights[index] = logits[index] < least ? 0 : weight;
    };
    int start = 0;
    for (; start + 64 <= size; start += 64) {
      prefetch_ahead(logits + start, 64 * sizeof(Value));
      for (int lane = 0; lane < 64; ++lane) {
        weigh(start + lane);
      }
    }
    for (; start < size; ++start) {
      weigh(start);
    }
    return weights;
  }

  double rescaled(Node node, double top) const {
    return tempering.rescaled(node, top);
  }
};

template <class Value>
class LogitsWorker {
 public:
  explicit LogitsWorker(const LogitsJob& job)
      : job_(job), streams_(job.seeding), tree_(job.length(), job.draws.count) {}

  bool serve(int64_t row) {
    const Filters settings = job_.settings(row);
    if (!settings.is_valid()) {
      return false;
    }
    LogitSource<Value> source{job_.rows[row], Tempering(settings)};
    if (settings.is_greedy() || settings.has_filter(job_.length())) {
      if (!finder_.find_tops(source.row)) {
        return false;
      }
      if (settings.is_greedy()) {
        write_best(row);
        return true;
      }
      source.tile_tops = finder_.tile_tops();
      source.threshold = finder_.threshold(settings, source.tempering, [&] {
        tree_.build(source);
        return tree_.root(source).sum;
      });
    }
    tree_.build(source);
    const Node root = tree_.draw(source, streams_[row], job_.draws, row);
    if (!is_valid_total(root.sum)) {
      return false;
    }
    for (int64_t column = 0; job_.logprobs && column < job_.draws.count; ++column) {
      const Value logit = source.row.template at<Value>(job_.draws.of_row(row)[column]);
      job_.logprobs[row * job_.draws.count + column] =
          source.tempering.log_probability(logit, root);
    }
    return true;
  }

 private:
  void write_best(int64_t row) const {
    std::fill_n(job_.draws.of_row(row), job_.draws.count, finder_.first_best());
    if (job_.logprobs) {
      std::fill_n(job_.logprobs + row * job_.draws.count, job_.draws.count, 0);
    }
  }

  const LogitsJob& job_;
  RowStreams streams_;
  Tree<LogitSource<Value>> tree_;
  ThresholdFinder<Value> finder_;
};

} // namespace

Fault sample_logits(const LogitsJob& job) {
  using Source = LogitSource<float>;
  const double work = job.length() * Source::kWork + job.draws.count * Tree<Source>::kWorkPerSearch;
  return serve_by_dtype<LogitsWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
