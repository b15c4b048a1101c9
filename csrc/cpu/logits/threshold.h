// Answers a FilterChain's searches. See Note [One threshold].
//
// A search is first posed as a Goal. If the list holds the goal's band, selecting from it ends the
// search. Otherwise rounds of three stages shrink the band: bracket, sweep and judge.
#pragma once

#include <cassert>
#include <mutex>
#include <variant>

#include "cpu/logits/candidates.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
class ThresholdFinder {
 public:
  explicit ThresholdFinder(const Tops<Value>& tops) : tops_(tops) {}

  // `row_total` is the sum of all weights, if the filters need it.
  Threshold<Value> find(const Filters& filters, double row_total) {
    const Value top = tops_.of_row();
    sample_.reset(length());
    list_.reset(is_short() ? length() : sample_.most_in_bracket());
    FilterChain<Value> chain(filters, top);
    for (Search search = chain.next(); search.kind != Search::kNone; search = chain.next()) {
      const Measure<Value> measure(search, length(), top);
      const auto answer = [&](Outcome posed) { chain.answer(solve(posed, measure), measure); };
      switch (search.kind) {
        case Search::kCount:
          answer(pose_count(chain, search.amount, measure));
          break;
        case Search::kMass:
          answer(pose_mass(chain, search.amount, measure));
          break;
        case Search::kMassOfRow:
          answer(pose_mass_of_row(search.amount, row_total, measure));
          break;
        case Search::kTie:
          chain.keep_ties_through(find_tie(chain.threshold().value, search.amount));
          break;
        case Search::kNone:
          break;
      }
    }
    assert(chain.threshold().value <= top);
    return chain.threshold();
  }

 private:
  // Up to here, a sample and a sweep cost more than selecting from the whole row.
  static constexpr int64_t kMostToListWhole = 2048;
  // With this many groups for each of the k best, few more than k logits lie above their bound.
  static constexpr int kGroupsPerWanted = 4;
  // After these, brackets halve the bits of what is left, which ends any search.
  static constexpr int kSampledRounds = 3;

  using Goal = MYLIB_ISA::Goal<Value>;
  // Each stage either answers the search, or leaves a goal with the same answer.
  using Outcome = std::variant<Crossing<Value>, Goal>;

  // The measure of a band's logits above a bracket, and at its two ends.
  struct Swept {
    uint64_t above = 0;
    uint64_t at_high = 0;
    uint64_t at_low = 0;

    Swept operator+(Swept other) const {
      return {above + other.above, at_high + other.at_high, at_low + other.at_low};
    }
  };

  int64_t length() const {
    return tops_.row().length();
  }

  bool is_short() const {
    return length() <= kMostToListWhole;
  }

  // Stage 1, for top-k. The k-th largest top of any disjoint groups is at most the k-th largest
  // logit. Where there are groups enough, the chain learns that bound, and the list gets the few
  // logits above it.
  Outcome pose_count(FilterChain<Value>& chain, int64_t wanted, Measure<Value> measure) {
    if (!is_short() && kGroupsPerWanted * wanted <= tops_.strands() &&
        !list_.has_all_from(chain.least_searched())) {
      if (const Crossing<Value> bound = select_among_groups(wanted, measure); bound.is_found) {
        chain.bound_count(bound.value);
      }
      list_.fill(tops_, {chain.least_searched(), measure.top}, measure);
    }
    return Goal{{chain.least_searched(), measure.top}, uint64_t(wanted), 0};
  }

  // Stage 1, for top-p as the first filter. The first pass has found the total.
  static Outcome pose_mass_of_row(double share, double row_total, Measure<Value> measure) {
    const double total = row_total * measure.masses.unit;
    return Goal{{-kLargest<Value>, measure.top}, Masses::needed(share, total), uint64_t(total)};
  }

  // Stage 1, for top-p after another filter. It finds the total of what is kept, in three parts
  // from the top down: the band, the logits that equal its least value, and the ties that the chain
  // counts. The second part may be most of the row, so it is counted and not listed. A goal is only
  // left if the answer lies in the band.
  Outcome pose_mass(const FilterChain<Value>& chain, double share, Measure<Value> measure) {
    const Value least = chain.least_searched();
    Band<Value> band = {least, measure.top};
    uint64_t at_least = 0;
    if (!band.is_empty() && !list_.has_all_from(least)) {
      at_least = measure(least) == 0 ? 0 : measure(least) * count_ties(least);
      band.low = next_above(least);
      if (!list_.has_all_from(band.low)) {
        list_.fill(tops_, band, measure);
      }
    }
    const uint64_t in_band = band.is_empty() ? 0 : list_.measure_from(band.low, measure);
    const uint64_t needed = Masses::needed(share, in_band + at_least + chain.tied_measure(measure));
    if (needed <= in_band) {
      return Goal{band, needed, in_band};
    }
    return needed <= in_band + at_least ? Crossing<Value>::at(least, needed - in_band)
                                        : Crossing<Value>::nowhere(needed - in_band - at_least);
  }

  // Takes a posed search through the other stages.
  Crossing<Value> solve(Outcome outcome, Measure<Value> measure) {
    for (int round = 0; const Goal* goal = std::get_if<Goal>(&outcome); ++round) {
      assert(goal->needed > 0);
      if (goal->band.is_empty()) {
        return Crossing<Value>::nowhere(goal->needed);
      }
      if (is_short() && !list_.has_all_from(goal->band.low)) {
        list_.fill(tops_, goal->band, measure);
      }
      if (list_.has_all_from(goal->band.low)) {
        return list_.select(selector_, goal->band, goal->needed, measure);
      }
      const Band<Value> bracket = choose_bracket(*goal, measure, round);
      assert(
          goal->band.low <= bracket.low && bracket.low <= bracket.high &&
          bracket.high <= goal->band.high);
      outcome = judge(*goal, bracket, sweep(bracket, goal->band.high, measure), measure);
    }
    return std::get<Crossing<Value>>(outcome);
  }

  // Stage 2. It gives a bracket within the goal's band, which probably holds the answer. A wrong
  // one only costs a round.
  Band<Value> choose_bracket(Goal goal, Measure<Value> measure, int round) {
    if (round < kSampledRounds) {
      return sample_.bracket(tops_.row(), selector_, goal, measure, 1 + 2 * round);
    }
    const auto [low, high] = goal.band;
    return {low, low < high ? between(low, high, false) : low};
  }

  // Stage 3. One pass over the row measures the logits from the bracket's low end up to `high`.
  // Afterwards the list has those strictly inside the bracket, or else their measure.
  Swept sweep(Band<Value> bracket, Value high, Measure<Value> measure) {
    list_.clear();
    std::mutex listing;
    const auto sweep_part = [&](int64_t begin, int64_t end) {
      return sweep_tiles(begin, end, bracket, high, measure, listing);
    };
    Swept swept = parallel_reduce(tops_.tiles(), 2 * kTile, sweep_part, std::plus{});
    swept.at_high *= measure(bracket.high);
    swept.at_low *= bracket.low < bracket.high ? measure(bracket.low) : 0;
    return swept;
  }

  // One thread's share of that. It only counts the logits at the bracket's ends.
  Swept sweep_tiles(
      int64_t begin,
      int64_t end,
      Band<Value> bracket,
      Value high,
      Measure<Value> measure,
      std::mutex& listing) {
    Swept swept;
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
        const std::lock_guard lock(listing);
        list_.add(members, count, bracket.without_ends(), measure);
      }
      count = 0;
    };
    tops_.for_each_part(
        tops_.row(), bracket.low, begin, end, [&](int64_t, const Value* logits, int size) {
          // Where most logits lie above the bracket, copying them costs more than it saves.
          const auto is_above = [&](auto logit) {
            return (logit > bracket.high) & (logit <= high);
          };
          const bool is_dense =
              size == kTile && std::popcount(match_bits(logits, 64, is_above)) > 32;
          if (is_dense) {
            swept.above += measure_within(logits, size, next_above(bracket.high), high, measure);
          }
          const Value most = is_dense ? bracket.high : high;
          count = copy_within(logits, size, bracket.low, most, members + count) - members;
          if (count >= kTile) {
            flush();
          }
          return true;
        });
    flush();
    return swept;
  }

  // Stage 4. The bracket cuts the goal's band into five parts. Going down through them, it answers
  // from the part where the measure gets to what is needed, or else makes that part the goal. That
  // is always narrower, since it lacks the bracket's ends.
  Outcome judge(Goal goal, Band<Value> bracket, Swept swept, Measure<Value> measure) {
    const auto pass = [&](uint64_t part) {
      assert(part < goal.needed);
      goal.needed -= part;
      goal.total -= lesser(goal.total, part);
    };
    if (goal.needed <= swept.above) {
      return Goal{{next_above(bracket.high), goal.band.high}, goal.needed, swept.above};
    }
    pass(swept.above);
    if (goal.needed <= swept.at_high) {
      return Crossing<Value>::at(bracket.high, goal.needed);
    }
    pass(swept.at_high);
    if (list_.has_dropped()) {
      const uint64_t inside = list_.measure_from(bracket.low, measure);
      if (goal.needed <= inside) {
        return Goal{bracket.without_ends(), goal.needed, inside};
      }
      pass(inside);
    } else {
      const Crossing<Value> inside = list_.select(selector_, bracket, goal.needed, measure);
      if (inside.is_found) {
        return inside;
      }
      pass(goal.needed - inside.lacking);
    }
    if (goal.needed <= swept.at_low) {
      return Crossing<Value>::at(bracket.low, goal.needed);
    }
    pass(swept.at_low);
    return Goal{{goal.band.low, next_below(bracket.low)}, goal.needed, goal.total};
  }

  Crossing<Value> select_among_groups(int64_t wanted, Measure<Value> measure) {
    const int64_t strands = tops_.strands();
    const int64_t groups = std::min(strands, round_up(kGroupsPerWanted * wanted, kStrands));
    Value* __restrict group_tops = group_tops_.reserve(groups);
    const Value* __restrict strand_tops = tops_.of_strands();
    std::copy_n(strand_tops, groups, group_tops);
    for (int64_t start = groups; start < strands; start += groups) {
      for (int64_t group = 0, count = std::min(groups, strands - start); group < count; ++group) {
        group_tops[group] = greater(group_tops[group], strand_tops[start + group]);
      }
    }
    return selector_.select(group_tops, groups, -kLargest<Value>, measure.top, wanted, measure);
  }

  // The index of logit number `number`, from 1, among those that equal `value`, or kNowhere.
  int64_t find_tie(Value value, int64_t number) const {
    int64_t found = kNowhere;
    tops_.for_each_part(tops_.row(), value, [&](int64_t first, const Value* logits, int size) {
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

  int64_t count_ties(Value value) const {
    int64_t ties = 0;
    tops_.for_each_part(tops_.row(), value, [&](int64_t, const Value* logits, int size) {
      ties += count_equal(logits, size, value);
      return true;
    });
    return ties;
  }

  static int count_equal(const Value* logits, int count, Value value) {
    return count_matches(logits, count, [=](auto logit) { return logit == value; });
  }

  const Tops<Value>& tops_;
  CandidateList<Value> list_;
  RowSample<Value> sample_;
  ListSelector<Value> selector_;
  Buffer<Value> group_tops_;
};

} // namespace mylib::cpu::MYLIB_ISA
