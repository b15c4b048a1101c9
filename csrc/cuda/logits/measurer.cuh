// What a warp finds out about a tile, in a sweep for an interval of logits.
#pragma once

#include "cuda/logits/search_state.cuh"

namespace mylib::cuda {

// What a sweep finds, beside the block's bins and list.
template <class Value>
struct Findings {
  SharedSum above;
  int listed;
  Interval<Value> members;
};

template <class Value>
__device__ Findings<Value>& findings() {
  return shared_object<Findings<Value>>();
}

// One thread's part of a sweep that measures what lies above an interval, and lists what lies in
// it. With kIsOrdinary, it is for masses, and both temperatures are ordinary.
template <class Value, bool kIsOrdinary>
class Measurer {
 public:
  __device__ Measurer(Interval<Value> interval, Tempering tempering)
      : low_(Ordered<Value>::value(interval.low)),
        least_above_(Ordered<Value>::value(interval.high + 1)),
        tempering_(tempering) {}

  // Called by a whole warp. It also calls note(logit) for each one in the interval. Returns the sum
  // of the weights above it, by Note [Tiles].
  template <class Note>
  __device__ double add(int64_t tile, Value tile_top, Note note) {
    const LogitRow<Value> row = {state_.source.row.stored, state_.source.row.mask};
    const Measure<Value> measure = state_.measure;
    uint32_t depths = tile_top >= low_ ? load_strand(row, tile).depths_from(low_) : 0;
    const int64_t first = tile * kTile + lane();
    RunningSum<float> weights;
    uint32_t members = 0;
    while (depths != 0) {
      const Picked picked(row.stored, first, depths);
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const Value logit = picked.logits[turn];
        const uint64_t amount = kIsOrdinary ? measure.of_ordinary(logit) : measure(logit);
        const float weight = shared_exp2(
            kIsOrdinary ? tempering_.ordinary_exponent(logit, tile_top)
                        : tempering_.exponent(logit, tile_top));
        const bool is_above = picked.bits[turn] != 0 && logit >= least_above_;
        above_ += is_above ? amount : 0;
        weights.add(is_above ? weight : 0);
        members |= is_above ? 0 : picked.bits[turn];
      }
    }
    int place = members != 0 ? atomicAdd(&findings<Value>().listed, __popc(members)) : 0;
    // So that the count cannot overflow.
    if (place > Candidates<Value>::room()) {
      atomicAdd(&findings<Value>().listed, -__popc(members));
    }
#pragma unroll 1
    for (; members != 0; members &= members - 1, ++place) {
      const int64_t index = first + (__ffs(members) - 1) * kStrands;
      const Value logit = fmax(row.stored.template at<Value>(index), low_);
      note(logit);
      if (place < Candidates<Value>::room()) {
        Candidates<Value>::set(place, logit, index);
      }
    }
    return warp_reduce(weights.value(), Sum{});
  }

  // Called by a whole warp.
  __device__ void report() const {
    if (const uint64_t above = warp_reduce(above_, Sum{}); lane() == 0) {
      findings<Value>().above.add(above);
    }
  }

 private:
  static constexpr int kAtOnce = kIsOrdinary ? 4 : 1;

  // The logits of the next few depths, whose bits it clears. Those are mostly few, and to read them
  // again from the cache is quicker than to go through the registers.
  struct Picked {
    uint32_t bits[kAtOnce];
    Value logits[kAtOnce];

    __device__ Picked(const Row& row, int64_t first, uint32_t& depths) {
      int places[kAtOnce];
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        bits[turn] = depths & -depths;
        depths ^= bits[turn];
        places[turn] = bits[turn] != 0 ? __popc(bits[turn] - 1) * kStrands : 0;
      }
      row.visit<Value>([&](auto* stored) {
#pragma unroll
        for (int turn = 0; turn < kAtOnce; ++turn) {
          logits[turn] = read_input(stored + first * row.stride + places[turn] * row.stride);
        }
      });
    }
  };

  const SearchState<Value>& state_ = search_state<Value>();
  Value low_;
  Value least_above_;
  Tempering tempering_;
  uint64_t above_ = 0;
};

} // namespace mylib::cuda
