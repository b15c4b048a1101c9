// The floating-point mode that every value is checked and computed in.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace mylib::cpu {

// Keeps subnormals for a scope, whatever torch.set_flush_denormal has done to this thread.
class ExactArithmetic {
 public:
#ifdef __x86_64__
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
