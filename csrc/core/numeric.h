// Bit casts, limits and elementary functions that give the same bits on every device.
//
// Note [Same bits everywhere]
// Whatever decides a sample uses only IEEE 754 operations (+, -, *, /, fma, conversions) in a fixed
// order. So the build turns contraction off, and libm's and CUDA's log and exp, which differ in the
// last bit, are replaced by the two below.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#define MYLIB_INLINE __host__ __device__ __forceinline__
// Inlined, nvcc would do a part of a rare branch's work ahead of its test.
#define MYLIB_RARE __host__ __device__ __noinline__
#else
#define MYLIB_INLINE inline __attribute__((always_inline))
#define MYLIB_RARE MYLIB_INLINE
#endif

// nvcc unrolls short loops unasked.
#ifdef __CUDACC__
#define MYLIB_UNROLL
#else
#define MYLIB_UNROLL _Pragma("GCC unroll 32")
#endif

#define MYLIB_EXPORT extern "C" __attribute__((visibility("default")))

namespace mylib {

using uint128_t = unsigned __int128;

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kLargest = std::numeric_limits<T>::max();
constexpr int64_t kNowhere = std::numeric_limits<int64_t>::max();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kLn2 = 0.6931471805599453;
constexpr double kLog2E = 1.4426950408889634;

template <class To, class From>
MYLIB_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// By value, and with the first argument kept when either is NaN.
template <class T>
MYLIB_INLINE T lesser(T first, T second) {
  return second < first ? second : first;
}

template <class T>
MYLIB_INLINE T greater(T first, T second) {
  return second > first ? second : first;
}

MYLIB_INLINE constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

MYLIB_INLINE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

// The number of bits that `value` needs: 0 for 0.
MYLIB_INLINE int bit_width(uint64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(value);
#else
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
#endif
}

// The first of [low, high) that is not below, or `high`. Those that are below come first.
template <class Index, class IsBelow>
MYLIB_INLINE Index bisect(Index low, Index high, IsBelow is_below) {
  while (low < high) {
    const Index middle = (low + high) / 2;
    is_below(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

// 2^exponent for exponent in [-1022, 1023].
MYLIB_INLINE double power_of_two(int exponent) {
  return bit_cast<double>(uint64_t(exponent + 1023) << 52);
}

// Exact for value < 2^52, and unlike a cast it vectorises on AVX2.
MYLIB_INLINE double small_to_double(uint64_t value) {
  return bit_cast<double>(value | 0x4330000000000000) - 0x1p52;
}

// Unsigned integers in the order of the floats that they stand for.
template <class Value>
struct Ordered {
  using Bits = std::conditional_t<sizeof(Value) == 4, unsigned, unsigned long long>;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

  static MYLIB_INLINE Bits of(Value value) {
    const Bits bits = bit_cast<Bits>(value == 0 ? Value{0} : value);
    return bits & kSign ? ~bits : bits | kSign;
  }

  static MYLIB_INLINE Value value(Bits ordered) {
    return bit_cast<Value>(ordered & kSign ? ordered & ~kSign : ~ordered);
  }
};

// The neighbours of a finite value.
template <class Value>
MYLIB_INLINE Value next_above(Value value) {
  return Ordered<Value>::value(Ordered<Value>::of(value) + 1);
}

template <class Value>
MYLIB_INLINE Value next_below(Value value) {
  return -next_above(-value);
}

// A quotient within 2^-21 of the true one, for bounds that carry their own slack. On CUDA that
// holds for divisors from 2^-126 to 2^126; a larger one gives 0.
MYLIB_INLINE float rough_divide(float dividend, float divisor) {
#ifdef __CUDA_ARCH__
  return __fdividef(dividend, divisor);
#else
  return dividend / divisor;
#endif
}

// ln(x) for a positive normal x, to a relative 2^-51, also next to 1.
MYLIB_INLINE double shared_log(double x) {
  constexpr uint64_t kOne = 0x3ff0000000000000;
  constexpr uint64_t kRootHalf = 0x3fe6a09e667f3bcd;
  const uint64_t biased_exponent = (bit_cast<uint64_t>(x) + (kOne - kRootHalf)) >> 52;
  const double mantissa = bit_cast<double>(bit_cast<uint64_t>(x) - (biased_exponent << 52) + kOne);
  // ln(mantissa) = 2 atanh(ratio), and |ratio| < 0.172.
  const double ratio = (mantissa - 1) / (mantissa + 1);
  const double square = ratio * ratio;
  double series = 2.0 / 19;
  series = fma(series, square, 2.0 / 17);
  series = fma(series, square, 2.0 / 15);
  series = fma(series, square, 2.0 / 13);
  series = fma(series, square, 2.0 / 11);
  series = fma(series, square, 2.0 / 9);
  series = fma(series, square, 2.0 / 7);
  series = fma(series, square, 2.0 / 5);
  series = fma(series, square, 2.0 / 3);
  series = fma(series, square, 2.0);
  return fma(small_to_double(biased_exponent) - 1023, kLn2, series * ratio);
}

// Adding it rounds to an integer, and leaves that integer's biased exponent in the low bits.
constexpr float kExponentRounder = 0x1.8p23f + 127;

// 2^x for x in [-127, 0]. Float may be a vector, with Bits to match; `fused` is its fma.
template <class Bits, class Float, class Fused>
MYLIB_INLINE Float exp2_in_range(Float x, Fused fused) {
  const Float rounded = x + kExponentRounder;
  const Float fraction = x - (rounded - kExponentRounder);
  // The minimax polynomial on [-1/2, 1/2] whose constant term is 1.
  Float power = Float{} + 0.0013264727f;
  power = fused(power, fraction, Float{} + 0.009671513f);
  power = fused(power, fraction, Float{} + 0.055507336f);
  power = fused(power, fraction, Float{} + 0.24022242f);
  power = fused(power, fraction, Float{} + 0.693147f);
  power = fused(power, fraction, Float{} + 1.0f);
  return power * bit_cast<Float>(bit_cast<Bits>(rounded) << 23);
}

// 2^x for x <= 0, to a relative 2^-22. Exactly 1 at 0, exactly 0 below -126.5, and NaN for NaN.
MYLIB_INLINE float shared_exp2(float x) {
#if __CUDA_ARCH__ >= 800
  float clamped;
  asm("max.NaN.f32 %0, %1, -127.0;" : "=f"(clamped) : "f"(x));
#else
  const float clamped = greater(x, -127.0f);
#endif
  return exp2_in_range<uint32_t>(
      clamped, [](float left, float right, float more) { return fmaf(left, right, more); });
}

} // namespace mylib
