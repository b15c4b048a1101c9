#include "ops/support/messages.h"

#include <c10/util/Exception.h>

#include <charconv>

namespace mylib {
namespace {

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

  Message& operator<<(double value) {
    return *this << to_text(value, is_single);
  }
};

} // namespace

std::string to_text(double value, bool is_single) {
  if (std::isnan(value)) {
    return "nan";
  }
  char text[32];
  const auto result = is_single ? std::to_chars(std::begin(text), std::end(text), float(value))
                                : std::to_chars(std::begin(text), std::end(text), value);
  return {text, result.ptr};
}

void raise_if_bad_number(const Fault& fault) {
  TORCH_CHECK(
      fault.cause == Cause::kNone, headline(fault), ", but got ",
      fault.integer != 0 ? std::to_string(fault.integer) : to_text(fault.value, false));
}

void raise_if_faulty(const Fault& fault, c10::ScalarType dtype) {
  if (fault.cause != Cause::kNone) {
    Message message{dtype != c10::kDouble};
    describe(fault, message);
    TORCH_CHECK(false, headline(fault), ": ", message.text);
  }
}

} // namespace mylib
