// Answers a FilterChain's searches. See Note [One threshold].
//
// A search brackets its answer between two pivots, from a sample of the row. One sweep then
// measures what lies above the bracket, counts the ties at its ends, and lists what lies inside,
// which is little. Pivots only steer: after a miss the search goes on in what is left.
#pragma once

#include "cpu/logits/select.h"
#include "cpu/logits/tops.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class ThresholdFinder {
 public:
  explicit ThresholdFinder(const Tops<Value>& tops) : tops_(tops) {}

  // `row_total` is the sum of all weights, if the filters need it.
  Threshold<Value> find(const Filters& filters, double row_total) {
    length_ = tops_.row().length();
    top_ = tops_.of_row();
    sample_size_ = length_ <= kMostToListWhole
        ? 0
        : lesser(length_ / 16, std::clamp<int64_t>(length_ / 128, 1024, 65536));
    room_ = sample_size_ == 0 ? length_ : 8 * length_ / std::sqrt(sample_size_);
    list_.reserve(greater(room_, tops_.strands()) + 2 * kTile + kLanes<Value>);
    listed_from_ = kInfinity<Value>;
    is_sampled_ = false;
    FilterChain<Value> chain(filters, top_);
    for (Search search = chain.next(); search.kind != Search::kNone; search = chain.next()) {
      if (search.kind == Search::kTie) {
        chain.keep_ties_through(find_tie(chain.threshold().value, search.amount));
        continue;
      }
      const Measure<Value> measure(search, length_, top_);
      chain.answer(
          measure.is_count ? search_by_count(chain, search, measure)
                           : search_by_mass(chain, search, measure, row_total),
          measure);
    }
    return chain.threshold();
  }

 private:
  static constexpr int64_t kMostToListWhole = 2048;
  // After these, pivots cut the bits of what is left, which ends any search.
  static constexpr int kSampledRounds = 3;

  // What is left of a search.
  struct Goal {
    Value low;
    Value high;
    uint64_t needed;
    // The mass in [low, high]. A count needs none.
    uint64_t total;
  };

  struct Bracket {
    Value low;
    Value high;
  };

  // The measure of five parts of a row, from the highest down, less the lowest.
  struct Swept {
    uint64_t above = 0;
    uint64_t at_high = 0;
    // What the list had no room for.
    uint64_t unlisted = 0;
    uint64_t at_low = 0;
    bool is_listed = true;
  };

  int64_t find_tie(Value value, int64_t number) const {
    int64_t found = kNowhere;
    tops_.for_each_tile(tops_.row(), value, [&](int64_t first, const Value* logits, int size) {
      for (int start = 0; start < size && found == kNowhere; start += 64) {
        uint64_t ties = match_bits(
            logits + start, lesser(64, size - start), [=](auto logit) { return logit == value; });
        const int count = __builtin_popcountll(ties);
        for (; count >= number && number > 1; --number) {
          ties &= ties - 1;
        }
        found = count >= number ? first + start + __builtin_ctzll(ties) : kNowhere;
        number -= count;
      }
      return found == kNowhere;
    });
    return found;
  }

  Crossing<Value> search_by_count(
      FilterChain<Value>& chain, Search search, Measure<Value> measure) {
    const int64_t wanted = search.amount;
    const int64_t strands = tops_.strands();
    if (sample_size_ == 0 || 4 * wanted > strands || listed_from_ <= chain.least_searched()) {
      return pursue({chain.least_searched(), top_, uint64_t(wanted), 0}, measure);
    }
    // The k-th largest top of any disjoint groups is at most the k-th largest logit.
    const int64_t groups = std::min(strands, round_up(4 * wanted, kStrands));
    Value* __restrict group_tops = list_.data();
    const Value* __restrict strand_tops = tops_.of_strands();
    std::copy_n(strand_tops, groups, group_tops);
    for (int64_t start = groups; start < strands; start += groups) {
      for (int64_t group = 0, count = std::min(groups, strands - start); group < count; ++group) {
        group_tops[group] = greater(group_tops[group], strand_tops[start + group]);
      }
    }
    chain.bound_count(
        selector_.select(group_tops, groups, -kLargest<Value>, top_, wanted, measure).value);
    list_from(chain.least_searched(), measure);
    return pursue({chain.least_searched(), top_, uint64_t(wanted), 0}, measure);
  }

  Crossing<Value> search_by_mass(
      const FilterChain<Value>& chain, Search search, Measure<Value> measure, double row_total) {
    Value low = chain.least_searched();
    if (search.kind == Search::kMassOfRow) {
      const double total = row_total * measure.masses.unit;
      return pursue({low, top_, Masses::needed(search.amount, total), uint64_t(total)}, measure);
    }
    // Ties at the threshold may be most of the row, so they are counted. A mask's have no mass.
    const Value tie = low;
    uint64_t tied = 0;
    if (listed_from_ > low) {
      tied = measure(tie) == 0 ? 0 : measure(tie) * count_ties(tie);
      low = next_above(low);
    }
    uint64_t total = listed_from_ > low ? list_from(low, measure).unlisted : 0;
    total += measure_from(list_.data(), listed_, low, measure);
    const uint64_t needed =
        Masses::needed(search.amount, total + tied + chain.tied_measure(measure));
    if (needed > total && needed <= total + tied) {
      return {tie, needed - total};
    }
    return pursue({low, top_, needed, total}, measure);
  }

  int64_t count_ties(Value value) const {
    int64_t ties = 0;
    tops_.for_each_tile(tops_.row(), value, [&](int64_t, const Value* logits, int size) {
      ties += count_equal(logits, size, value);
      return true;
    });
    return ties;
  }

  static int count_equal(const Value* logits, int count, Value value) {
    std::conditional_t<sizeof(Value) == 4, int32_t, int64_t> equal = 0;
    for (int index = 0; index < count; ++index) {
      equal += logits[index] == value;
    }
    return equal;
  }

  // Lists every logit from `low` up, if they fit.
  Swept list_from(Value low, Measure<Value> measure) {
    Swept swept;
    listed_ = 0;
    tops_.for_each_tile(tops_.row(), low, [&](int64_t, const Value* logits, int size) {
      list(logits, size, low, top_, measure, swept);
      return true;
    });
    listed_from_ = swept.is_listed ? low : kInfinity<Value>;
    return swept;
  }

  void list(
      const Value* logits, int count, Value low, Value high, Measure<Value> measure, Swept& swept) {
    listed_ = copy_within(logits, count, low, high, list_.data() + listed_) - list_.data();
    if (listed_ > room_) {
      swept.unlisted += measure_from(list_.data(), listed_, low, measure);
      swept.is_listed = false;
      listed_ = 0;
    }
  }

  Crossing<Value> pursue(Goal goal, Measure<Value> measure) {
    if (sample_size_ == 0 && listed_from_ > goal.low) {
      list_from(goal.low, measure);
    }
    if (listed_from_ <= goal.low) {
      return selector_.select(list_.data(), listed_, goal.low, goal.high, goal.needed, measure);
    }
    for (int round = 0; goal.low <= goal.high; ++round) {
      const Bracket bracket =
          round < kSampledRounds && sample_size_ > 0 ? guess(goal, measure, round) : halve(goal);
      const Swept swept = sweep(bracket, goal.high, measure);
      const auto pass = [&](uint64_t part) {
        const bool is_passed = part < goal.needed;
        goal.needed -= is_passed ? part : 0;
        goal.total = is_passed ? goal.total - lesser(goal.total, part) : part;
        return is_passed;
      };
      if (!pass(swept.above)) {
        goal.low = next_above(bracket.high);
        continue;
      }
      if (!pass(swept.at_high)) {
        return {bracket.high, goal.needed};
      }
      if (swept.is_listed) {
        const Crossing<Value> crossing = selector_.select(
            list_.data(), listed_, bracket.low, bracket.high, goal.needed, measure);
        if (crossing.is_found()) {
          return crossing;
        }
        pass(goal.needed - crossing.lacking);
      } else if (!pass(
                     swept.unlisted + measure_from(list_.data(), listed_, bracket.low, measure))) {
        goal.low = next_above(bracket.low);
        goal.high = next_below(bracket.high);
        continue;
      }
      if (!pass(swept.at_low)) {
        return {bracket.low, goal.needed};
      }
      goal.high = next_below(bracket.low);
    }
    return {-kInfinity<Value>, goal.needed};
  }

  static Bracket halve(Goal goal) {
    const Value pivot = goal.low < goal.high ? between(goal.low, goal.high, false) : goal.low;
    return {goal.low, pivot};
  }

  // A few heavy logits may hold most of the mass, and a sample misses them. But the total is known,
  // and the sample gives a good estimate of the light ones that the search must leave out.
  Bracket guess(Goal goal, Measure<Value> measure, int round) {
    const Value* sample = take_sample();
    Value* members = list_.data();
    listed_from_ = kInfinity<Value>;
    const int64_t count = copy_within(sample, sample_size_, goal.low, goal.high, members) - members;
    const double share = double(sample_size_) / length_;
    Measure<Value> counting = measure;
    counting.is_count = true;
    double rank = lesser<double>(goal.needed * share, count);
    if (!measure.is_count) {
      const uint64_t light = (goal.total - lesser(goal.total, goal.needed)) * share;
      const uint64_t total = measure_from(members, count, goal.low, measure);
      rank = 0;
      if (light < total) {
        const Crossing<Value> crossing =
            selector_.select(members, count, goal.low, goal.high, total - light, measure);
        rank = measure_from(members, count, next_above(crossing.value), counting) +
            double(crossing.lacking) / greater<uint64_t>(1, measure(lesser(crossing.value, top_)));
      }
    }
    const double margin =
        (2.5 * std::sqrt(greater(0.0, lesser(rank, count - rank))) + 5) * (1 + 2 * round);
    const auto at_rank = [&](double wanted) {
      return wanted < 1 ? goal.high
          : wanted > count
          ? goal.low
          : selector_.select(members, count, goal.low, goal.high, wanted, counting).value;
    };
    return {at_rank(rank + margin), at_rank(rank - margin)};
  }

  // One logit from each stretch of the row, at uneven places so that no pattern in it can hide.
  const Value* take_sample() {
    Value* sample = sample_.reserve(sample_size_);
    if (!std::exchange(is_sampled_, true)) {
      const LogitRow<Value> row = tops_.row();
      const uint64_t step = (length_ << 16) / sample_size_;
      for (int64_t number = 0; number < sample_size_; ++number) {
        const uint64_t within = (number * number * 0x9E3779B97F4A7C15u >> 48) * (step >> 16);
        sample[number] = row.unfiltered((number * step + within) >> 16);
      }
    }
    return sample;
  }

  Swept sweep(Bracket bracket, Value high, Measure<Value> measure) {
    Swept swept;
    listed_ = 0;
    listed_from_ = kInfinity<Value>;
    // Members wait until there are enough for long vector loops.
    alignas(64) Value members[2 * kTile + kLanes<Value>];
    int count = 0;
    const auto flush = [&] {
      const int at_high = count_equal(members, count, bracket.high);
      swept.at_high += at_high;
      swept.at_low += count_equal(members, count, bracket.low);
      if (at_high < count) {
        if (bracket.high < high) {
          swept.above += measure_from(members, count, next_above(bracket.high), measure);
        }
        list(members, count, next_above(bracket.low), next_below(bracket.high), measure, swept);
      }
      count = 0;
    };
    tops_.for_each_tile(tops_.row(), bracket.low, [&](int64_t, const Value* logits, int size) {
      count = copy_within(logits, size, bracket.low, high, members + count) - members;
      if (count >= kTile) {
        flush();
      }
      return true;
    });
    flush();
    swept.at_high *= measure(bracket.high);
    swept.at_low *= bracket.low < bracket.high ? measure(bracket.low) : 0;
    return swept;
  }

  const Tops<Value>& tops_;
  int64_t length_;
  Value top_;
  int64_t sample_size_;
  bool is_sampled_;
  Buffer<Value> sample_;
  int64_t room_;
  Buffer<Value> list_;
  int64_t listed_;
  // The list holds every logit from this value up.
  Value listed_from_;
  ListSelector<Value> selector_;
};

} // namespace mylib::cpu::MYLIB_ISA
