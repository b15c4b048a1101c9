// Short rows of logits under their masks and filters. See Note [Rows in lanes].
#pragma once

#include "cpu/logits/lane_filters.h"
#include "cpu/support/driver.h"
#include "cpu/support/lane_math.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

// Tempering::log_probability for a vector of doubles, at ordinary temperatures.
struct RowLogprobs {
  Vector<double> tops;
  Vector<double> factors;
  Vector<double> log_totals;

  static MYLIB_INLINE RowLogprobs of(double top, double factor, double log_total) {
    return {broadcast(top == 0 ? -0.0 : top), broadcast(factor), broadcast(log_total)};
  }

  MYLIB_INLINE Vector<double> operator()(Vector<double> logits) const {
    return (logits - tops) * factors * kLn2 - log_totals;
  }
};

// The same for a vector of floats, each from a row of its own.
struct LaneLogprobs {
  RowLogprobs low;
  RowLogprobs high;

  MYLIB_INLINE Floats operator()(Floats logits) const {
    const Doubles wide = Doubles::of(logits);
    return Doubles{low(wide.low), high(wide.high)}.narrowed();
  }
};

class FilteredLanes {
 public:
  explicit FilteredLanes(const LogitsJob& job) : job_(job), columns_(job), filtering_(columns_) {
    if (job.has_shared_filters) {
      take_filters(0, kRowsInLanes);
    }
  }

  // Loads the rows, and applies their filters.
  void open(int64_t first, int count) {
    columns_.load(first, count);
    if (!job_.has_shared_filters) {
      take_filters(first, count);
    }
    const Floats tops = columns_.tops();
    lanes_ = ordinary_ & low_bits(count) & lanes_within(tops, -kLargest<float>, kLargest<float>);
    if (lanes_ & needing_totals_) {
      sum(first_scales_, [](int, Floats, Floats) {});
    }
    if (lanes_ & filtered_) {
      filtering_.apply(filters_, lanes_ & filtered_, totals_);
    }
  }

  // Sums the kept weights. Returns a bit for each lane that it can serve: a valid row, at an
  // ordinary temperature.
  uint64_t weigh() {
    sum(scales_, [](int, Floats, Floats) {});
    return lanes_;
  }

  // The same, and in that pass each row's weighted depths. See Note [Entropy].
  uint64_t weigh_with_depths(Floats& depths) {
    Floats strands[kStrands];
    MYLIB_UNROLL
    for (Floats& own : strands) {
      own = Floats{};
    }
    sum(scales_, [&](int index, Floats weight, Floats exponent) {
      Floats& own = strands[index & (kStrands - 1)];
      own = add_weighted_depths(own, weight, exponent);
    });
    depths = fold_by_halves(strands);
    return lanes_;
  }

  // After `weigh`, for log-probabilities.
  void take_logarithms() {
#pragma GCC unroll 1
    for (int lane = 0; lane < kRowsInLanes; ++lane) {
      log_totals_[lane] = shared_log(totals_[lane]);
    }
  }

  LaneLogprobs log_probabilities() const {
    const Floats given = columns_.tops();
    const Doubles tops = Doubles::of(given == 0 ? broadcast(-0.0f) : given);
    const Doubles factors = Doubles::at(factors_), log_totals = Doubles::at(log_totals_);
    return {{tops.low, factors.low, log_totals.low}, {tops.high, factors.high, log_totals.high}};
  }

  // The tokens that one uniform a lane draws. See Note [Tiles].
  void pick(const double* uniforms, int* tokens) const {
    alignas(64) double points[kRowsInLanes];
    for (int lane = 0; lane < kRowsInLanes; ++lane) {
      // A total is at least 1, so Note [Last bucket set to 1] needs nothing more.
      points[lane] = uniforms[lane] * totals_[lane];
    }
    const int length = columns_.length();
    for (int first = 0; first < kRowsInLanes; first += kLanes<double>) {
      const Vector<double> point = load(points + first);
      Vector<int64_t> passed = {};
      for (int strand = 1; strand < std::min(length, kStrands); ++strand) {
        passed -= load(&bases_[strand][first]) <= point;
      }
      for (int lane = 0; lane < kLanes<double>; ++lane) {
        tokens[first + lane] = passed[lane];
      }
    }
    const Floats* weights = columns_.scratch();
    for (int lane = 0; length > kStrands && lane < kRowsInLanes; ++lane) {
      const int strand = tokens[lane];
      const double base = bases_[strand][lane];
      double prefix = 0;
      int passed = 0;
      // The strand's last bucket is never passed, so all lanes can go equally far.
      for (int depth = 0; depth < (length - 1) / kStrands; ++depth) {
        prefix += weights[strand + depth * kStrands][lane];
        passed += base + prefix <= points[lane];
      }
      // The bound only matters for a lane that is not served.
      tokens[lane] = std::min(strand + passed * kStrands, length - 1);
    }
  }

  const LogitColumns& columns() const {
    return columns_;
  }

  // Each lane's logit of its token, which is -inf for a removed one.
  Floats logits_of(const int* tokens) const {
    Floats logits = {};
    MYLIB_UNROLL
    for (int lane = 0; lane < kRowsInLanes; ++lane) {
      logits[lane] = columns_.data()[tokens[lane]][lane];
    }
    return logits;
  }

  Node root(int lane) const {
    return {totals_[lane], columns_.tops()[lane]};
  }

  Tempering tempering(int lane) const {
    return filters_[lane].tempering;
  }

  double log_total(int lane) const {
    return log_totals_[lane];
  }

  Threshold<float> threshold(int lane) const {
    return filtered_ >> lane & 1 ? filtering_.threshold(lane) : Threshold<float>{};
  }

  // A bit for each lane that has a threshold.
  uint64_t filtered_lanes() const {
    return filtered_;
  }

 private:
  void take_filters(int64_t first, int count) {
    ordinary_ = filtered_ = needing_totals_ = 0;
    for (int lane = 0; lane < kRowsInLanes; ++lane) {
      const Filters& own = filters_[lane] = job_.filters(first + std::min(lane, count - 1));
      ordinary_ |= uint64_t{own.is_valid && own.tempering.is_ordinary()} << lane;
      filtered_ |= uint64_t{own.has_threshold()} << lane;
      needing_totals_ |= uint64_t{own.needs_total()} << lane;
      factors_[lane] = own.tempering.factor;
      scales_[lane] = own.tempering.scale;
      first_scales_[lane] = own.first_tempering().scale;
    }
  }

  // Leaves the weights in the columns' scratch, and calls use(index, weight, exponent) for each.
  // Then finds the totals and where each strand's buckets start, and drops the invalid rows' lanes.
  template <class Use>
  MYLIB_INLINE void sum(Floats scales, Use use) {
    Floats* weights = columns_.scratch();
    columns_.weigh(scales, [&](int index, Floats weight, Floats exponent) {
      weights[index] = weight;
      use(index, weight, exponent);
    });
    const auto widened = [=](int index) {
      return Doubles::at(reinterpret_cast<const float*>(weights + index));
    };
    const int length = columns_.length();
    Doubles total = {};
    for (int strand = 0; strand < std::min(length, kStrands); ++strand) {
      Doubles own = widened(strand);
      for (int index = strand + kStrands; index < length; index += kStrands) {
        own = own + widened(index);
      }
      total.write(bases_[strand]);
      total = total + own;
    }
    total.write(totals_);
    lanes_ &= lane_bits(total.narrowed() > 0);
  }

  const LogitsJob& job_;
  LogitColumns columns_;
  LaneFilters filtering_;
  Filters filters_[kRowsInLanes];
  double factors_[kRowsInLanes];
  Floats scales_ = {};
  Floats first_scales_ = {};
  // A bit for each lane.
  uint64_t ordinary_;
  uint64_t filtered_;
  uint64_t needing_totals_;
  uint64_t lanes_;
  alignas(64) double bases_[kStrands][kRowsInLanes];
  alignas(64) double totals_[kRowsInLanes];
  alignas(64) double log_totals_[kRowsInLanes];
};

// The longest rows that are faster in full lanes than alone.
inline int longest_in_lanes(const LogitsJob& job) {
  // Alone, a strided row is read from panels, and a count is found from few candidates.
  constexpr int kLongestStrided = 48;
  constexpr int kLongestCounted = 256;
  // Past this, turning rows into columns costs more than a row's own vectors waste. Only a search
  // by mass, which is slow alone, still gains.
  constexpr int kLongestWeighed = 640;
  if (job.rows.first.stride > 1) {
    return kLongestStrided;
  }
  for (int filter = 0; filter < kFilterCount; ++filter) {
    const PerRowNumber& own = job.settings[filter];
    if (facts_of(Filter(filter)).keeps == Keeps::kCount &&
        (own.kind != PerRowNumber::Kind::kConstant || own.constant > 0)) {
      return kLongestCounted;
    }
  }
  return job.has_shared_filters && job.shared_filters.needs_total() ? kTile : kLongestWeighed;
}

inline bool suits_lanes(const LogitsJob& job) {
  const bool is_extreme = job.has_shared_filters && !job.shared_filters.tempering.is_ordinary();
  if (job.rows.count < 4 || job.rows.first.dtype == kDtypeOf<double> || is_extreme) {
    return false;
  }
  // Idle lanes cost more the longer the rows are.
  const double busy = double(job.rows.count) / round_up(job.rows.count, kRowsInLanes);
  return job.length() <= longest_in_lanes(job) * (busy > 0.95 ? 1 : busy * busy);
}

} // namespace mylib::cpu::MYLIB_ISA
