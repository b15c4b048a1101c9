// Turns a fault into an exception.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>

#include "core/faults.h"

namespace mylib {

// The shortest text that reads back as the value, in single or double precision.
std::string to_text(double value, bool is_single);

// `dtype` is that of the tensor that a faulty value came from.
void raise_if_faulty(const Fault& fault, c10::ScalarType dtype);
// For a setting that all rows share.
void raise_if_bad_number(const Fault& fault);

} // namespace mylib
