// multinomial on a rectangular batch.
#include "cpu/multinomial/inverse_cdf.h"
#include "cpu/multinomial/race.h"
#include "cpu/multinomial/short_rows.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// The Lanes of ShortRows. Those past the last row repeat it.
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
  void load(int lanes, Transposed& weights) const {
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

  // Where a row's weights lie far apart, its neighbours probably share their cache lines.
  template <class Value, class Stored>
  void load_across(int lanes, Transposed& weights) const {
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

Fault draw_from_short_rows(const MultinomialJob& job) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  const double work = work_for_short_row(job, job.length());
  parallel_for(job.rows.count, work, [&](int64_t begin, int64_t end) {
    ShortRows<MultinomialJob, ConsecutiveRows> rows_in_lanes(job, bad_rows);
    for (int64_t row = begin; row < end && !bad_rows.is_moot(row); row += kRowsAtOnce) {
      rows_in_lanes.serve({job, row, int(std::min<int64_t>(kRowsAtOnce, end - row))});
    }
  });
  return bad_rows.fault();
}

template <template <class> class Worker>
Fault draw_with(const MultinomialJob& job) {
  return serve_by_dtype<Worker>(job, Worker<float>::work_for(job.length(), job.draws.count));
}

} // namespace

template <>
Fault run(const MultinomialJob& job) {
  if (suits_short_rows(job, job.length())) {
    return draw_from_short_rows(job);
  }
  return job.is_race() ? draw_with<RaceWorker>(job) : draw_with<TreeWorker>(job);
}

} // namespace mylib::cpu::MYLIB_ISA
