// Philox, many blocks at a time.
#pragma once

#include <array>
#include <bit>

#include "core/jobs/job.h"
#include "core/race.h"
#include "core/tiles.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {

using Words = Vector<uint64_t>;

// Independent vectors in flight, to hide the multiplier's latency.
constexpr int kPhiloxChains = 3;
// Blocks are made this many at a time, so a buffer for them needs this much room to spare.
constexpr int kBlocksAtOnce = kPhiloxChains * kLanes<uint64_t>;

struct Counters {
  Words positions;
  Words row_words;
};

// A block in each lane. A word lives in the low half, and the multiplier ignores the high half.
using WordsInLanes = Words[4];

// counters_at(i) gives the counters of a vector of blocks, from block i on.
template <int kChains, class CountersAt>
MYLIB_INLINE void run_philox(
    uint64_t key, int start, CountersAt counters_at, WordsInLanes (&words)[kChains]) {
  const Words multiplier0 = broadcast<uint64_t>(kPhiloxMultiplier0);
  const Words multiplier1 = broadcast<uint64_t>(kPhiloxMultiplier1);
  MYLIB_UNROLL
  for (int chain = 0; chain < kChains; ++chain) {
    const Counters counters = counters_at(start + chain * kLanes<uint64_t>);
    words[chain][0] = counters.positions;
    words[chain][1] = counters.positions >> 32;
    words[chain][2] = counters.row_words;
    words[chain][3] = counters.row_words >> 32;
  }
  MYLIB_UNROLL
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const Words key0 = broadcast<uint64_t>(key + round * kPhiloxKeyStep0);
    const Words key1 = broadcast<uint64_t>((key >> 32) + round * kPhiloxKeyStep1);
    MYLIB_UNROLL
    for (WordsInLanes& word : words) {
      const Words product0 = multiply_low_halves(word[0], multiplier0);
      const Words product1 = multiply_low_halves(word[2], multiplier1);
      word[0] = (product1 >> 32) ^ (word[1] ^ key0);
      word[1] = product1;
      word[2] = (product0 >> 32) ^ (word[3] ^ key1);
      word[3] = product0;
    }
  }
}

// Makes `count` blocks, and use(i, low halves, high halves) takes those from block i on. What it
// leaves unused is not computed.
template <class CountersAt, class Use>
MYLIB_INLINE void generate(uint64_t key, int count, CountersAt counters_at, Use use) {
  for (int start = 0; start < count; start += kBlocksAtOnce) {
    WordsInLanes words[kPhiloxChains];
    run_philox(key, start, counters_at, words);
    for (int chain = 0; chain < kPhiloxChains; ++chain) {
      const Words low = (words[chain][0] & 0xffffffff) | words[chain][1] << 32;
      const Words high = (words[chain][2] & 0xffffffff) | words[chain][3] << 32;
      use(start + chain * kLanes<uint64_t>, low, high);
    }
  }
}

// As many blocks as a vector has floats, word by word.
struct BlockWords : std::array<Vector<uint32_t>, 4> {
  MYLIB_INLINE void set(int lane, PhiloxBlock block) {
    for (int word = 0; word < 4; ++word) {
      (*this)[word][lane] = bits_of_level(block, word / 2) >> word % 2 * 32;
    }
  }

  // uniform_of_level, cut to 24 bits.
  MYLIB_INLINE Floats rough_uniforms(int level) const {
    return __builtin_convertvector(Ints((*this)[2 * level + 1] >> 8), Floats) * 0x1p-24f;
  }
};

// As `generate`, for use(i, BlockWords). It needs no room to spare beyond a whole vector.
template <class CountersAt, class Use>
MYLIB_INLINE void generate_words(uint64_t key, int count, CountersAt counters_at, Use use) {
  int start = 0;
  const auto make = [&]<int kVectors>() __attribute__((always_inline)) {
    for (; start + (kVectors - 1) * kLanes<float> < count; start += kVectors * kLanes<float>) {
      WordsInLanes words[2 * kVectors];
      run_philox(key, start, counters_at, words);
      MYLIB_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        BlockWords packed;
        MYLIB_UNROLL
        for (int word = 0; word < 4; ++word) {
          packed[word] = shuffled(
              Vector<uint32_t>(words[2 * vector][word]),
              Vector<uint32_t>(words[2 * vector + 1][word]), [](int lane) { return 2 * lane; });
        }
        use(start + vector * kLanes<float>, packed);
      }
    }
  };
  make.template operator()<kPhiloxChains>();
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
