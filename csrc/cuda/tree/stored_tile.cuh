// A tile's buckets, written out so that one thread can search them.
#pragma once

#include "cuda/tree/tile.cuh"

namespace mylib::cuda {

// A stored end is a share of its tile's total in 32 bits, off by at most 1. So the first 32 bits of
// a uniform decide a draw, unless they lie that near an end. Then a warp draws it from the weights.
//
// A guide cuts the shares into kTile equal cells. Its entry has the first bucket that reaches the
// cell, and above that how many further the next cell's lies. Most draws then need no end at all.
constexpr int kCellBits = 22;
constexpr unsigned kLongestSpan = 0xffff / kTile;

// A warp's tile in shared memory, padded so that the lanes write to different banks.
struct StoredTile {
  uint32_t ends[kStrands][kStrandLength + 1];
  uint16_t marks[kStrands][kStrandLength + 2];

  __device__ uint16_t& mark(unsigned cell) {
    return marks[cell / kStrandLength][cell % kStrandLength];
  }

  // For a valid total. It also marks each bucket at the first cell that only it reaches.
  template <class Tile>
  __device__ void fill(const Tile& strand, const StrandSpan& span) {
    __syncwarp();
#pragma unroll
    for (int cell = 0; cell < kStrandLength; ++cell) {
      marks[lane()][cell] = 0;
    }
    __syncwarp();
    const double boost = boost_of(span.total);
    const double scale = 0x1p32 / (span.total * boost);
    const auto share_of = [&](double end) {
      return uint32_t(lesser(end * boost * scale, 0x1p32 - 1));
    };
    RunningSum<typename Tile::Weight> prefix;
    uint32_t end = share_of(span.base);
    int written = 0;
    strand.for_each([&](int depth, auto weight) {
      prefix.add(weight);
      const uint32_t reached = end >> kCellBits;
      ends[lane()][depth] = end = share_of(prefix.after(span.base));
      if (end >> kCellBits > reached) {
        mark(reached + 1) = lane() * kStrandLength + depth;
      }
      written = depth + 1;
    });
    for (; written < kStrandLength; ++written) {
      ends[lane()][written] = end;
    }
    __syncwarp();
  }

  // Spreads the marks forward.
  __device__ void write_guide(uint16_t* to) const {
    int marked[kStrandLength + 1];
    int latest = 0;
#pragma unroll
    for (int cell = 0; cell < kStrandLength; ++cell) {
      marked[cell] = latest = greater<int>(latest, marks[lane()][cell]);
    }
    const int earlier = from_lane(warp_scan(latest, Greatest{}), lane() - 1);
    const int next = from_lane(marked[0], lane() + 1);
    marked[kStrandLength] = lane() + 1 < kWarp ? greater(latest, next) : kTile - 1;
#pragma unroll
    for (int& bucket : marked) {
      bucket = lane() > 0 ? greater(bucket, earlier) : bucket;
    }
    struct alignas(16) Entries {
      uint16_t of[kStrandLength];
    } entries;
#pragma unroll
    for (int cell = 0; cell < kStrandLength; ++cell) {
      const unsigned span = marked[cell + 1] - marked[cell];
      entries.of[cell] = marked[cell] + lesser(span, kLongestSpan) * kTile;
    }
    reinterpret_cast<Entries*>(to)[lane()] = entries;
  }
};

// Returns an index in the tile that has some weight, unless it sets `is_unsure`.
__device__ inline int search_stored(
    const uint32_t* ends, const uint16_t* guide, uint32_t point, bool& is_unsure) {
  const unsigned cell = point >> kCellBits;
  const unsigned entry = guide[cell];
  is_unsure |= (point + 2) % (1 << kCellBits) < 4;
  const auto is_passed = [&](unsigned bucket) {
    const uint32_t end = ends[bucket];
    is_unsure |= end - point + 2 <= 4;
    return end < point;
  };
  unsigned low = entry % kTile;
  if (const unsigned span = entry / kTile; span > 0) {
    const unsigned high = span < kLongestSpan ? low + span
        : cell + 1 < kTile                    ? guide[cell + 1] % kTile
                                              : kTile - 1;
    // The buckets between the first and the last are empty or small, so those two come first.
    const bool is_past_first = is_passed(low);
    const bool is_in_last = is_passed(high - 1);
    low =
        bisect(is_in_last ? high : low + is_past_first, is_past_first ? high - 1 : low, is_passed);
  }
  return index_of_bucket(low);
}

} // namespace mylib::cuda
