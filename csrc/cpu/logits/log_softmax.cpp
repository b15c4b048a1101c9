// filtered_log_softmax.
#include "core/jobs/log_softmax.h"

#include "cpu/logits/filtered_row.h"
#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
class LogSoftmaxWorker {
 public:
  explicit LogSoftmaxWorker(const LogSoftmaxJob& job) : job_(job), row_(job, 0) {}

  bool serve(int64_t row, const Row& values) {
    const Node root = row_.open(row, values) ? row_.root() : Node{};
    if (!is_valid_total(root.sum)) {
      return false;
    }
    parallel_for(divide_up(values.length, kTile), 3 * kTile, [&](int64_t begin, int64_t end) {
      const LogitSource<Value> source = row_.source();
      const double top = root.top;
      const double log_total = shared_log(root.sum);
      for (int64_t tile = begin; tile < end; ++tile) {
        const int size = tile_size(values.length, tile);
        float* __restrict logprobs = job_.logprobs + row * values.length + tile * kTile;
        if (source.tile_tops[tile] < source.row.threshold.value) {
          std::fill_n(logprobs, size, -kInfinity<float>);
          continue;
        }
        alignas(64) Value buffer[kTile];
        const Value* logits = load_tile(source.row, tile, buffer);
        for (int index = 0; index < size; ++index) {
          logprobs[index] = source.tempering.log_probability(logits[index], top, log_total);
        }
      }
    });
    return true;
  }

 private:
  const LogSoftmaxJob& job_;
  FilteredRow<Value> row_;
};

} // namespace

template <>
Fault run(const LogSoftmaxJob& job) {
  return serve_by_dtype<LogSoftmaxWorker>(job, 6.0 * job.length());
}

} // namespace mylib::cpu::MYLIB_ISA
