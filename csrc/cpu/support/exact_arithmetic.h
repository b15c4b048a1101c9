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
#if defined(__x86_64__)
  ExactArithmetic() : saved_(_mm_getcsr()) {
    if (saved_ & kFlushBits) {
      _mm_setcsr(saved_ & ~kFlushBits);
    }
  }

  ~ExactArithmetic() {
    if (saved_ & kFlushBits) {
      _mm_setcsr(saved_);
    }
  }

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  unsigned saved_;
#elif defined(__aarch64__)
  ExactArithmetic() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    if (saved_ & kFlushBits) {
      set(saved_ & ~kFlushBits);
    }
  }

  ~ExactArithmetic() {
    if (saved_ & kFlushBits) {
      set(saved_);
    }
  }

 private:
  static void set(uint64_t control) {
    asm volatile("msr fpcr, %0" : : "r"(control) : "memory");
  }

  // FZ, and FZ16 for float16.
  static constexpr uint64_t kFlushBits = 1 << 24 | 1 << 19;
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
