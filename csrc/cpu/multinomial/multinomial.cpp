// multinomial on a rectangular batch.
#include "cpu/multinomial/few_draws.h"
#include "cpu/multinomial/inverse_cdf.h"
#include "cpu/multinomial/race.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// The Lanes of RowLanes. Those past the last row repeat it.
struct ConsecutiveRows {
  const MultinomialJob& job;
  const int64_t first;
  const int count;
  const int length = job.length();

  int64_t row(int lane) const {
    return first + lane;
  }

  int64_t start(int) const {
    return 0;
  }

  template <class Value>
  void load(int lanes, Transposed<Value>& weights) const {
    if constexpr (std::is_same_v<Value, float>) {
      if (turn(lanes, weights)) {
        return;
      }
    }
    const int64_t stride = job.rows.first.stride;
    job.rows.first.visit<Value>([&]<class Stored>(const Stored*) {
      if (stride * sizeof(Stored) > 64) {
        return load_across<Value, Stored>(lanes, weights);
      }
      for (int lane = 0; lane < lanes; ++lane) {
        const Stored* stored = start_of<Stored>(lane);
        prefetch_ahead(stored, length * sizeof(Stored));
        for (int index = 0; index < length; ++index) {
          weights[index][lane] = Value(stored[index * stride]);
        }
      }
    });
  }

  // Loads whole vectors, if the rows are evenly spaced floats or follow each other.
  bool turn(int lanes, Transposed<float>& weights) const {
    const Rows& rows = job.rows;
    const Row own = rows[first];
    if (own.stride != 1 || (rows.axes > 1 && first % rows.sizes[0] + count > rows.sizes[0])) {
      return false;
    }
    const int64_t pitch = rows.axes == 0 ? length : rows.byte_strides[0] / own.element_bytes();
    const bool is_in_place = own.dtype == kDtypeOf<float> && count == lanes && length >= kQuad;
    if (!is_in_place && pitch != length) {
      return false;
    }
    alignas(64) float copy[kRowsAtOnce * kLongestInLanes + kQuad];
    if (!is_in_place) {
      own.visit<float>([&](auto* stored) { convert(stored, count * length, copy); });
      std::fill(copy + count * length, copy + lanes * length + kQuad, 0);
    }
    const float* lines = is_in_place ? static_cast<const float*>(own.data) : copy;
    for (int lane = 0; lane < lanes; lane += kLanes<float>) {
      turn_rows(lines + lane * pitch, pitch, length, lane, weights);
    }
    return true;
  }

  // Where a row's weights lie far apart, its neighbours probably share their cache lines.
  template <class Value, class Stored>
  void load_across(int lanes, Transposed<Value>& weights) const {
    const Stored* starts[kRowsAtOnce];
    for (int lane = 0; lane < lanes; ++lane) {
      starts[lane] = start_of<Stored>(lane);
    }
    for (int index = 0; index < length; ++index) {
      const int64_t offset = index * job.rows.first.stride;
      for (int lane = 0; lane < lanes; ++lane) {
        weights[index][lane] = Value(starts[lane][offset]);
      }
      for (size_t ahead = 0; ahead < kRowsAtOnce * sizeof(Stored); ahead += 64) {
        __builtin_prefetch(
            reinterpret_cast<const void*>(uintptr_t(starts[lanes - 1] + offset) + ahead + 64), 0,
            2);
      }
    }
  }

  template <class Stored>
  const Stored* start_of(int lane) const {
    return static_cast<const Stored*>(job.locate(row(std::min(lane, count - 1))).values.data);
  }
};

// InLanes as the Lanes of `serve_in_lanes`.
template <class InLanes>
class OnConsecutiveRows {
 public:
  explicit OnConsecutiveRows(const MultinomialJob& job) : job_(job), lanes_(job) {}

  uint64_t serve(int64_t first, int count) {
    return ~lanes_.serve(ConsecutiveRows{job_, first, count});
  }

 private:
  const MultinomialJob& job_;
  InLanes lanes_;
};

template <class InLanes, class Worker>
Fault draw_in_lanes(const MultinomialJob& job) {
  const double work = InLanes::work_for(job.length(), job.draws.count);
  return serve_in_lanes<OnConsecutiveRows<InLanes>, Worker, kRowsAtOnce>(job, work);
}

template <class Worker>
Fault draw_with(const MultinomialJob& job) {
  if (Worker::InLanes::suits(job, job.length())) {
    return draw_in_lanes<typename Worker::InLanes, Worker>(job);
  }
  if (!job.is_race() && FewDraws::suit(job)) {
    return draw_in_lanes<FewDraws, TreeWorker<float>>(job);
  }
  return serve_rows<Worker>(job, Worker::work_for(job.length(), job.draws.count));
}

} // namespace

template <>
Fault run(const MultinomialJob& job) {
  return with_value_type(job.rows, [&]<class Value>(Value) {
    return job.is_race() ? draw_with<RaceWorker<Value>>(job) : draw_with<TreeWorker<Value>>(job);
  });
}

} // namespace mylib::cpu::MYLIB_ISA
