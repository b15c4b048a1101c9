// Sorts distinct integers below 2^63 that lie as Note [Keys spread evenly] describes.
#pragma once

#include <utility>

#include "runtime.h"
#include "simd.h"

namespace mylib::cpu::MYLIB_ISA {

class SpreadSorter {
 public:
  // `values` needs room for this many more than it holds.
  static constexpr int kSpare = kLanes<int64_t>;

  // Returns the sorted values, which are either in `values` or in the sorter.
  int64_t* sort(int64_t* values, int64_t count) {
    int64_t* other = other_.reserve(count + kSpare);
    if (count <= kMostToRank) {
      rank(values, count, other);
      return other;
    }
    int64_t least = values[0];
    int64_t greatest = values[0];
    for (int64_t index = 0; index < count; ++index) {
      least = lesser(least, values[index]);
      greatest = greater(greatest, values[index]);
    }
    // Radix passes over the leading bits leave so few neighbours out of order that insertion ends
    // it.
    const int range_bits = bit_width(greatest - least);
    const int bits = std::min(range_bits, bit_width(count) + 5);
    const int passes = divide_up(bits, kMaxDigitBits);
    const int digit_bits = divide_up(bits, passes);
    int shift = std::max(0, range_bits - passes * digit_bits);
    for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
      distribute(values, count, other, least, shift, 1 << digit_bits);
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

 private:
  static constexpr int kMostToRank = 8 * kLanes<int64_t> + 16;
  static constexpr int kMaxDigitBits = 11;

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

  void distribute(
      const int64_t* from, int64_t count, int64_t* to, int64_t least, int shift, int digits) {
    const auto digit = [=](int64_t value) { return (value - least) >> shift & (digits - 1); };
    const Parts parts(count, 10);
    int64_t* places = places_.reserve(parts.count() * digits);
    parts.run([=](int64_t part, int64_t begin, int64_t end) {
      int64_t* __restrict own = places + part * digits;
      std::fill_n(own, digits, 0);
      for (int64_t index = begin; index < end; ++index) {
        ++own[digit(from[index])];
      }
    });
    int64_t place = 0;
    const int64_t entries = parts.count() * digits;
    for (int64_t value = 0; value < digits; ++value) {
      int64_t entry = value;
      do {
        place += std::exchange(places[entry], place);
        entry += digits;
      } while (entry < entries);
    }
    parts.run([=](int64_t part, int64_t begin, int64_t end) {
      int64_t* __restrict own = places + part * digits;
      for (int64_t index = begin; index < end; ++index) {
        to[own[digit(from[index])]++] = from[index];
      }
    });
  }

  Buffer<int64_t> other_;
  Buffer<int64_t> places_;
};

} // namespace mylib::cpu::MYLIB_ISA
