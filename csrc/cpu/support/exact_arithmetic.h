// The floating-point mode that every value is checked and computed in.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace mylib::cpu {

// Keeps subnormals for a scope, whatever torch.set_flush_denormal has done to this thread.
class ExactArithmetic {
 public:
#if defined(__x86_64__) || defined(__aarch64__)
  ExactArithmetic() : saved_(control()) {
    if (saved_ & kFlushBits) {
      set_control(saved_ & ~kFlushBits);
    }
  }

  ~ExactArithmetic() {
    if (saved_ & kFlushBits) {
      set_control(saved_);
    }
  }

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushBits = 0x8040;

  static uint64_t control() {
    return _mm_getcsr();
  }

  static void set_control(uint64_t bits) {
    _mm_setcsr(bits);
  }
#else
  // FZ, and FZ16 for float16.
  static constexpr uint64_t kFlushBits = 1 << 24 | 1 << 19;

  static uint64_t control() {
    uint64_t bits;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }

  static void set_control(uint64_t bits) {
    asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
  }
#endif

  uint64_t saved_;
#else
  ExactArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }

  ~ExactArithmetic() {
    std::fesetenv(&saved_);
  }

 private:
  std::fenv_t saved_;
#endif
};

} // namespace mylib::cpu
