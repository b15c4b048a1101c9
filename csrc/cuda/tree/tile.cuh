// One tile, worked on by one warp with a strand a lane. See Note [Tiles].
#pragma once

#include "core/rows.h"
#include "core/tiles.h"
#include "cuda/support/block.cuh"

namespace mylib::cuda {

static_assert(kStrands == kWarp);

template <class Stored>
__device__ Stored read_only(const Stored* from) {
  if constexpr (std::is_class_v<Stored>) {
    return {__ldg(&from->bits)};
  } else {
    return __ldg(from);
  }
}

// A lane's strand of a tile of the row, in registers: all its loads are in flight together.
template <class Value>
struct Strand {
  Value values[kStrandLength];
  // The tile's size. Beyond it are the padding values, which loops may or may not visit.
  int size;

  __device__ void load(const Row& row, int64_t tile, Value padding, bool is_wanted = true) {
    size = tile_size(row.length, tile);
    const int own_size = is_wanted ? size - lane() : 0;
    row.visit<Value>([&](auto* stored) {
      if (row.stride == 1) {
        load_consecutive(stored + tile * kTile + lane(), own_size, padding);
      } else {
        const auto* first = stored + (tile * kTile + lane()) * row.stride;
        load_strided(first, kStrands * row.stride, own_size, padding);
      }
    });
  }

  // Calls use(depth, value) for each value in order, stopping soon after the tile's end.
  template <class Self, class Use>
  static __device__ void visit(Self& self, Use use) {
#pragma unroll
    for (int depth = 0; depth < kStrandLength; ++depth) {
      if (depth % 8 == 4 && depth * kStrands >= self.size) {
        break;
      }
      use(depth, self.values[depth]);
    }
  }

  template <class Use>
  __device__ void for_each(Use use) {
    visit(*this, use);
  }

  template <class Use>
  __device__ void for_each(Use use) const {
    visit(*this, use);
  }

  // Ignores NaN.
  __device__ Value largest() const {
    Value top = -kInfinity<Value>;
    for_each([&](int, Value value) { top = fmax(top, value); });
    return top;
  }

 private:
  template <class Stored>
  __device__ void load_consecutive(const Stored* first, int own_size, Value padding) {
    if (own_size > kTile - kStrands) {
#pragma unroll
      for (int depth = 0; depth < kStrandLength; ++depth) {
        values[depth] = read_only(first + depth * kStrands);
      }
      return;
    }
#pragma unroll
    for (int depth = 0; depth < kStrandLength; ++depth) {
      values[depth] =
          depth * kStrands < own_size ? Value(read_only(first + depth * kStrands)) : padding;
    }
  }

  template <class Stored>
  __device__ void load_strided(const Stored* next, int64_t step, int own_size, Value padding) {
#pragma unroll
    for (int depth = 0; depth < kStrandLength; ++depth, next += step) {
      values[depth] = depth * kStrands < own_size ? Value(read_only(next)) : padding;
    }
  }
};

// A lane's strand of a tile above the row. Nodes are few, so each loop reads them again.
template <class Source>
class NodeStrand {
 public:
  __device__ NodeStrand(const Source& source, const Node* nodes, int size, double& top)
      : source_(source), nodes_(nodes), size_(size) {
    if constexpr (Source::kIsScaled) {
      top_ = -kInfinity<double>;
#pragma unroll 4
      for (int index = lane(); index < size; index += kStrands) {
        top_ = greater(top_, nodes[index].top);
      }
      top_ = warp_reduce(top_, Greatest{});
    }
    top = top_;
  }

  template <class Use>
  __device__ void for_each(Use use) const {
#pragma unroll 4
    for (int depth = 0; depth * kStrands < size_; ++depth) {
      const int index = depth * kStrands + lane();
      double weight = 0;
      if (index < size_) {
        weight = Source::kIsScaled ? source_.rescaled(nodes_[index], top_) : nodes_[index].sum;
      }
      use(depth, weight);
    }
  }

 private:
  const Source& source_;
  const Node* nodes_;
  int size_;
  double top_ = 0;
};

template <class Tile>
__device__ double strand_sum(const Tile& strand) {
  double sum = 0;
  bool has_negative = false;
  strand.for_each([&](int, auto weight) {
    sum += weight;
    has_negative |= weight < 0;
  });
  return has_negative ? kNan : sum;
}

template <class Tile>
__device__ double fold_tile(const Tile& strand) {
  return warp_reduce(strand_sum(strand), Sum{});
}

// Where this lane's buckets lie among the tile's.
struct StrandSpan {
  double sum;
  double base = 0;
  double total = 0;

  // Left to right: a log-step scan in floating point could decrease.
  template <class Tile>
  __device__ explicit StrandSpan(const Tile& strand) : sum(strand_sum(strand)) {
#pragma unroll
    for (int source = 0; source < kStrands; ++source) {
      base = source == lane() ? total : base;
      total += from_lane(sum, source);
    }
  }
};

// The index in the tile that a uniform draws, for a valid total.
template <class Tile>
__device__ int pick(const Tile& strand, const StrandSpan& span, double uniform) {
  const double point = point_in_buckets(uniform, span.total);
  const int winner = __ffs(__ballot_sync(kAllLanes, point < span.base + span.sum)) - 1;
  double prefix = 0;
  int passed = 0;
  strand.for_each([&](int, auto weight) {
    prefix += weight;
    passed += span.base + prefix <= point;
  });
  return from_lane(passed, winner) * kStrands + winner;
}

// Stored buckets are numbered strand after strand.
__device__ inline int index_of_bucket(int bucket) {
  return bucket % kStrandLength * kStrands + bucket / kStrandLength;
}

// A tile's bucket ends in shared memory, padded so that the lanes write to different banks.
struct SharedBuckets {
  double ends[kTile + kStrands];

  __device__ double& operator[](int bucket) {
    return ends[bucket + bucket / kStrandLength];
  }

  template <class Tile>
  __device__ void fill(const Tile& strand, const StrandSpan& span) {
    __syncwarp();
    double* own = ends + lane() * (kStrandLength + 1);
    double prefix = 0;
    int written = 0;
    strand.for_each([&](int depth, auto weight) {
      prefix += weight;
      own[depth] = span.base + prefix;
      written = depth + 1;
    });
    for (; written < kStrandLength; ++written) {
      own[written] = span.base + prefix;
    }
    __syncwarp();
  }

  __device__ int search(double point) {
    int bucket = 0;
#pragma unroll
    for (int step = kTile / 2; step > 0; step /= 2) {
      bucket += (*this)[bucket + step - 1] <= point ? step : 0;
    }
    return index_of_bucket(bucket);
  }
};

} // namespace mylib::cuda
