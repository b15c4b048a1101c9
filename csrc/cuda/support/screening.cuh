// A block finds the first arrivals in a part of a row. Cheap bounds screen out nearly all of it.
//
// Entrants say what races. They have a type Value, and
//   load(first, octet)         eight values, padded with ones that cannot enter
//   coarse_bits(first)         that octet's block of them
//   lateness(value, coarse)    any guess at the order as a float, or +inf if it cannot enter
//   gate(list)                 a test(value, coarse, first) that all pass who can enter the list
//   make(index, item)          writes the exact arrival, and returns whether there is one
#pragma once

#include "core/race.h"
#include "cuda/support/shortlist.cuh"
#include "cuda/tree/tile.cuh"

namespace mylib::cuda {

constexpr int kOctetsPerThread = 4;
constexpr int kEntrantsPerThread = kOctetsPerThread * kCoarsePerBlock;
// Where blocks share a row, each part is a multiple of what a block takes at a time. It has at
// least kEntrantsPerWinner entrants for each that is wanted, so that merging the parts costs
// little.
constexpr int64_t kScreenedAtOnce = kThreads * kEntrantsPerThread;
constexpr int64_t kEntrantsPerWinner = 8;

// Eight neighbours, from a multiple of eight. They share one block of coarse bits.
template <class Value>
__device__ void load_octet(const Row& row, int64_t first, Value padding, Value* values) {
  row.visit<Value>([&]<class Stored>(const Stored* stored) {
    struct alignas(sizeof(Stored) > 1 ? 16 : kCoarsePerBlock) Octet {
      Stored values[kCoarsePerBlock];
    };
    const int size = lesser<int64_t>(kCoarsePerBlock, greater<int64_t>(0, row.length - first));
    if (size == kCoarsePerBlock && row.stride == 1 && uintptr_t(stored) % alignof(Octet) == 0) {
      const Octet loaded = *reinterpret_cast<const Octet*>(stored + first);
#pragma unroll
      for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
        values[slot] = loaded.values[slot];
      }
      return;
    }
    const Stored* next = stored + first * row.stride;
#pragma unroll
    for (int slot = 0; slot < kCoarsePerBlock; ++slot, next += row.stride) {
      values[slot] = slot < size ? Value(read_input(next)) : padding;
    }
  });
}

// Without a conversion, which is slower.
__device__ inline float coarse_float(PhiloxBlock block, int slot) {
  return bit_cast<float>(coarse_bits(block, slot) | 0x4b000000) - 0x1p23f;
}

// A bit for this thread's likeliest winner, if that is among its warp's `quota` likeliest.
template <class LatenessOf>
__device__ unsigned choose_favourite(int64_t quota, LatenessOf lateness_of) {
  // A guess can spare its last bits, to say whose it is. +inf then becomes NaN, which is skipped.
  constexpr unsigned kOwner = kWarp - 1;
  static_assert(kEntrantsPerThread == kWarp);
  float earliest = kInfinity<float>;
#pragma unroll
  for (int member = 0; member < kEntrantsPerThread; ++member) {
    const unsigned bits = bit_cast<unsigned>(lateness_of(member));
    earliest = lesser(earliest, bit_cast<float>((bits & ~kOwner) | member));
  }
  unsigned key = (Ordered<float>::of(earliest) & ~kOwner) | lane();
  for (int turn = 0; turn < lesser<int64_t>(quota, kWarp); ++turn) {
    key = warp_reduce(key, Least{}) == key ? ~0u : key;
  }
  const bool is_chosen = key == ~0u && earliest < kInfinity<float>;
  return unsigned{is_chosen} << (bit_cast<unsigned>(earliest) & kOwner);
}

// `end` is the row's, or a multiple of what the block takes at a time. The list ends up sorted.
template <class Entrants, class Item>
__device__ void screen_range(
    Entrants& entrants, int64_t begin, int64_t end, Shortlist<Item>& list) {
  const int octet_step = blockDim.x * kCoarsePerBlock;
  for (int64_t start = begin; start < end; start += kOctetsPerThread * octet_step) {
    const int64_t own_start = start + threadIdx.x * kCoarsePerBlock;
    const auto index_of = [&](unsigned member) {
      return own_start + (member / kCoarsePerBlock * octet_step + member % kCoarsePerBlock);
    };
    const auto make = [&](int64_t index, Item& item) { return entrants.make(index, item); };
    typename Entrants::Value values[kEntrantsPerThread];
    PhiloxBlock blocks[kOctetsPerThread];
#pragma unroll
    for (int octet = 0; octet < kOctetsPerThread; ++octet) {
      entrants.load(index_of(octet * kCoarsePerBlock), values + octet * kCoarsePerBlock);
      blocks[octet] = entrants.coarse_bits(index_of(octet * kCoarsePerBlock));
    }
    const auto coarse = [&](int member) {
      return coarse_float(blocks[member / kCoarsePerBlock], member % kCoarsePerBlock);
    };
    // The likeliest winners fill the list first, so that its last one screens the others well.
    unsigned favourite = 0;
    if (!list.is_full()) {
      favourite = choose_favourite(divide_up(list.wanted(), warps_in_block()), [&](int member) {
        return entrants.lateness(values[member], coarse(member));
      });
      list.nominate(favourite, index_of, make);
    }
    const auto admits = entrants.gate(list);
    unsigned admitted = 0;
#pragma unroll
    for (int member = 0; member < kEntrantsPerThread; ++member) {
      const int64_t first = index_of(member / kCoarsePerBlock * kCoarsePerBlock);
      admitted |= admits(values[member], coarse(member), first) ? 1u << member : 0;
    }
    list.nominate(admitted & ~favourite, index_of, make);
    list.cut();
  }
}

} // namespace mylib::cuda
