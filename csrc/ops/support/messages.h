// Turns a fault into an exception.
#pragma once

#include <c10/core/ScalarType.h>

#include <charconv>
#include <string>

#include "core/faults.h"

namespace mylib {

struct Message {
  bool is_single;
  std::string text = {};

  Message& operator<<(const std::string& part) {
    text += part;
    return *this;
  }

  Message& operator<<(int64_t integer) {
    return *this << std::to_string(integer);
  }

  // The shortest text that reads back as the value, in single or double precision.
  Message& operator<<(double value) {
    char digits[32];
    const auto result = is_single ? std::to_chars(digits, std::end(digits), float(value))
                                  : std::to_chars(digits, std::end(digits), value);
    return *this << (std::isnan(value) ? "nan" : std::string(digits, result.ptr));
  }
};

// For a setting that all rows share.
inline void raise_if_bad_number(const Fault& fault) {
  TORCH_CHECK(
      fault.cause == Cause::kNone, headline(fault), ", but got ",
      fault.integer != 0 ? std::to_string(fault.integer) : (Message{false} << fault.value).text);
}

// `dtype` is that of the tensor that a faulty value came from.
inline void raise_if_faulty(const Fault& fault, c10::ScalarType dtype) {
  if (fault.cause != Cause::kNone) {
    Message message{dtype != c10::kDouble};
    TORCH_CHECK(false, headline(fault), ": ", describe(fault, message).text);
  }
}

} // namespace mylib
