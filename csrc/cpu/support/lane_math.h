// Arithmetic on vectors of floats, with the bits of core/numeric.h's.
#pragma once

#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// As many doubles as a vector has floats.
struct Doubles {
  Vector<double> low;
  Vector<double> high;

  static MYLIB_INLINE Doubles of(Floats floats) {
#if defined(__AVX512F__)
    return {
        _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, floats, 0)),
        _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, floats, 1))};
#elif defined(__AVX2__)
    return {
        _mm256_cvtps_pd(_mm256_castps256_ps128(floats)),
        _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1))};
#elif defined(__aarch64__)
    return {vcvt_f64_f32(vget_low_f32(floats)), vcvt_high_f64_f32(floats)};
#else
    return {Vector<double>{floats[0], floats[1]}, Vector<double>{floats[2], floats[3]}};
#endif
  }

  static MYLIB_INLINE Doubles of(Doubles doubles) {
    return doubles;
  }

  static MYLIB_INLINE Doubles at(const float* from) {
#ifdef __aarch64__
    return of(load(from));
#else
    return {load_as_double(from), load_as_double(from + kLanes<double>)};
#endif
  }

  static MYLIB_INLINE Doubles at(const double* from) {
    return {load(from), load(from + kLanes<double>)};
  }

  MYLIB_INLINE Floats narrowed() const {
#if defined(__AVX512F__)
    return _mm512_insertf32x8(
        _mm512_castps256_ps512(_mm512_maskz_cvtpd_ps(0xff, low)), _mm512_maskz_cvtpd_ps(0xff, high),
        1);
#elif defined(__AVX2__)
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#elif defined(__aarch64__)
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
#else
    return Floats{float(low[0]), float(low[1]), float(high[0]), float(high[1])};
#endif
  }

  MYLIB_INLINE Ints truncated() const {
#if defined(__AVX512F__)
    return Ints(_mm512_inserti32x8(
        _mm512_castsi256_si512(_mm512_maskz_cvttpd_epi32(0xff, low)),
        _mm512_maskz_cvttpd_epi32(0xff, high), 1));
#elif defined(__AVX2__)
    return Ints(_mm256_set_m128i(_mm256_cvttpd_epi32(high), _mm256_cvttpd_epi32(low)));
#elif defined(__aarch64__)
    return vuzp1q_s32(int32x4_t(vcvtq_s64_f64(low)), int32x4_t(vcvtq_s64_f64(high)));
#else
    return Ints{int32_t(low[0]), int32_t(low[1]), int32_t(high[0]), int32_t(high[1])};
#endif
  }

  template <class Function>
  MYLIB_INLINE Doubles map(Function function) const {
    return {function(low), function(high)};
  }

  MYLIB_INLINE Doubles operator+(Doubles other) const {
    return {low + other.low, high + other.high};
  }

  MYLIB_INLINE void write(double* to) const {
    store(to, low);
    store(to + kLanes<double>, high);
  }
};

MYLIB_INLINE Floats fused(Floats left, Floats right, Floats more) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(left, right, more);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(left, right, more);
#elif defined(__aarch64__)
  return vfmaq_f32(more, left, right);
#else
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    more[lane] = fmaf(left[lane], right[lane], more[lane]);
  }
  return more;
#endif
}

// maximum(values, bound). GCC often makes two instructions of that.
MYLIB_INLINE Floats at_least(Floats values, Floats bound) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, bound, values);
#elif defined(__AVX2__)
  return _mm256_max_ps(bound, values);
#else
  return maximum(values, bound);
#endif
}

MYLIB_INLINE Floats at_least(Floats values, float bound) {
  return at_least(values, broadcast(bound));
}

// shared_exp2 of each lane.
MYLIB_INLINE Floats exp2_of_lanes(Floats exponents) {
  return exp2_in_range<Vector<uint32_t>>(
      at_least(exponents, -127), [](auto... terms) { return fused(terms...); });
}

// int64_t(value) for a value in [0, 2^62), in a form that vectorises without AVX-512.
MYLIB_INLINE uint64_t truncated(float value) {
#if defined(__AVX512F__) || !defined(__x86_64__)
  return int64_t(value);
#else
  const int32_t high = value * 0x1p-31f;
  return (uint64_t{uint32_t(high)} << 31) + uint32_t(int32_t(value - high * 0x1p31f));
#endif
}

} // namespace mylib::cpu::MYLIB_ISA
