// Sorts distinct integers below 2^63 that lie as Note [Keys spread evenly] describes.
//
// Highway's VQSort 1.0.3 takes 0.66 to 0.98 of this sort's time from 200 values up with AVX-512,
// and more below that. But it is a C++ library that pip cannot supply, so this one stays.
#pragma once

#include <utility>

#include "cpu/support/memory.h"
#include "cpu/support/parallel.h"
#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

class SpreadSorter {
 public:
  // `values` needs room for this many more than it holds.
  static constexpr int kSpare = kLanes<int64_t>;

  // Returns the sorted values, which are either in `values` or in the sorter.
  int64_t* sort(int64_t* values, int64_t count) {
    int64_t* other = other_.reserve(count);
    if (count <= kMostToRank) {
      rank(values, count, other);
      return other;
    }
    if (count <= kMostInCache) {
      return sort_piece(values, count, other);
    }
    sort_in_pieces(values, count, other);
    return other;
  }

 private:
  static constexpr int kMostToRank = 8 * kLanes<int64_t> + 16;
  static constexpr int kMostInCache = 1 << 15;
  static constexpr int kMaxDigitBits = 11;
  static constexpr int kWorkPerValue = 40;

  struct Range {
    int64_t least;
    int64_t greatest;

    static Range of(const int64_t* values, int64_t count) {
      int64_t low = values[0];
      int64_t high = values[0];
      for (int64_t index = 0; index < count; ++index) {
        low = lesser(low, values[index]);
        high = greater(high, values[index]);
      }
      return {low, high};
    }

    static Range merged(Range left, Range right) {
      return {lesser(left.least, right.least), greater(left.greatest, right.greatest)};
    }

    int bits() const {
      return bit_width(greatest - least);
    }
  };

  // Some bits of a value's distance from the least.
  struct Digit {
    int64_t least;
    int shift;
    int count;

    int64_t of(int64_t value) const {
      return (value - least) >> shift & (count - 1);
    }
  };

  static void tally(const int64_t* values, int64_t count, Digit digit, int64_t* __restrict sizes) {
    std::fill_n(sizes, digit.count, 0);
    for (int64_t index = 0; index < count; ++index) {
      ++sizes[digit.of(values[index])];
    }
  }

  static void scatter(
      const int64_t* values,
      int64_t count,
      Digit digit,
      int64_t* __restrict places,
      int64_t* __restrict to) {
    for (int64_t index = 0; index < count; ++index) {
      to[places[digit.of(values[index])]++] = values[index];
    }
  }

  static void rank(int64_t* values, int count, int64_t* sorted) {
    std::fill_n(values + count, kSpare, 0);
    for (int start = 0; start < count; start += kLanes<int64_t>) {
      const Vector<int64_t> own = load(values + start);
      Vector<int64_t> ranks = {};
      for (int index = 0; index < count; ++index) {
        ranks -= values[index] < own;
      }
      for (int lane = 0; lane < std::min(kLanes<int64_t>, count - start); ++lane) {
        sorted[ranks[lane]] = values[start + lane];
      }
    }
  }

  // Radix passes over the leading bits leave so few neighbours out of order that insertion ends it.
  // Returns whichever of the two arrays holds the result.
  static int64_t* sort_piece(int64_t* values, int64_t count, int64_t* other) {
    const Range range = Range::of(values, count);
    const int bits = std::min(range.bits(), bit_width(count) + 5);
    const int passes = divide_up(bits, kMaxDigitBits);
    const int digit_bits = divide_up(bits, std::max(passes, 1));
    Digit digit = {range.least, std::max(0, range.bits() - passes * digit_bits), 1 << digit_bits};
    for (int pass = 0; pass < passes; ++pass, digit.shift += digit_bits) {
      int64_t places[1 << kMaxDigitBits];
      tally(values, count, digit, places);
      int64_t place = 0;
      for (int value = 0; value < digit.count; ++value) {
        place += std::exchange(places[value], place);
      }
      scatter(values, count, digit, places, other);
      std::swap(values, other);
    }
    for (int64_t index = 1; index < count; ++index) {
      const int64_t value = values[index];
      int64_t place = index;
      for (; place > 0 && values[place - 1] > value; --place) {
        values[place] = values[place - 1];
      }
      values[place] = value;
    }
    return values;
  }

  // One pass through memory splits the values by their top bits, into pieces that fit the cache.
  void sort_in_pieces(int64_t* values, int64_t count, int64_t* sorted) {
    const auto range_of = [=](int64_t begin, int64_t end) {
      return Range::of(values + begin, end - begin);
    };
    const Range range = parallel_reduce(count, 2, range_of, Range::merged);
    const int digit_bits = std::min(kMaxDigitBits, bit_width(count) - 11);
    const Digit digit = {range.least, std::max(0, range.bits() - digit_bits), 1 << digit_bits};
    const Parts parts(count, kWorkPerValue);
    int64_t* places = places_.reserve(parts.count() * digit.count);
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      tally(values + begin, end - begin, digit, places + part * digit.count);
    });
    int64_t place = 0;
    for (int piece = 0; piece < digit.count; ++piece) {
      for (int64_t part = 0; part < parts.count(); ++part) {
        place += std::exchange(places[part * digit.count + piece], place);
      }
    }
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      scatter(values + begin, end - begin, digit, places + part * digit.count, sorted);
    });
    const int64_t* ends = places + (parts.count() - 1) * digit.count;
    // A part takes the pieces that start in it.
    parts.run([&](int64_t, int64_t begin, int64_t end) {
      for (int piece = 0; piece < digit.count; ++piece) {
        const int64_t start = piece == 0 ? 0 : ends[piece - 1];
        const int64_t size = ends[piece] - start;
        if (start >= begin && start < end && size > 1 &&
            sort_piece(sorted + start, size, values + start) != sorted + start) {
          std::copy_n(values + start, size, sorted + start);
        }
      }
    });
  }

  Buffer<int64_t> other_;
  Buffer<int64_t> places_;
};

} // namespace mylib::cpu::MYLIB_ISA
