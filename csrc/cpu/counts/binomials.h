// draw_binomial for many draws at once. Each step is one vector loop over the draws that need it.
#pragma once

#include "core/binomial.h"
#include "cpu/support/random.h"

namespace mylib::cpu::MYLIB_ISA {

class Binomials {
 public:
  static constexpr int kMost = kTile / 2;

  // The caller fills these. A position is that of the block for the draw's first attempt.
  double trials[kMost];
  double shares[kMost];
  uint64_t positions[kMost];
  uint64_t row_words[kMost];
  // What `draw` gives.
  double successes[kMost];

  void draw(uint64_t key, int count) {
    List inverted;
    List pending;
    int by_inversion = 0;
    int by_rejection = 0;
    for (int place = 0; place < count; ++place) {
      const bool is_large = trials[place] * shares[place] >= kLeastMeanToReject;
      successes[place] = 0;
      inverted[by_inversion] = pending[by_rejection] = place;
      by_inversion += !is_large & (shares[place] > 0);
      by_rejection += is_large;
    }
    if (by_inversion > 0) {
      invert(key, inverted, by_inversion);
    }
    for (int number = 0; by_rejection > 0; ++number) {
      by_rejection = attempt(key, number, pending, by_rejection);
    }
  }

 private:
  static constexpr int kRoom = round_up(kMost, kBlocksAtOnce);
  using List = int16_t[kRoom];

  // Puts the listed draws side by side with their random bits, in whole vectors. Returns how many
  // places those have.
  int gather(uint64_t key, int attempt, const List& list, int count) {
    for (int place = 0; place < round_up(count, kBlocksAtOnce); ++place) {
      const int own = list[lesser(place, count - 1)];
      trials_[place] = trials[own];
      shares_[place] = shares[own];
      lows_[place] = positions[own];
      highs_[place] = row_words[own];
    }
    generate(
        key, count, [&](int at) { return Counters{load(lows_ + at) + attempt, load(highs_ + at)}; },
        [&](int at, Words low, Words high) {
          store(lows_ + at, low);
          store(highs_ + at, high);
        });
    return round_up(count, kLanes<double>);
  }

  void invert(uint64_t key, const List& list, int count) {
    const int padded = gather(key, 0, list, count);
    double uniforms[kRoom];
    double values[kRoom];
    for (int place = 0; place < padded; ++place) {
      uniforms[place] = open_unit_interval(lows_[place]);
      values[place] = chance_of_none(trials_[place], shares_[place]);
    }
    for (int place = 0; place < padded; place += kLanes<double>) {
      const Vector<double> drawn = invert_binomial(
          load(trials_ + place), load(shares_ + place), load(values + place),
          load(uniforms + place), [](auto holds) { return lane_bits(holds) != 0; });
      store(values + place, drawn);
    }
    for (int place = 0; place < count; ++place) {
      successes[list[place]] = values[place];
    }
  }

  MYLIB_INLINE BinomialAttempt attempt_at(int place) const {
    return {trials_[place], shares_[place], lows_[place], highs_[place]};
  }

  // Makes an attempt for each listed draw, and leaves the rejected ones. Returns how many.
  int attempt(uint64_t key, int number, List& list, int count) {
    const int padded = gather(key, number, list, count);
    double candidates[kRoom];
    int64_t doubts[kRoom];
    for (int place = 0; place < padded; ++place) {
      const BinomialAttempt own = attempt_at(place);
      candidates[place] = own.candidate();
      doubts[place] = !own.is_surely_accepted();
    }
    int doubtful = 0;
    for (int place = 0; place < count; ++place) {
      // A later attempt overwrites it, if need be.
      successes[list[place]] = candidates[place];
      list[doubtful] = list[place];
      trials_[doubtful] = trials_[place];
      shares_[doubtful] = shares_[place];
      lows_[doubtful] = lows_[place];
      highs_[doubtful] = highs_[place];
      doubtful += doubts[place];
    }
    for (int place = 0, end = round_up(doubtful, kLanes<double>); place < end; ++place) {
      doubts[place] = !attempt_at(place).is_accepted();
    }
    int rejected = 0;
    for (int place = 0; place < doubtful; ++place) {
      list[rejected] = list[place];
      rejected += doubts[place];
    }
    return rejected;
  }

  double trials_[kRoom];
  double shares_[kRoom];
  // The halves of the counters, and then of the blocks.
  uint64_t lows_[kRoom];
  uint64_t highs_[kRoom];
};

} // namespace mylib::cpu::MYLIB_ISA
