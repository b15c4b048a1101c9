// The rounds of Philox on several vectors of blocks, which hide each other's latency.
#pragma once

#include <array>

#include "core/tiles.h"
#include "cpu/support/simd.h"

namespace mylib::cpu::MYLIB_ISA {

using Words = Vector<uint64_t>;

// Of as many blocks as Words has lanes, which are called a chain.
struct Counters {
  Words positions;
  Words row_words;
};

// The blocks of two chains, word by word.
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

// The low or the high half of each lane of two vectors.
template <int kHalf>
MYLIB_INLINE Vector<uint32_t> halves_of(Words first, Words second) {
  return shuffled(
      Vector<uint32_t>(first), Vector<uint32_t>(second), [](int lane) { return 2 * lane + kHalf; });
}

#ifdef __aarch64__

// NEON multiplies packed words, so two chains share each vector.
constexpr int kPhiloxChains = 8;
constexpr int kWordVectorsAtOnce = 4;

// counters_at(i) gives the Counters of the chain that starts at block i.
template <int kChains>
class PhiloxLanes {
 public:
  template <class CountersAt>
  MYLIB_INLINE PhiloxLanes(uint64_t key, int start, CountersAt counters_at) {
    MYLIB_UNROLL
    for (int pair = 0; pair < kChains / 2; ++pair) {
      const Counters first = counters_at(start + 2 * pair * kLanes<uint64_t>);
      const Counters second = counters_at(start + (2 * pair + 1) * kLanes<uint64_t>);
      pairs_[pair] = {
          halves_of<0>(first.positions, second.positions),
          halves_of<1>(first.positions, second.positions),
          halves_of<0>(first.row_words, second.row_words),
          halves_of<1>(first.row_words, second.row_words)};
    }
    const auto times = [](Vector<uint32_t> word, uint32_t multiplier) {
      const Words first = vmull_n_u32(vget_low_u32(word), multiplier);
      const Words second = vmull_high_n_u32(word, multiplier);
      return std::pair(halves_of<0>(first, second), halves_of<1>(first, second));
    };
    MYLIB_UNROLL
    for (uint32_t round = 0; round < kPhiloxRounds; ++round) {
      const uint32_t key0 = key + round * kPhiloxKeyStep0;
      const uint32_t key1 = (key >> 32) + round * kPhiloxKeyStep1;
      MYLIB_UNROLL
      for (BlockWords& word : pairs_) {
        const auto [low0, high0] = times(word[0], kPhiloxMultiplier0);
        const auto [low1, high1] = times(word[2], kPhiloxMultiplier1);
        word = {high1 ^ word[1] ^ key0, low1, high0 ^ word[3] ^ key1, low0};
      }
    }
  }

  // The low or the high half of each block.
  MYLIB_INLINE Words half(int chain, int which) const {
    const Vector<uint32_t> first = pairs_[chain / 2][2 * which];
    const Vector<uint32_t> second = pairs_[chain / 2][2 * which + 1];
    return Words(chain % 2 == 0 ? interleave<0>(first, second) : interleave<1>(first, second));
  }

  MYLIB_INLINE BlockWords words(int pair) const {
    return pairs_[pair];
  }

 private:
  BlockWords pairs_[kChains / 2];
};

#else

// How many go together, for their halves and for their BlockWords.
constexpr int kPhiloxChains = 3;
constexpr int kWordVectorsAtOnce = 3;

// The same, with each word in the low half of a lane. The multiplier ignores the high half.
template <int kChains>
class PhiloxLanes {
 public:
  template <class CountersAt>
  MYLIB_INLINE PhiloxLanes(uint64_t key, int start, CountersAt counters_at) {
    const Words multiplier0 = broadcast<uint64_t>(kPhiloxMultiplier0);
    const Words multiplier1 = broadcast<uint64_t>(kPhiloxMultiplier1);
    MYLIB_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      const Counters counters = counters_at(start + chain * kLanes<uint64_t>);
      words_[chain][0] = counters.positions;
      words_[chain][1] = counters.positions >> 32;
      words_[chain][2] = counters.row_words;
      words_[chain][3] = counters.row_words >> 32;
    }
    MYLIB_UNROLL
    for (int round = 0; round < kPhiloxRounds; ++round) {
      const Words key0 = broadcast<uint64_t>(key + round * kPhiloxKeyStep0);
      const Words key1 = broadcast<uint64_t>((key >> 32) + round * kPhiloxKeyStep1);
      MYLIB_UNROLL
      for (Words(&word)[4] : words_) {
        const Words product0 = multiply_low_halves(word[0], multiplier0);
        const Words product1 = multiply_low_halves(word[2], multiplier1);
        word[0] = (product1 >> 32) ^ (word[1] ^ key0);
        word[1] = product1;
        word[2] = (product0 >> 32) ^ (word[3] ^ key1);
        word[3] = product0;
      }
    }
  }

  MYLIB_INLINE Words half(int chain, int which) const {
    return (words_[chain][2 * which] & 0xffffffff) | words_[chain][2 * which + 1] << 32;
  }

  MYLIB_INLINE BlockWords words(int pair) const {
    BlockWords packed;
    MYLIB_UNROLL
    for (int word = 0; word < 4; ++word) {
      packed[word] = halves_of<0>(words_[2 * pair][word], words_[2 * pair + 1][word]);
    }
    return packed;
  }

 private:
  Words words_[kChains][4];
};

#endif

} // namespace mylib::cpu::MYLIB_ISA
