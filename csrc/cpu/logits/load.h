// Reads a LogitRow.
#pragma once

#include "core/logit_row.h"
#include "core/softmax.h"
#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

// `masked` may be `logits`.
template <class Value>
void apply_mask(TokenMask mask, int64_t first, const Value* logits, int size, Value* masked) {
  using Lane = std::conditional_t<sizeof(Value) == 4, uint32_t, uint64_t>;
  const Vector<Value> removed = broadcast(-kInfinity<Value>);
  const int covered = mask.covered(first, size);
  int start = 0;
  const auto keep = [&](int first_lane, auto is_allowed) {
    store(masked + first_lane, is_allowed ? load(logits + first_lane) : removed);
  };
  if (mask.is_packed) {
    const Vector<Lane> lane_bit = broadcast<Lane>(1) << lane_numbers<Lane>();
    for (; start + 32 <= covered; start += 32) {
      prefetch_ahead(logits + start, 32 * sizeof(Value));
      const Vector<Lane> word = broadcast<Lane>(mask.word((first + start) / 32));
      for (int lane = 0; lane < 32; lane += kLanes<Value>) {
        keep(start + lane, (word & lane_bit << lane) != 0);
      }
    }
    for (; start + kLanes<Value> <= covered; start += kLanes<Value>) {
      keep(start, ((mask.word((first + start) / 32) >> start % 32) & lane_bit) != 0);
    }
  } else if (mask.stride == 1) {
    const uint8_t* flags = static_cast<const uint8_t*>(mask.data) + first;
    for (; start + 64 <= covered; start += 64) {
      prefetch_ahead(logits + start, 64 * sizeof(Value));
      prefetch_ahead(flags + start, 64, 1024);
      for (int lane = 0; lane < 64; lane += kLanes<Value>) {
        keep(start + lane, load_bytes<Lane>(flags + start + lane) != 0);
      }
    }
    for (; start + kLanes<Value> <= covered; start += kLanes<Value>) {
      keep(start, load_bytes<Lane>(flags + start) != 0);
    }
  }
  for (; start < size; ++start) {
    // A choice by index, since a branch on the mask is hard to predict.
    const Value choices[] = {-kInfinity<Value>, logits[start]};
    masked[start] = choices[mask.allows(first + start)];
  }
}

// A tile's logits, with -inf for those that are removed. `buffer` has room for a tile.
template <class Value>
const Value* load_tile(const LogitRow<Value>& row, int64_t tile, Value* buffer) {
  const int size = tile_size(row.length(), tile);
  const Value* logits = read(row.stored, tile * kTile, size, buffer);
  if (row.mask.data) {
    apply_mask(row.mask, tile * kTile, logits, size, buffer);
    logits = buffer;
  }
  if (!row.threshold.is_set()) {
    return logits;
  }
  const auto threshold = row.threshold.from(tile * kTile);
  const auto keep_from = [&](Value least, int begin, int end) {
    int index = begin;
    for (; index + kLanes<Value> <= end; index += kLanes<Value>) {
      const Vector<Value> own = load(logits + index);
      store(buffer + index, own < least ? broadcast(-kInfinity<Value>) : own);
    }
    for (; index < end; ++index) {
      buffer[index] = threshold.applied(logits[index], index);
    }
  };
  const int past_ties = lesser(size, threshold.last_tie + 1);
  keep_from(threshold.value, 0, past_ties);
  keep_from(next_above(threshold.value), past_ties, size);
  return buffer;
}

// add_weighted_depth for each lane.
MYLIB_INLINE Floats add_weighted_depths(Floats sums, Floats weights, Floats exponents) {
  return fused(weights, -at_least(exponents, -127), sums);
}

// Calls use(a function from a logit to its exponent), with a plain one where that will do.
template <class Value, class Use>
MYLIB_INLINE auto with_exponent(Tempering tempering, Value origin, Use use) {
  if (tempering.is_ordinary()) {
    return use([=](Value logit) { return tempering.ordinary_exponent(logit, origin); });
  }
  return use([=](Value logit) { return tempering.extreme_exponent(logit, origin); });
}

} // namespace mylib::cpu::MYLIB_ISA
