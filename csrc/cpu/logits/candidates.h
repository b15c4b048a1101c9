// What a search for a threshold keeps of a row: a list of its logits, and a sample of them.
#pragma once

#include <optional>
#include <span>

#include "cpu/logits/select.h"
#include "cpu/logits/tops.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

// Both ends belong to it. It is empty if `low` is above `high`.
template <class Value>
struct Band {
  Value low;
  Value high;

  bool is_empty() const {
    return !(low <= high);
  }

  Band without_ends() const {
    return {next_above(low), next_below(high)};
  }
};

// What is left of a search: to find the largest logit in the band that has `needed` of the band's
// measure at or above it. If there is none, the search has no answer.
template <class Value>
struct Goal {
  Band<Value> band;
  uint64_t needed;
  // About the band's mass. It only steers, and a count needs none.
  uint64_t total;
};

// Logits are added until the room is used up. From then on only their measure is kept.
template <class Value>
class CandidateList {
 public:
  // For a new row.
  void reset(int64_t room) {
    room_ = room;
    logits_.reserve(room + 2 * kTile + kLanes<Value>);
    clear();
  }

  void clear() {
    count_ = 0;
    dropped_.reset();
    complete_from_.reset();
  }

  // Takes those in the band, of at most two tiles' worth.
  void add(const Value* logits, int count, Band<Value> band, Measure<Value> measure) {
    if (count == kBlock) {
      // A block that comes alone has few of them.
      for_each_match(
          logits, kBlock, [=](auto logit) { return (logit >= band.low) & (logit <= band.high); },
          [&](int index) { data()[count_++] = logits[index]; });
    } else {
      count_ = copy_within(logits, count, band.low, band.high, data() + count_) - data();
    }
    if (count_ > room_) {
      dropped_ = measure_from(band.low, measure);
      count_ = 0;
    }
  }

  // Starts again, with all of the row's logits in a band that ends at the row's top.
  void fill(const Tops<Value>& tops, Band<Value> band, Measure<Value> measure) {
    clear();
    tops.for_each_part(tops.row(), band.low, [&](int64_t, const Value* logits, int size) {
      add(logits, size, band, measure);
      return true;
    });
    if (!has_dropped()) {
      complete_from_ = band.low;
    }
  }

  bool has_dropped() const {
    return dropped_.has_value();
  }

  bool has_all_from(Value least) const {
    return complete_from_ && *complete_from_ <= least;
  }

  // If logits were dropped, `least` and `measure` must be those that they were added with.
  uint64_t measure_from(Value least, Measure<Value> measure) const {
    return dropped_.value_or(0) + MYLIB_ISA::measure_from(logits_.data(), count_, least, measure);
  }

  // For a list that has dropped nothing.
  Crossing<Value> select(
      ListSelector<Value>& selector, Band<Value> band, uint64_t needed, Measure<Value> measure) {
    return selector.select(data(), count_, band.low, band.high, needed, measure);
  }

 private:
  Value* data() {
    return logits_.data();
  }

  Buffer<Value> logits_;
  int64_t room_ = 0;
  int64_t count_ = 0;
  std::optional<uint64_t> dropped_;
  std::optional<Value> complete_from_;
};

// One logit from each stretch of a row, at uneven places so that no pattern in it can hide.
template <class Value>
class RowSample {
 public:
  // For a new row. It is read at the first `bracket`.
  void reset(int64_t length) {
    length_ = length;
    size_ = lesser(length / 16, std::clamp<int64_t>(length / 128, 1024, 65536));
    is_taken_ = false;
  }

  // A bracket of width 1 seldom holds more of the row's logits, unless they tie.
  int64_t most_in_bracket() const {
    return 8 * length_ / std::sqrt(size_);
  }

  // A part of the goal's band that probably holds the answer.
  //
  // A few heavy logits may hold most of the mass, and a sample misses them. But the total is known,
  // and the sample gives a good estimate of the light ones that the search must leave out.
  Band<Value> bracket(
      const LogitRow<Value>& row,
      ListSelector<Value>& selector,
      Goal<Value> goal,
      Measure<Value> measure,
      int width) {
    const std::span<const Value> members = members_of(row, goal.band);
    const int64_t count = members.size();
    const auto select = [&](uint64_t needed, Measure<Value> own) {
      return selector.select(members.data(), count, goal.band.low, goal.band.high, needed, own);
    };
    const double share = double(size_) / length_;
    Measure<Value> counting = measure;
    counting.is_count = true;
    double rank = lesser<double>(goal.needed * share, count);
    if (!measure.is_count) {
      const uint64_t light = (goal.total - lesser(goal.total, goal.needed)) * share;
      const uint64_t total = measure_from(members.data(), count, goal.band.low, measure);
      rank = 0;
      if (light < total) {
        const Crossing<Value> crossing = select(total - light, measure);
        rank = measure_from(members.data(), count, next_above(crossing.value), counting) +
            double(crossing.lacking) / greater<uint64_t>(1, measure(crossing.value));
      }
    }
    const double margin = (2.5 * std::sqrt(greater(0.0, lesser(rank, count - rank))) + 5) * width;
    const auto at_rank = [&](double wanted) {
      return wanted < 1    ? goal.band.high
          : wanted > count ? goal.band.low
                           : select(wanted, counting).value;
    };
    return {at_rank(rank + margin), at_rank(rank - margin)};
  }

 private:
  std::span<const Value> members_of(const LogitRow<Value>& row, Band<Value> band) {
    Value* sample = logits_.reserve(2 * size_ + kLanes<Value>);
    if (!std::exchange(is_taken_, true)) {
      const uint64_t step = (length_ << 16) / size_;
      for (int64_t number = 0; number < size_; ++number) {
        const uint64_t within = (number * number * 0x9E3779B97F4A7C15u >> 48) * (step >> 16);
        sample[number] = row.unfiltered((number * step + within) >> 16);
      }
    }
    return {sample + size_, copy_within(sample, size_, band.low, band.high, sample + size_)};
  }

  // The sample, and then room for its members.
  Buffer<Value> logits_;
  int64_t length_ = 0;
  int64_t size_ = 0;
  bool is_taken_ = false;
};

} // namespace mylib::cpu::MYLIB_ISA
