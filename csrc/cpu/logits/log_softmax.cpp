// filtered_log_softmax.
#include "core/jobs/log_softmax.h"

#include "cpu/logits/filtered_lanes.h"
#include "cpu/logits/filtered_row.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// For at least a vector of logits, at an ordinary temperature.
template <class Stored>
MYLIB_INLINE void write_ordinary(
    const Stored* logits, int size, RowLogprobs logprobs_of, float* logprobs) {
  const auto logprobs_at = [&](int index) __attribute__((always_inline)) {
    prefetch_ahead(logprobs + index, 1);
    Doubles wide;
    if constexpr (std::is_class_v<Stored>) {
      wide = Doubles::of(load_widened(logits + index));
    } else {
      wide = Doubles::at(logits + index);
    }
    return Doubles{logprobs_of(wide.low), logprobs_of(wide.high)};
  };
  const auto put = [&](int index, Doubles own) __attribute__((always_inline)) {
    store_narrowed(logprobs + index, own.low);
    store_narrowed(logprobs + index + kLanes<double>, own.high);
  };
  int index = 0;
  for (; index + 2 * kLanes<float> <= size; index += 2 * kLanes<float>) {
    const Doubles first = logprobs_at(index), second = logprobs_at(index + kLanes<float>);
    put(index, first);
    put(index + kLanes<float>, second);
  }
  for (; index < size; index += kLanes<float>) {
    // The last vector overlaps the one before.
    const int own = lesser(index, size - kLanes<float>);
    put(own, logprobs_at(own));
  }
}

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
  if (!tempering.is_ordinary() || size < kLanes<float>) {
    const Value* logits = load_part(row, first, size, buffer);
    for (int index = 0; index < size; ++index) {
      logprobs[index] = tempering.log_probability(logits[index], top, log_total);
    }
    return;
  }
  const RowLogprobs logprobs_of = RowLogprobs::of(top, tempering.factor, log_total);
  const bool is_as_stored = row.stored.stride == 1 && !row.mask.data && !row.threshold.is_set();
  const Row logits = is_as_stored ? row.stored.part(first, size)
                                  : row_over(load_part(row, first, size, buffer), size);
  logits.visit<Value>([&](auto* stored) { write_ordinary(stored, size, logprobs_of, logprobs); });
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
      job_.rows.first.visit<float>([&]<class Stored>(const Stored*) {
        for_each_bit(served, [&](int lane) {
          write_ordinary(
              static_cast<const Stored*>(job_.rows[first + lane].data), length,
              RowLogprobs::of(
                  rows_.root(lane).top, rows_.tempering(lane).factor, rows_.log_total(lane)),
              job_.logprobs + (first + lane) * length);
        });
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
    return job_.length() >= 3 * kLanes<float> && job_.rows.first.stride == 1 &&
        !job_.masks.first.data && rows_.filtered_lanes() == 0;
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
