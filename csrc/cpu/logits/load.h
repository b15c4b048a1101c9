// Reads a LogitRow.
#pragma once

#include "core/logit_row.h"
#include "core/tiles.h"
#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// A tile's logits, with -inf for those that the threshold removes. `buffer` has room for a tile.
template <class Value>
const Value* load_tile(const LogitRow<Value>& row, int64_t tile, Value* buffer) {
  const int size = tile_size(row.length(), tile);
  const Value* logits = read(row.stored, tile * kTile, size, buffer);
  if (!row.threshold.is_set()) {
    return logits;
  }
  const auto threshold = row.threshold.from(tile * kTile);
  for (int index = 0; index < size; ++index) {
    buffer[index] = threshold.applied(logits[index], index);
  }
  return buffer;
}

} // namespace mylib::cpu::MYLIB_ISA
