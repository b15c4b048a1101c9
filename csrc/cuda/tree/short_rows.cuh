// The shape in which a thread serves a short row, which it keeps in shared memory.
#pragma once

#include "core/logit_row.h"
#include "cuda/support/checked.cuh"
#include "cuda/support/grid.cuh"
#include "cuda/tree/tile.cuh"

namespace mylib::cuda {

// Note [Tiles] for one thread. `weight_at(index)` gives valid weights.
template <class WeightAt>
class ThreadTile {
 public:
  __device__ ThreadTile(int length, WeightAt weight_at) : length_(length), weight_at_(weight_at) {}

  __device__ double total() const {
    RunningSum<Weight> sum;
#pragma unroll 4
    for (int strand = 0; strand < lesser(length_, kStrands); ++strand) {
      sum.add(strand_sum(strand));
    }
    return sum.value();
  }

  // For a valid total.
  __device__ int pick(double uniform, double total) const {
    const double point = point_in_buckets(uniform, total);
    RunningSum<Weight> end;
    RunningSum<Weight> base;
    int index = 0;
#pragma unroll 4
    for (int strand = 0; strand + 1 < lesser(length_, kStrands); ++strand) {
      end.add(strand_sum(strand));
      const bool is_passed = end.value() <= point;
      base = is_passed ? end : base;
      index += is_passed;
    }
    for (RunningSum<Weight> prefix; index + kStrands < length_; index += kStrands) {
      prefix.add(weight_at_(index));
      if (prefix.after(base.value()) > point) {
        break;
      }
    }
    return index;
  }

 private:
  using Weight = std::invoke_result_t<WeightAt, int>;

  __device__ RunningSum<Weight> strand_sum(int strand) const {
    RunningSum<Weight> sum(weight_at_(strand));
#pragma unroll 1
    for (int index = strand + kStrands; index < length_; index += kStrands) {
      sum.add(weight_at_(index));
    }
    return sum;
  }

  int length_;
  WeightAt weight_at_;
};

// A warp's 32 rows in shared memory. Global memory is read and written with neighbouring lanes on
// neighbouring elements, and each lane then works on a row of its own.
template <class Value>
class StagedRows {
 public:
  // With `has_scratch`, each row has as much room again.
  static Grid grid(int64_t rows, int length, bool has_scratch) {
    constexpr size_t kMostSharedBytes = 36 << 10;
    const size_t warp_bytes = kWarp * pitch_of(length) * (1 + has_scratch) * sizeof(Value);
    const int warps = lesser<int>(kTileThreads / kWarp, kMostSharedBytes / warp_bytes);
    return {divide_up(rows, warps * kWarp), warps * kWarp, warps * warp_bytes};
  }

  __device__ explicit StagedRows(int length)
      : length_(length),
        values_(
            reinterpret_cast<Value*>(dynamic_shared()) +
            warp_in_block() * kWarp * pitch_of(length)) {}

  __device__ Value* own_row() const {
    return values_ + lane() * pitch_of(length_);
  }

  __device__ Value* own_scratch() const {
    return own_row() + blockDim.x * pitch_of(length_);
  }

  // Each lane names its own row. What a mask removes becomes -inf.
  __device__ void load(const Row& own, const TokenMask& mask = {}) const {
    __syncwarp();
    own.visit<Value>([&]<class Stored>(const Stored* stored) {
      copy_in(
          [&](Place place) {
            return read_input(from_lane(stored, place.row) + place.column * own.stride);
          },
          [&](Stored value, Value& to) { to = value; });
    });
    if (mask.data) {
      copy_in(
          [&](Place place) {
            TokenMask theirs = mask;
            theirs.data = from_lane(mask.data, place.row);
            return theirs.allows(place.column);
          },
          [&](bool is_allowed, Value& to) { to = is_allowed ? to : -kInfinity<Value>; });
    }
    __syncwarp();
  }

  // Writes the first `rows` rows, one after another. Their values must be floats.
  template <class Stored>
  __device__ void store(Stored* to, int rows) const {
    __syncwarp();
    Place place = first_place();
    for (int item = lane(); item < rows * length_; item += kWarp, place = next(place)) {
      to[item] = rounded_to<Stored>(at(place));
    }
  }

 private:
  static constexpr int kLoadsAtOnce = 8;

  struct Place {
    int row;
    int column;
  };

  // Odd, so that the lanes' rows lie in different banks.
  static MYLIB_INLINE int pitch_of(int length) {
    return length | 1;
  }

  __device__ Value& at(Place place) const {
    return values_[place.row * pitch_of(length_) + place.column];
  }

  __device__ Place first_place() const {
    return {lane() / length_, lane() % length_};
  }

  // A warp's width further on.
  __device__ Place next(Place place) const {
    const int column = place.column + kWarp % length_;
    const bool wraps = column >= length_;
    return {place.row + kWarp / length_ + wraps, wraps ? column - length_ : column};
  }

  template <class Read, class Write>
  __device__ void copy_in(Read read, Write write) const {
    Place place = first_place();
    for (int done = 0; done < length_; done += kLoadsAtOnce) {
      Value* targets[kLoadsAtOnce];
      decltype(read(place)) loaded[kLoadsAtOnce];
#pragma unroll
      for (int turn = 0; turn < kLoadsAtOnce && done + turn < length_; ++turn) {
        loaded[turn] = read(place);
        targets[turn] = &at(place);
        place = next(place);
      }
#pragma unroll
      for (int turn = 0; turn < kLoadsAtOnce && done + turn < length_; ++turn) {
        write(loaded[turn], *targets[turn]);
      }
    }
  }

  int length_;
  Value* values_;
};

// Calls use(this lane's row, how many rows the warp has). A lane past those gets the last row
// again.
template <class Use>
__device__ void by_lanes(int64_t rows, Use use) {
  by_warps(divide_up(rows, kWarp), 1, [&](int64_t group, int64_t) {
    const int count = lesser<int64_t>(kWarp, rows - group * kWarp);
    use(group * kWarp + lesser(lane(), count - 1), count);
  });
}

// Makes a row's draws, for a valid total. Calls record(column, index) for each.
template <class Tile, class Record>
__device__ void draw_in_thread(
    const SamplingJob& job, int64_t row, const Tile& tile, double total, Record record) {
  const Stream stream = job.locate(row).stream;
#pragma unroll 1
  for (int64_t column = 0; column < job.draws.count; ++column) {
    const PhiloxBlock block = stream.block(purpose_of_level(0), job.draws.number(column));
    record(column, tile.pick(uniform_of_level(block, 0), total));
  }
}

} // namespace mylib::cuda
