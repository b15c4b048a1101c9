// multinomial on short rows. One has too little work for a vector, so the vectors run across rows.
#include "core/race.h"
#include "core/tiles.h"
#include "cpu/multinomial/paths.h"
#include "cpu/support/random.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr int kBatch = 2 * kBlocksAtOnce;
constexpr int kLongestForDraws = 128;
constexpr int kLongestForRace = 24;

// Some rows, transposed. The lanes past the last row repeat it.
class RowBatch {
 public:
  RowBatch(const MultinomialJob& job, BadRows<MultinomialJob>& bad_rows)
      : job_(job), bad_rows_(bad_rows), length_(job.length()) {
    int bucket = 0;
    for (int strand = 0; strand < std::min(length_, kStrands); ++strand) {
      for (int index = strand; index < length_; index += kStrands) {
        index_of_bucket_[bucket++] = index;
      }
    }
  }

  void serve(int64_t first_row, int count) {
    first_row_ = first_row;
    count_ = count;
    lanes_ = round_up(count, kLanes<double>);
    with_value_type(job_.rows, [&]<class Value>(Value) { load_weights<Value>(); });
    if (job_.is_race()) {
      return race();
    }
    if (job_.rows.first.dtype == kDtypeOf<double>) {
      shrink_huge_rows();
    }
    sum_buckets();
    for (int64_t column = 0; column < job_.draws.count; ++column) {
      draw(column);
    }
    for (int row = 0; row < count; ++row) {
      if (!is_valid_total(totals_[row])) {
        bad_rows_.reject(first_row + row, job_.treatment(totals_[row]));
      }
    }
  }

 private:
  template <class Value>
  void load_weights() {
    const int length = length_;
    const int64_t stride = job_.rows.first.stride;
    job_.rows.first.visit<Value>([&]<class Stored>(const Stored*) {
      if (stride * sizeof(Stored) > 64) {
        return load_across<Value, Stored>();
      }
      for (int row = 0; row < lanes_; ++row) {
        const void* data = job_.locate(first_row_ + std::min(row, count_ - 1)).values.data;
        prefetch_ahead(data, length * sizeof(Stored));
        const Stored* stored = static_cast<const Stored*>(data);
        for (int index = 0; index < length; ++index) {
          weights_[index][row] = Value(stored[index * stride]);
        }
      }
    });
  }

  // Where a row's weights lie far apart, its neighbours probably share their cache lines.
  template <class Value, class Stored>
  void load_across() {
    const Stored* starts[kBatch];
    for (int row = 0; row < lanes_; ++row) {
      const int64_t own = first_row_ + std::min(row, count_ - 1);
      starts[row] = static_cast<const Stored*>(job_.locate(own).values.data);
    }
    for (int index = 0; index < length_; ++index) {
      const int64_t offset = index * job_.rows.first.stride;
      for (int row = 0; row < lanes_; ++row) {
        weights_[index][row] = Value(starts[row][offset]);
      }
      for (size_t ahead = 0; ahead < kBatch * sizeof(Stored); ahead += 64) {
        __builtin_prefetch(
            reinterpret_cast<const void*>(uintptr_t(starts[lanes_ - 1] + offset) + ahead + 64), 0,
            2);
      }
    }
  }

  void shrink_huge_rows() {
    for (int row = 0; row < lanes_; ++row) {
      double heaviest = 0;
      for (int index = 0; index < length_; ++index) {
        heaviest = greater(heaviest, weights_[index][row]);
      }
      const WeightScale scale = WeightScale::for_heaviest(heaviest);
      for (int index = 0; scale.is_shrunk && index < length_; ++index) {
        weights_[index][row] = scale.applied(weights_[index][row]);
      }
    }
  }

  // Replaces each weight by its bucket's end. See Note [Tiles].
  void sum_buckets() {
    const int length = length_;
    for (int row = 0; row < lanes_; row += kLanes<double>) {
      Vector<double> base = {};
      Vector<double> lowest = {};
      for (int strand = 0; strand < std::min(length, kStrands); ++strand) {
        Vector<double> prefix = load(&weights_[strand][row]);
        lowest = lesser(lowest, prefix);
        store(&weights_[strand][row], base + prefix);
        for (int index = strand + kStrands; index < length; index += kStrands) {
          const Vector<double> weight = load(&weights_[index][row]);
          lowest = lesser(lowest, weight);
          prefix += weight;
          store(&weights_[index][row], base + prefix);
        }
        base += prefix;
      }
      store(totals_ + row, lowest < 0 ? broadcast(kNan) : base);
    }
  }

  void draw(int64_t column) {
    const int length = length_;
    PhiloxBlock blocks[kBatch + kBlocksAtOnce];
    fill_across_rows(
        job_, Purpose::kLowLevels, job_.draws.number(column), first_row_, count_, blocks);
    double points[kBatch] = {};
    for (int row = 0; row < count_; ++row) {
      points[row] = point_in_buckets(uniform_of_level(blocks[row], 0), totals_[row]);
    }
    int64_t passed[kBatch];
    for (int row = 0; row < count_; row += kLanes<double>) {
      const Vector<double> point = load(points + row);
      Vector<int64_t> sum = {};
#pragma GCC unroll 4
      for (int index = 0; index < length; ++index) {
        sum -= load(&weights_[index][row]) <= point;
      }
      store(passed + row, sum);
    }
    for (int row = 0; row < count_; ++row) {
      job_.draws.of_row(first_row_ + row)[column] = index_of_bucket_[passed[row]];
    }
  }

  // Ranks every key. Zero weights tie for last, and so come out in the order that "fill" wants.
  void race() {
    const int length = length_;
    int64_t keys[kLongestForRace][kBatch];
    PhiloxBlock coarse[kBatch + kBlocksAtOnce] = {};
    PhiloxBlock fine[kBatch + kBlocksAtOnce] = {};
    int64_t positives[kBatch] = {};
    int64_t valid[kBatch] = {};
    for (int index = 0; index < length; ++index) {
      if (index % kCoarsePerBlock == 0) {
        fill_across_rows(
            job_, Purpose::kRaceCoarse, index / kCoarsePerBlock, first_row_, count_, coarse);
      }
      fill_across_rows(job_, Purpose::kRaceFine, index, first_row_, count_, fine);
      uint64_t leading[kBatch];
      for (int row = 0; row < lanes_; ++row) {
        leading[row] = coarse_bits(coarse[row], index % kCoarsePerBlock);
      }
      for (int row = 0; row < lanes_; ++row) {
        const double weight = weights_[index][row];
        const uint64_t key = arrival_key(leading[row], fine[row].low, weight);
        // Signed, which is what vectors can compare.
        keys[index][row] = (weight > 0 ? key : ~uint64_t{0}) ^ uint64_t { 1 } << 63;
        positives[row] += weight > 0;
        valid[row] += is_valid_weight(weight);
      }
    }
    int8_t order[kBatch][kLongestForRace];
    for (int row = 0; row < lanes_; row += kLanes<int64_t>) {
      for (int index = 0; index < length; ++index) {
        const Vector<int64_t> own = load(&keys[index][row]);
        Vector<int64_t> rank = broadcast<int64_t>(index);
        for (int other = 0; other < index; ++other) {
          rank += load(&keys[other][row]) > own;
        }
        for (int other = index + 1; other < length; ++other) {
          rank -= load(&keys[other][row]) < own;
        }
        for (int lane = 0; lane < kLanes<int64_t>; ++lane) {
          order[row + lane][rank[lane]] = index;
        }
      }
    }
    for (int row = 0; row < count_; ++row) {
      std::copy_n(order[row], job_.draws.count, job_.draws.of_row(first_row_ + row));
      if (valid[row] < length || !job_.accepts(positives[row])) {
        bad_rows_.reject(first_row_ + row);
      } else if (job_.on_shortfall == OnShortfall::kPad) {
        mask_columns(job_, first_row_ + row, positives[row], 1);
      }
    }
  }

  const MultinomialJob& job_;
  BadRows<MultinomialJob>& bad_rows_;
  int length_;
  int64_t first_row_;
  int count_;
  int lanes_;
  // With a spare entry, since an invalid row may pass every bucket.
  uint8_t index_of_bucket_[kLongestForDraws + 1] = {};
  alignas(64) double weights_[kLongestForDraws][kBatch];
  alignas(64) double totals_[kBatch];
};

} // namespace

bool suits_short_rows(const MultinomialJob& job) {
  if (job.is_race()) {
    return job.length() <= kLongestForRace;
  }
  // Each draw compares with every bucket, and with few rows the other lanes idle.
  const int64_t most_draws =
      job.rows.count < kLanes<double> ? 8 : std::max<int64_t>(64, 4096 / job.length());
  return job.length() <= kLongestForDraws && job.draws.count <= most_draws;
}

Fault draw_from_short_rows(const MultinomialJob& job) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  const double work = job.is_race() ? 40 * job.length() : 3 * job.length() + 40 * job.draws.count;
  parallel_for(job.rows.count, work, [&](int64_t begin, int64_t end) {
    RowBatch batch(job, bad_rows);
    for (int64_t row = begin; row < end && !bad_rows.is_moot(row); row += kBatch) {
      batch.serve(row, std::min<int64_t>(kBatch, end - row));
    }
  });
  return bad_rows.fault();
}

} // namespace mylib::cpu::MYLIB_ISA
