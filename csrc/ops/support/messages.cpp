#include "ops/support/messages.h"

#include <c10/util/Exception.h>

#include <charconv>

namespace mylib {
namespace {

std::string to_integer_text(double value) {
  char text[32];
  const auto format = std::chars_format::fixed;
  return {text, std::to_chars(std::begin(text), std::end(text), value, format).ptr};
}

std::string describe(const Fault& fault, c10::ScalarType dtype) {
  const std::string value = to_text(fault.value, dtype != c10::kDouble);
  const std::string entry = c10::str("row ", fault.row, ", index ", fault.index, " holds ");
  switch (fault.cause) {
    case Cause::kNegativeWeight:
    case Cause::kNonFiniteWeight:
      return c10::str(entry, value, "; " MYLIB_BAD_WEIGHT);
    case Cause::kBadLogit:
    case Cause::kBadShare:
      return entry + value;
    case Cause::kBadAlias:
      return c10::str(
          entry, to_integer_text(fault.value), ", in a table of ", fault.limit, " categories");
    case Cause::kNoPositiveWeight:
      return c10::str("every weight in row ", fault.row, " is 0");
    case Cause::kTooFewPositiveWeights:
      return c10::str(
          "row ", fault.row, " has ", to_integer_text(fault.value), " positive weight(s) for ",
          fault.limit, " samples; on_shortfall=\"pad\" or \"fill\" accepts such rows");
    case Cause::kAllLogitsMasked:
      return c10::str("row ", fault.row, " has no token to draw");
    case Cause::kBadTopK:
      return c10::str("row ", fault.row, " has ", to_integer_text(fault.value));
    default:
      return c10::str("row ", fault.row, " has ", value);
  }
}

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

void raise_if_faulty(const Fault& fault, c10::ScalarType dtype) {
  TORCH_CHECK(fault.cause == Cause::kNone, headline(fault.cause), ": ", describe(fault, dtype));
}

} // namespace mylib
