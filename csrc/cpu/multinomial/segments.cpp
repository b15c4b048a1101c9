// segment_multinomial, by multinomial's own workers.
//
// Threads take rows in small chunks as they come free. A short row waits for others of its length,
// to share vectors with. A hub is left until last, when all the threads work on it.
#include "core/jobs/segments.h"

#include <mutex>
#include <vector>

#include "cpu/multinomial/inverse_cdf.h"
#include "cpu/multinomial/race.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr int kRowsPerChunk = 64;
constexpr double kWorkOfHub = 4 * kWorkPerThread;

// Short lengths are rounded up to three leading bits, and padded with zeros, which change no
// sample.
constexpr int class_of(int length) {
  const int shift = std::max<int>(std::bit_width(unsigned(length - 1)) - 3, 0);
  return 4 * shift + ((length - 1) >> shift);
}

constexpr int length_of_class(int number) {
  const int shift = std::max(number / 4 - 1, 0);
  return (number - 4 * shift + 1) << shift;
}

static_assert(length_of_class(class_of(kLongestInLanes)) == kLongestInLanes);

// The Lanes of RowLanes.
struct WaitingRows {
  const SegmentJob* job;
  int length;
  int count = 0;
  uint64_t rows[kRowsAtOnce];
  Segment segments[kRowsAtOnce];

  int64_t row(int lane) const {
    return rows[lane];
  }

  int64_t start(int lane) const {
    return segments[lane].start;
  }

  template <class Value>
  void load(int lanes, Transposed<Value>& weights) const {
    if constexpr (std::is_same_v<Value, float>) {
      if (job->rows.first.dtype == kDtypeOf<float> && job->rows.first.stride == 1) {
        return turn(lanes, weights);
      }
    }
    for (int index = 0; index < length; ++index) {
      std::fill_n(weights[index], kRowsAtOnce, 0);
    }
    const int64_t stride = job->rows.first.stride;
    job->rows.first.visit<Value>([&](auto* stored) {
      for (int lane = 0; lane < count; ++lane) {
        const Segment own = segments[lane];
        for (int index = 0; index < own.length; ++index) {
          weights[index][lane] = Value(stored[(own.start + index) * stride]);
        }
      }
    });
  }

  // Pads each vector's rows, and then loads whole vectors.
  void turn(int lanes, Transposed<float>& weights) const {
    const float* stored = static_cast<const float*>(job->rows.first.data);
    alignas(64) float padded[kRowsAtOnce][kLongestInLanes];
    for (int lane = 0; lane < lanes; ++lane) {
      const Segment own = lane < count ? segments[lane] : Segment{};
      for (int index = 0; index < length; index += kLanes<float>) {
        const float* from = stored + own.start + std::min<int64_t>(index, own.length);
        store(padded[lane] + index, load_first(from, own.length - index, 0.0f));
      }
    }
    for (int lane = 0; lane < lanes; lane += kLanes<float>) {
      turn_rows(padded[lane], kLongestInLanes, length, lane, weights);
    }
  }
};

struct Hub {
  int64_t row;
  Segment segment;
};

template <class Worker>
class SegmentServer {
 public:
  explicit SegmentServer(const SegmentJob& job) : job_(job), bad_rows_(job) {}

  Fault serve_all() {
    const Parts parts = threads_for_job();
    const int64_t chunk =
        std::clamp<int64_t>(job_.rows.count / parts.count() / 8, 1, kRowsPerChunk);
    parts.run([&](int64_t, int64_t, int64_t) { serve_chunks(chunk, parts.count() > 1); });
    serve_hubs();
    return bad_rows_.fault();
  }

 private:
  double work_for(Segment segment) const {
    const int64_t length = std::max<int64_t>(segment.length, 0);
    return Worker::work_for(
        length, job_.is_race() ? std::min(length, job_.draws.count) : job_.draws.count);
  }

  // Looks at no more rows than it takes to know.
  Parts threads_for_job() const {
    const int64_t threads = host.thread_count();
    double work = 0;
    for (int64_t row = 0; threads > 1 && row < job_.rows.count; ++row) {
      work += work_for(job_.segment(row));
      if (work >= threads * kWorkPerThread) {
        break;
      }
    }
    return Parts(job_.rows.count, (work + 1) / job_.rows.count);
  }

  void serve_chunks(int64_t chunk, bool defers_hubs) {
    Worker worker(job_);
    typename Worker::InLanes lanes(job_);
    WaitingRows waiting[class_of(kLongestInLanes) + 1];
    const auto flush = [&](WaitingRows& rows) {
      rows.job = &job_;
      rows.length = length_of_class(&rows - waiting);
      for_each_bit(lanes.serve(rows), [&](int lane) {
        serve(worker, rows.rows[lane], rows.segments[lane]);
      });
      rows.count = 0;
    };
    int64_t first;
    while ((first = next_.fetch_add(chunk)) < job_.rows.count && !bad_rows_.is_moot(first)) {
      const int count = std::min(chunk, job_.rows.count - first);
      Segment segments[kRowsPerChunk];
      look_up(first, count, segments);
      for (int place = 0; place < count; ++place) {
        const int64_t row = first + place;
        const Segment segment = segments[place];
        if (segment.length <= 0) {
          bad_rows_.reject(row, segment.length == 0 ? OnInvalid::kMask : job_.on_invalid);
        } else if (Worker::InLanes::suits(job_, segment.length)) {
          WaitingRows& own = waiting[class_of(segment.length)];
          own.rows[own.count] = row;
          own.segments[own.count] = segment;
          if (++own.count == kRowsAtOnce) {
            flush(own);
          }
        } else if (defers_hubs && work_for(segment) >= kWorkOfHub) {
          const std::lock_guard lock(mutex_);
          hubs_.push_back({row, segment});
        } else {
          serve(worker, row, segment);
        }
      }
    }
    for (WaitingRows& rows : waiting) {
      if (rows.count > 0) {
        flush(rows);
      }
    }
  }

  // A chunk at a time, so that the cache misses overlap.
  void look_up(int64_t first, int count, Segment* segments) const {
    for (int place = 0; place < count; ++place) {
      segments[place] = job_.segment(first + place);
      __builtin_prefetch(job_.weights_of(segments[place]).data);
    }
  }

  // Those that outweigh a thread's share of what is left go in turn, and the rest side by side.
  void serve_hubs() {
    std::sort(hubs_.begin(), hubs_.end(), [](const Hub& one, const Hub& other) {
      return one.segment.length > other.segment.length;
    });
    double left = 0;
    for (const Hub& hub : hubs_) {
      left += work_for(hub.segment);
    }
    const int64_t count = hubs_.size();
    next_ = 0;
    for (Worker worker(job_); next_ < count; ++next_) {
      const Hub& hub = hubs_[next_];
      if (work_for(hub.segment) * host.thread_count() < left) {
        break;
      }
      left -= work_for(hub.segment);
      serve(worker, hub.row, hub.segment);
    }
    parallel_for(count - next_, kWorkOfHub, [&](int64_t, int64_t) {
      Worker worker(job_);
      for (int64_t own = next_++; own < count; own = next_++) {
        serve(worker, hubs_[own].row, hubs_[own].segment);
      }
    });
  }

  void serve(Worker& worker, int64_t row, Segment segment) {
    if (!worker.serve(row, job_.weights_of(segment))) {
      return bad_rows_.reject(row);
    }
    int64_t* indices = job_.draws.of_row(row);
    std::transform(indices, indices + job_.draws.count, indices, [=](int64_t index) {
      return index < 0 ? index : segment.start + index;
    });
  }

  const SegmentJob& job_;
  BadRows<SegmentJob> bad_rows_;
  // The next row, and then the next hub, that no thread has taken.
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::vector<Hub> hubs_;
};

} // namespace

template <>
Fault run(const SegmentJob& job) {
  const ExactArithmetic exact;
  return with_value_type(job.rows, [&]<class Value>(Value) {
    return job.is_race() ? SegmentServer<RaceWorker<Value>>(job).serve_all()
                         : SegmentServer<TreeWorker<Value>>(job).serve_all();
  });
}

} // namespace mylib::cpu::MYLIB_ISA
