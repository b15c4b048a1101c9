// Random bits as a pure function of seed, offset, row and position. docs/algorithms.md has the
// layout, which test/support/digests.py pins.
#pragma once

#include "core/numeric.h"

namespace mylib {

// Four 32-bit Philox words, in little-endian pairs.
struct alignas(16) PhiloxBlock {
  uint64_t low;
  uint64_t high;
};

constexpr int kPhiloxRounds = 10;
constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

MYLIB_INLINE uint64_t wide_product(uint32_t first, uint32_t second) {
#ifdef __CUDA_ARCH__
  // Otherwise nvcc follows each product with an addition of 0.
  uint64_t product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(first), "r"(second));
  return product;
#else
  return uint64_t{first} * second;
#endif
}

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
MYLIB_INLINE PhiloxBlock philox(uint64_t key, PhiloxBlock counter) {
  uint32_t key0 = key;
  uint32_t key1 = key >> 32;
  uint32_t word0 = counter.low;
  uint32_t word1 = counter.low >> 32;
  uint32_t word2 = counter.high;
  uint32_t word3 = counter.high >> 32;
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t product0 = wide_product(kPhiloxMultiplier0, word0);
    const uint64_t product1 = wide_product(kPhiloxMultiplier1, word2);
    word0 = uint32_t(product1 >> 32) ^ word1 ^ key0;
    word1 = product1;
    word2 = uint32_t(product0 >> 32) ^ word3 ^ key1;
    word3 = product0;
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return {uint64_t{word1} << 32 | word0, uint64_t{word3} << 32 | word2};
}

constexpr double kLargestUniform = 1 - 0x1p-53;

// The top 53 bits as a multiple of 2^-53 in [0, 1 - 2^-53].
MYLIB_INLINE double unit_interval(uint64_t bits) {
  return int64_t(bits >> 11) * 0x1p-53;
}

// The top three bits of a position keep the uses of one stream apart.
enum class Purpose : uint64_t {
  kLowLevels,
  kHighLevels,
  kRaceCoarse,
  kRaceFine,
  kAlias,
  kVerify,
  kCounts
};

MYLIB_INLINE uint64_t position_of(Purpose purpose, uint64_t index) {
  return uint64_t(purpose) << 61 | index;
}

// One row's random bits.
struct Stream {
  uint64_t key;
  uint64_t row_word;

  MYLIB_INLINE PhiloxBlock block(Purpose purpose, uint64_t index) const {
    return philox(key, {position_of(purpose, index), row_word});
  }
};

// A constant, plus an entry of a tensor where there is one. Sums wrap.
struct PerRowInteger {
  uint64_t constant = 0;
  const int64_t* data = nullptr;
  int64_t stride = 0;

  MYLIB_INLINE uint64_t at(int64_t row) const {
    return data ? constant + data[row * stride] : constant;
  }
};

// A generator's streams differ from those of an equal `seed=`. Both lie far from the counters that
// torch's own CUDA kernels use under the same key.
enum class Domain : uint64_t { kSeed = 0x6d756c7469000000, kGenerator = 0x6d756c7469000001 };

struct Seeding {
  Domain domain = Domain::kSeed;
  PerRowInteger seed;
  PerRowInteger offset;
  // Row r counts as row_id.at(r) + r * row_step.
  PerRowInteger row_id;
  uint64_t row_step = 1;

  // Where the host knows every row's seed, offset and number: the key, and row 0's word.
  bool is_regular = false;
  Stream first = {};

  MYLIB_INLINE Stream stream(int64_t row) const {
    if (is_regular) {
      return {first.key, first.row_word + row * row_step};
    }
    const PhiloxBlock derived = philox(seed.at(row), {offset.at(row), uint64_t(domain)});
    return {derived.low, derived.high + row_id.at(row) + row * row_step};
  }

  // Derives the key once, if the rows share it. The fields above it must be final.
  void derive_shared_key() {
    if (!seed.data && !offset.data && !row_id.data) {
      first = stream(0);
      is_regular = true;
    }
  }
};

} // namespace mylib
