// sample_logits. See Note [One threshold].
#include "core/jobs/sample_logits.h"

#include "cpu/logits/threshold.h"
#include "cpu/support/driver.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
struct LogitSource {
  using Weight = float;
  static constexpr double kWork = 3;

  LogitRow<Value> row;
  Tempering tempering;
  // Each tile's largest logit, if they are known.
  const Value* tile_tops = nullptr;

  const float* leaf(int64_t tile, int size, float* __restrict weights, double& top) const {
    if (tile_tops && tile_tops[tile] < row.threshold.value) {
      top = -kInfinity<double>;
      return nullptr;
    }
    alignas(64) Value buffer[kTile];
    const Value* __restrict logits = load_tile(row, tile, buffer);
    const Value own_top = tile_tops ? tile_tops[tile] : largest(logits, size);
    top = own_top;
    const Value origin = Tempering::origin(own_top);
    if (!tempering.is_ordinary()) {
      for (int index = 0; index < size; ++index) {
        weights[index] = shared_exp2(tempering.exponent(logits[index], origin));
      }
      return weights;
    }
    const Tempering own = tempering;
    const auto weigh = [&](int index) __attribute__((always_inline)) {
      weights[index] = shared_exp2(own.ordinary_exponent(logits[index], origin));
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
  explicit LogitsWorker(const LogitsJob& job) : job_(job), tree_(job.length(), job.draws.count) {}

  bool serve(int64_t row) {
    const Filters filters = job_.filters(row);
    if (!filters.is_valid()) {
      return false;
    }
    const auto [values, stream] = job_.locate(row);
    LogitSource<Value> source{{values}, Tempering(filters[kTemperature])};
    if (filters.has_threshold(values.length)) {
      if (!finder_.find_tops(source.row)) {
        return false;
      }
      source.tile_tops = finder_.tile_tops();
      source.row.threshold = finder_.threshold(filters, source.tempering, [&] {
        tree_.build(source);
        return tree_.root(source).sum;
      });
      if (filters[kTemperature] == 0) {
        write_only_token(row, source.row.threshold.last_tie);
        return true;
      }
    }
    tree_.build(source);
    const Node root = tree_.draw(source, stream, job_.draws, row);
    if (!is_valid_total(root.sum)) {
      return false;
    }
    for (int64_t column = 0; job_.logprobs && column < job_.draws.count; ++column) {
      job_.write_logprob(source.row, source.tempering, root, row, column);
    }
    return true;
  }

 private:
  void write_only_token(int64_t row, int64_t token) const {
    std::fill_n(job_.draws.of_row(row), job_.draws.count, token);
    if (job_.logprobs) {
      std::fill_n(job_.logprobs + row * job_.draws.count, job_.draws.count, 0);
    }
  }

  const LogitsJob& job_;
  Tree<LogitSource<Value>> tree_;
  ThresholdFinder<Value> finder_;
};

} // namespace

template <>
Fault run(const LogitsJob& job) {
  using Source = LogitSource<float>;
  const double work = job.length() * Source::kWork + job.draws.count * Tree<Source>::kWorkPerSearch;
  return serve_by_dtype<LogitsWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
