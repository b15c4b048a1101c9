// multinomial with replacement, and any single draw.
#include "driver.h"
#include "tree.h"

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

// Whether a row that has no valid total is served all the same: it is all zero, and padded.
bool pad_empty_row(const MultinomialJob& job, int64_t row, double total) {
  const bool is_padded = total == 0 && job.accepts(0);
  if (is_padded) {
    job.mask(row, 0, 1);
  }
  return is_padded;
}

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

// In a row of at most 32 weights each strand is one weight, and buckets are a plain running sum. So
// the vectors run across rows instead.
class ShortRows {
 public:
  static constexpr int kBatch = 48;
  static constexpr int kMaxDraws = 16;

  explicit ShortRows(const MultinomialJob& job) : job_(job), streams_(job.seeding) {}

  void serve(int64_t first_row, int count, Verdict<MultinomialJob>& verdict) {
    const int length = job_.length();
    const int padded = round_up(count, kLanes<double>);
    job_.rows.first.visit<float>([&]<class Stored>(const Stored*) {
      const int64_t stride = job_.rows.first.stride;
      for (int row = 0; row < padded; ++row) {
        const void* data = job_.rows[first_row + std::min(row, count - 1)].data;
        prefetch_ahead(data, length * sizeof(Stored));
        for (int index = 0; index < length; ++index) {
          weights_[index][row] = static_cast<const Stored*>(data)[index * stride];
        }
      }
    });
    for (int row = 0; row < padded; row += kLanes<double>) {
      Vector<double> total = {};
      Vector<double> lowest = {};
      for (int index = 0; index < length; ++index) {
        const Vector<double> weight = load_as_double(&weights_[index][row]);
        lowest = lesser(lowest, weight);
        total += weight;
        store(&ends_[index][row], total);
      }
      store(totals_ + row, lowest < 0 ? broadcast(kNan) : total);
    }
    for (int64_t column = 0; column < job_.draws.count; ++column) {
      draw(first_row, count, column);
    }
    for (int row = 0; row < count; ++row) {
      if (!is_valid_total(totals_[row]) && !pad_empty_row(job_, first_row + row, totals_[row])) {
        verdict.reject(first_row + row);
      }
    }
  }

 private:
  void draw(int64_t first_row, int count, int64_t column) {
    Block blocks[kBatch + kBlocksAtOnce];
    streams_.fill_across(Purpose::kLowLevels, job_.draws.number(column), first_row, count, blocks);
    double points[kBatch] = {};
    for (int row = 0; row < count; ++row) {
      points[row] = point_in_buckets(uniform_of_level(blocks[row], 0), totals_[row]);
    }
    int64_t passed[kBatch];
    for (int row = 0; row < count; row += kLanes<double>) {
      Vector<int64_t> sum = {};
      for (int index = 0; index < job_.length(); ++index) {
        sum -= load(&ends_[index][row]) <= load(points + row);
      }
      store(passed + row, sum);
    }
    for (int row = 0; row < count; ++row) {
      job_.draws.of_row(first_row + row)[column] = passed[row];
    }
  }

  const MultinomialJob& job_;
  RowStreams streams_;
  alignas(64) float weights_[kStrands][kBatch];
  alignas(64) double ends_[kStrands][kBatch];
  alignas(64) double totals_[kBatch];
};

Fault draw_from_short_rows(const MultinomialJob& job) {
  const ExactArithmetic exact;
  Verdict verdict(job);
  const double work = 3 * job.length() + 30 * job.draws.count;
  parallel_for(job.rows.count, work, [&](int64_t begin, int64_t end) {
    ShortRows worker(job);
    for (int64_t row = begin; row < end && !verdict.is_moot(row); row += ShortRows::kBatch) {
      worker.serve(row, std::min<int64_t>(ShortRows::kBatch, end - row), verdict);
    }
  });
  return verdict.fault();
}

} // namespace

Fault draw_by_inverse_cdf(const MultinomialJob& job) {
  const double work = job.length() + job.draws.count * Tree<WeightSource<float>>::kWorkPerSearch;
  if (job.rows.first.dtype == Dtype::kFloat64) {
    return serve_rows<TreeWorker<double>>(job, job.rows.count, work);
  }
  if (job.length() <= kStrands && job.draws.count <= ShortRows::kMaxDraws) {
    return draw_from_short_rows(job);
  }
  return serve_rows<TreeWorker<float>>(job, job.rows.count, work);
}

} // namespace mylib::cpu::MYLIB_ISA
