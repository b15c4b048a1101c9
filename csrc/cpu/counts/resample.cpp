// resample. See Note [Resampling].
#include "core/jobs/resample.h"

#include "cpu/logits/filtered_row.h"
#include "cpu/support/driver.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

// Replaces a tile's weights by the ends of their spans. Returns whether they were valid.
bool cut_span(Span span, int size, double* values) {
  const double total = sum_tile(values, size);
  if (!is_valid_total(total)) {
    return false;
  }
  const Quantiser quantiser(total);
  uint64_t quanta[kTile];
  std::transform(values, values + size, quanta, quantiser);
  uint64_t passed = 0;
#pragma GCC unroll 4
  for (int index = 0; index < size; ++index) {
    quanta[index] = passed += quanta[index];
  }
  std::transform(quanta, quanta + size, values, SpanCutter(span, passed));
  return true;
}

// `cuts` has where a tile's span begins, and then where each entry's ends. Each becomes the number
// of points below it.
void count_points(const ResampleJob& job, Stream stream, int count, double* cuts) {
  if (!job.is_stratified) {
    const double uniform = job.uniform_of(stream, 0);
    std::transform(
        cuts, cuts + count, cuts, [=](double cut) { return points_below(cut, uniform); });
    return;
  }
  uint64_t strata[kTile + 1 + kBlocksAtOnce];
  PhiloxBlock blocks[kTile + 1 + kBlocksAtOnce];
  std::transform(cuts, cuts + count, strata, [](double cut) { return int64_t(cut); });
  std::fill_n(strata + count, kBlocksAtOnce, 0);
  gather_blocks(stream, purpose_of_level(0), strata, count, blocks);
  for (int index = 0; index < count; ++index) {
    cuts[index] = points_below(cuts[index], uniform_of_level(blocks[index], 0));
  }
}

// Entry i of a tile fills the places from ends[i] to ends[i + 1].
void repeat_indices(const double* ends, int size, int64_t first, int64_t* indices) {
  constexpr int kMostMarked = 8 * kTile;
  const int64_t count = ends[size] - ends[0];
  if (count > kMostMarked) {
    for (int index = 0; index < size; ++index) {
      std::fill(indices + int64_t(ends[index]), indices + int64_t(ends[index + 1]), first + index);
    }
    return;
  }
  // A loop over each entry's few places would be hard to predict. So each entry marks its first
  // place, where the next overwrites one that has none, and the latest mark is carried along.
  uint16_t marks[kMostMarked + 1];
  std::fill_n(marks, count, 0);
  int32_t places[kTile];
  std::transform(ends, ends + size, places, [begin = ends[0]](double end) { return end - begin; });
#pragma GCC unroll 4
  for (int index = 0; index < size; ++index) {
    marks[places[index]] = index;
  }
  int64_t* own = indices + int64_t(ends[0]);
  int64_t latest = 0;
#pragma GCC unroll 4
  for (int place = 0; place < count; ++place) {
    latest = greater<int64_t>(latest, marks[place]);
    own[place] = first + latest;
  }
}

template <class Value>
class ResampleWorker {
 public:
  explicit ResampleWorker(const ResampleJob& job)
      : job_(job),
        levels_(job.length()),
        weights_(job.are_logs ? 1 : job.length(), 0),
        logits_(job, 0) {
    cuts_.reserve(levels_.all_tiles());
  }

  bool serve(int64_t row, const Row& values) {
    if (!job_.are_logs) {
      weights_.build(WeightSource<Value>{values});
    } else if (logits_.open(row, values) && levels_.count > 1) {
      logits_.root();
    }
    const Stream stream = job_.locate(row).stream;
    std::atomic<bool> is_valid = true;
    for (int level = levels_.count - 1; level >= 0 && is_valid; --level) {
      const int64_t tiles = levels_.tiles(level);
      const double work = 10.0 * kTile + (level == 0 ? 2.0 * job_.draws.count / tiles : 0);
      parallel_for(tiles, work, [&](int64_t begin, int64_t end) {
        for (int64_t tile = begin; tile < end; ++tile) {
          if (!serve_tile(values, stream, level, tile, job_.draws.of_row(row))) {
            is_valid = false;
          }
        }
      });
    }
    return is_valid;
  }

 private:
  bool serve_tile(const Row& values, Stream stream, int level, int64_t tile, int64_t* indices) {
    const Span span = job_.span_of(levels_, cuts_.data(), level, tile);
    const int size = tile_size(levels_.lengths[level], tile);
    double own[kTile + 1];
    own[0] = span.begin;
    double* cuts = level == 0 ? own + 1 : &cuts_[levels_.first_tiles[level - 1] + tile * kTile];
    if (span.begin == span.end) {
      std::fill_n(cuts, level == 0 ? 0 : size, span.end);
      return true;
    }
    job_.are_logs ? logits_.copy_weights(level, tile, cuts)
                  : weights_.copy_weights(WeightSource<Value>{values}, level, tile, cuts);
    if (!cut_span(span, size, cuts)) {
      return false;
    }
    if (level == 0) {
      count_points(job_, stream, size + 1, own);
      repeat_indices(own, size, tile * kTile, indices);
    }
    return true;
  }

  const ResampleJob& job_;
  const Levels levels_;
  Tree<WeightSource<Value>> weights_;
  FilteredRow<Value> logits_;
  Buffer<double> cuts_;
};

} // namespace

template <>
Fault run(const ResampleJob& job) {
  return serve_by_dtype<ResampleWorker>(job, 12.0 * job.length() + 2.0 * job.draws.count);
}

} // namespace mylib::cpu::MYLIB_ISA
