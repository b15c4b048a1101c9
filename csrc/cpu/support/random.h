// Philox, many blocks at a time.
#pragma once

#include <bit>

#include "core/jobs/job.h"
#include "core/race.h"
#include "core/tiles.h"
#include "cpu/support/philox_lanes.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

// Blocks are made this many at a time, so a buffer for them needs this much room to spare.
constexpr int kBlocksAtOnce = kPhiloxChains * kLanes<uint64_t>;

// Makes `count` blocks. counters_at(i) gives the Counters of a vector of blocks, from block i on,
// and use(i, low halves, high halves) takes them. What it leaves unused is not computed.
template <class CountersAt, class Use>
MYLIB_INLINE void generate(uint64_t key, int count, CountersAt counters_at, Use use) {
  for (int start = 0; start < count; start += kBlocksAtOnce) {
    const PhiloxLanes<kPhiloxChains> blocks(key, start, counters_at);
    MYLIB_UNROLL
    for (int chain = 0; chain < kPhiloxChains; ++chain) {
      use(start + chain * kLanes<uint64_t>, blocks.half(chain, 0), blocks.half(chain, 1));
    }
  }
}

// As `generate`, for use(i, BlockWords). It needs no room to spare beyond a whole vector.
template <class CountersAt, class Use>
MYLIB_INLINE void generate_words(uint64_t key, int count, CountersAt counters_at, Use use) {
  int start = 0;
  const auto make = [&]<int kVectors>() __attribute__((always_inline)) {
    for (; start + (kVectors - 1) * kLanes<float> < count; start += kVectors * kLanes<float>) {
      const PhiloxLanes<2 * kVectors> blocks(key, start, counters_at);
      MYLIB_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        use(start + vector * kLanes<float>, blocks.words(vector));
      }
    }
  };
  make.template operator()<kWordVectorsAtOnce>();
  make.template operator()<1>();
}

// unit_interval of each lane.
MYLIB_INLINE Vector<double> unit_intervals(Words bits) {
#if defined(__AVX512F__) || !defined(__x86_64__)
  return __builtin_convertvector(Vector<int64_t>(bits >> 11), Vector<double>) * 0x1p-53;
#else
  // The leading 52 bits as the mantissa of a number from 1 up, and then the last bit.
  const auto last = Vector<double>(-(bits >> 11 & 1) & bit_cast<uint64_t>(0x1p-53));
  return (Vector<double>(bits >> 12 | bit_cast<uint64_t>(1.0)) - 1) + last;
#endif
}

struct BlockWriter {
  PhiloxBlock* blocks;

  MYLIB_INLINE void operator()(int index, Words low, Words high) const {
    store(&blocks[index].low, interleave<0>(low, high));
    store(&blocks[index].low + kLanes<uint64_t>, interleave<1>(low, high));
  }
};

// The `counters_at` of blocks first, first + step, ... of one stream.
MYLIB_INLINE auto counters_in_stream(
    Stream stream, Purpose purpose, uint64_t first, uint64_t step) {
  const Words positions = position_of(purpose, first) + lane_numbers<uint64_t>() * step;
  const Words row_words = broadcast(stream.row_word);
  return [=](int index) { return Counters{positions + index * step, row_words}; };
}

// Block i has index first + i * step, in the stream whose row word is i * row_step further on.
MYLIB_INLINE void fill_blocks(
    Stream stream,
    Purpose purpose,
    uint64_t first,
    uint64_t step,
    uint64_t row_step,
    int count,
    PhiloxBlock* blocks) {
  if (count <= 2) {
    for (int index = 0; index < count; ++index, stream.row_word += row_step) {
      blocks[index] = stream.block(purpose, first + index * step);
    }
    return;
  }
  Counters start = {};
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) {
    start.positions[lane] = position_of(purpose, first) + lane * step;
    start.row_words[lane] = stream.row_word + lane * row_step;
  }
  const auto counters_at = [&](int index) {
    return Counters{start.positions + index * step, start.row_words + index * row_step};
  };
  generate(stream.key, count, counters_at, BlockWriter{blocks});
}

// The race's coarse bits for one tile.
class CoarseBits {
 public:
  // The next tile's bytes, from `ahead` on, arrive meanwhile.
  template <class Value>
  MYLIB_INLINE CoarseBits(Stream stream, int64_t tile, int size, const Value* ahead) {
    for (int start = 0; start * kCoarsePerBlock < size; start += kBlocksAtOnce) {
      prefetch_ahead(
          ahead + start * kCoarsePerBlock, kBlocksAtOnce * kCoarsePerBlock * sizeof(Value));
      fill_blocks(
          stream, Purpose::kRaceCoarse, tile * kBlocks + start, 1, 0, kBlocksAtOnce,
          blocks_ + start);
    }
  }

  MYLIB_INLINE uint16_t operator[](int index) const {
    static_assert(std::endian::native == std::endian::little);
    using Coarse = uint16_t __attribute__((may_alias));
    return reinterpret_cast<const Coarse*>(blocks_)[index];
  }

 private:
  static constexpr int kBlocks = kTile / kCoarsePerBlock;

  alignas(64) PhiloxBlock blocks_[kBlocks + kBlocksAtOnce];
};

// The blocks at any indices. `indices` needs the same room to spare as `blocks`.
inline void gather_blocks(
    Stream stream, Purpose purpose, const uint64_t* indices, int count, PhiloxBlock* blocks) {
  const auto counters_at = [&](int index) {
    return Counters{load(indices + index) | position_of(purpose, 0), broadcast(stream.row_word)};
  };
  generate(stream.key, count, counters_at, BlockWriter{blocks});
}

// The block at one index, for each of `count` rows.
inline void fill_across_rows(
    const SamplingJob& job,
    Purpose purpose,
    uint64_t index,
    int64_t row,
    int count,
    PhiloxBlock* blocks) {
  if (job.seeding.is_regular) {
    return fill_blocks(
        job.locate(row).stream, purpose, index, 0, job.seeding.row_step, count, blocks);
  }
  for (int next = 0; next < count; ++next) {
    blocks[next] = job.locate(row + next).stream.block(purpose, index);
  }
}

} // namespace mylib::cpu::MYLIB_ISA
