// Reads a LogitRow.
#pragma once

#include "core/logit_row.h"
#include "cpu/logits/weigh.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {

// Fetches what follows a tile of the stored row, while that tile or a copy of it is being weighed.
template <class Value>
class TileFetcher {
 public:
  TileFetcher(const Row& row, int64_t tile)
      : bytes_(row.element_bytes()),
        stored_(static_cast<const char*>(row.data) + tile * kTile * bytes_) {}

  MYLIB_INLINE void fetch_block(int start) const {
    prefetch_ahead(stored_ + start * bytes_, kBlock * sizeof(Value) / 2);
    if (bytes_ == sizeof(Value)) {
      prefetch_ahead(stored_ + (start + kBlock / 2) * bytes_, kBlock * sizeof(Value) / 2);
    }
  }

 private:
  int bytes_;
  const char* stored_;
};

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

// Up to a tile of logits from the start of a block, with -inf for those that are removed.
template <class Value>
const Value* load_part(const LogitRow<Value>& row, int64_t first, int size, Value* buffer) {
  const Value* logits = read(row.stored, first, size, buffer);
  if (row.mask.data) {
    apply_mask(row.mask, first, logits, size, buffer);
    logits = buffer;
  }
  if (!row.threshold.is_set()) {
    return logits;
  }
  const auto threshold = row.threshold.from(first);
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

template <class Value>
const Value* load_tile(const LogitRow<Value>& row, int64_t tile, Value* buffer) {
  return load_part(row, tile * kTile, tile_size(row.length(), tile), buffer);
}

// Calls use(a pointer to a tile in whole blocks): as it is stored if nothing is to be done but
// widen it, and else as `load_tile` gives it, filled up with -inf.
template <class Value, class Use>
MYLIB_INLINE auto with_whole_tile(
    const LogitRow<Value>& row, int64_t tile, Value* buffer, Use use) {
  const int size = tile_size(row.length(), tile);
  Row whole = row.stored;
  int64_t first = tile * kTile;
  if (size < kTile || whole.stride != 1 || row.mask.data || row.threshold.is_set()) {
    const Value* logits = load_tile(row, tile, buffer);
    if (logits != buffer || size < kTile) {
      copy_padded(logits, size, buffer);
    }
    whole = row_over(buffer, kTile);
    first = 0;
  }
  return whole.visit<Value>([&](auto* stored) { return use(stored + first); });
}

// As `load_tile`. It also finds the largest logit, which may be NaN if one is.
template <class Value>
const Value* load_tile_and_top(
    const LogitRow<Value>& row, int64_t tile, Value* buffer, Value& top) {
  const int size = tile_size(row.length(), tile);
  if (size < kTile) {
    const Value* logits = load_tile(row, tile, buffer);
    top = largest(logits, size);
    return logits;
  }
  return with_whole_tile(
      row, tile, buffer, [&]<class Stored>(const Stored* stored) -> const Value* {
        constexpr int kChains = 4;
        Vector<Value> tops[kChains];
        std::fill_n(tops, kChains, broadcast(-kInfinity<Value>));
        for (int start = 0; start < size; start += kBlock) {
          MYLIB_UNROLL
          for (int vector = 0; vector < kBlock / kLanes<Value>; ++vector) {
            const Vector<Value> own = load_widened(stored + start + vector * kLanes<Value>);
            tops[vector % kChains] = maximum(tops[vector % kChains], own);
            if constexpr (!std::is_same_v<Stored, Value>) {
              store(buffer + start + vector * kLanes<Value>, own);
            }
          }
        }
        top = largest_lane(greater(greater(tops[0], tops[1]), greater(tops[2], tops[3])));
        if constexpr (std::is_same_v<Stored, Value>) {
          return stored;
        }
        return buffer;
      });
}

} // namespace mylib::cpu::MYLIB_ISA
