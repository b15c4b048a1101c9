// filtered_log_softmax.
#include "core/jobs/log_softmax.h"

#include "cpu/logits/filtered_lanes.h"
#include "cpu/logits/filtered_row.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// For up to a tile of a row, from `first` on.
template <class Value>
void write_logprobs(
    const LogitRow<Value>& row,
    int64_t first,
    int size,
    Tempering tempering,
    double top,
    double log_total,
    float* __restrict logprobs) {
  alignas(64) Value buffer[kTile];
  const Value* logits = load_part(row, first, size, buffer);
  const auto write = [&](Tempering own) __attribute__((always_inline)) {
    for (int index = 0; index < size; ++index) {
      logprobs[index] = own.log_probability(logits[index], top, log_total);
    }
  };
  if (!tempering.is_ordinary()) {
    return write(tempering);
  }
  // So that the compiler drops the multiplications by it.
  tempering.stretch = 1;
  write(tempering);
}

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
      const double log_total = shared_log(root.sum);
      for (int64_t tile = begin; tile < end; ++tile) {
        const int size = tile_size(values.length, tile);
        float* logprobs = job_.logprobs + row * values.length + tile * kTile;
        if (source.tile_tops[tile] < source.row.threshold.value) {
          std::fill_n(logprobs, size, -kInfinity<float>);
          continue;
        }
        write_logprobs(
            source.row, tile * kTile, size, source.tempering, root.top, log_total, logprobs);
      }
    });
    return true;
  }

 private:
  const LogSoftmaxJob& job_;
  FilteredRow<Value> row_;
};

class LogSoftmaxLanes {
 public:
  explicit LogSoftmaxLanes(const LogSoftmaxJob& job) : job_(job), rows_(job) {}

  uint64_t serve(int64_t first, int count) {
    rows_.open(first, count);
    const uint64_t served = rows_.weigh();
    rows_.take_logarithms();
    const int length = job_.length();
    if (reads_rows_again()) {
      for_each_bit(served, [&](int lane) {
        write_logprobs<float>(
            {job_.rows[first + lane]}, 0, length, rows_.tempering(lane), rows_.root(lane).top,
            rows_.log_total(lane), job_.logprobs + (first + lane) * length);
      });
      return served;
    }
    const LaneLogprobs logprobs_of = rows_.log_probabilities();
    const Floats* logits = rows_.columns().data();
    store_rows(job_.logprobs + first * length, count, length, [&](int index) {
      return logprobs_of(logits[index]);
    });
    return served;
  }

 private:
  // Whether that costs less than turning the columns back into rows.
  bool reads_rows_again() const {
    return job_.length() >= 64 && job_.rows.first.stride == 1 && !job_.masks.first.data &&
        rows_.filtered_lanes() == 0;
  }

  const LogSoftmaxJob& job_;
  FilteredLanes rows_;
};

} // namespace

template <>
Fault run(const LogSoftmaxJob& job) {
  const double work = 6.0 * job.length();
  return suits_lanes(job) ? serve_in_lanes<LogSoftmaxLanes, LogSoftmaxWorker<float>>(job, work)
                          : serve_by_dtype<LogSoftmaxWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
