// One tile, worked on by one warp with a strand a lane. See Note [Tiles].
#pragma once

#include "core/rows.h"
#include "core/tiles.h"
#include "cuda/support/block.cuh"

namespace mylib::cuda {

static_assert(kStrands == kWarp);

// Says where an input lies, which a function that is out of line cannot know.
template <class Stored>
__device__ Stored read_input(const Stored* from) {
#ifdef __CUDACC__
  __builtin_assume(__isGlobal(from));
#endif
  return *from;
}

// The larger of the two, or NaN.
template <class Value>
__device__ Value greater_or_nan(Value first, Value second) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Value, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(first) : "f"(second));
    return first;
  }
#endif
  return first > second || first != first ? first : second;
}

// Adds valid weights in double. A float weight must not be -0.
//
// Note [Widening by a shift]
// Consumer cards convert a float to a double as slowly as they add two. But a float's bits, shifted
// into a double's place, are its value times 2^-896, also for a subnormal one. Sums of those round
// exactly as the true sums do, so only the result is scaled.
template <class Weight>
class RunningSum {
 public:
  RunningSum() = default;

  __device__ explicit RunningSum(Weight weight) {
    if constexpr (kIsShifted) {
      sum_ = bit_cast<double>(uint64_t{bit_cast<uint32_t>(weight)} << 29);
    } else {
      sum_ = weight;
    }
  }

  __device__ void add(RunningSum other) {
    sum_ += other.sum_;
  }

  __device__ void add(Weight weight) {
    add(RunningSum(weight));
  }

  __device__ double value() const {
    return kIsShifted ? sum_ * 0x1p896 : sum_;
  }

  // base + value(), since the product is exact.
  __device__ double after(double base) const {
    return kIsShifted ? fma(sum_, 0x1p896, base) : base + sum_;
  }

 private:
  static constexpr bool kIsShifted = std::is_same_v<Weight, float>;

  double sum_ = 0;
};

// Checks float weights by their bits, and readies them for a RunningSum.
class WeightCheck {
 public:
  __device__ float operator()(float weight) {
    // This turns -0 into 0. Then every negative weight has greater bits than infinity.
    weight += 0.0f;
    greatest_bits_ = greater(greatest_bits_, bit_cast<uint32_t>(weight));
    return weight;
  }

  __device__ bool has_failed() const {
    return greatest_bits_ >= bit_cast<uint32_t>(kInfinity<float>);
  }

 private:
  uint32_t greatest_bits_ = 0;
};

// A bit for each depth of a tile. A line is the 32 neighbours that the strands have at one depth.
constexpr uint32_t kAllLines = ~0u;

// A lane's strand of a tile of the row, in registers: all its loads are in flight together.
template <class Value>
struct Strand {
  using Weight = Value;

  Value values[kStrandLength];
  // The tile's size. Beyond it are the padding values, which loops may or may not visit.
  int size;
  // For weights: whether their sum is to be NaN.
  bool is_poisoned = false;

  __device__ void load(const Row& row, int64_t tile, Value padding, uint32_t lines = kAllLines) {
    size = tile_size(row.length, tile);
    row.visit<Value>([&](auto* stored) {
      if (row.stride == 1 && size == kTile && lines == kAllLines) {
        const auto* first = stored + tile * kTile + lane();
#pragma unroll
        for (int depth = 0; depth < kStrandLength; ++depth) {
          values[depth] = read_input(first + depth * kStrands);
        }
        return;
      }
#pragma unroll
      for (Value& value : values) {
        value = padding;
      }
      const uint32_t depths =
          lines & ((uint64_t{1} << (size - lane() + kStrands - 1) / kStrands) - 1);
      const auto* next = stored + (tile * kTile + lane()) * row.stride;
      for_each([&](int depth, Value& value) {
        value = depths & 1u << depth ? Value(read_input(next)) : padding;
        next += kStrands * row.stride;
      });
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

  // By halving, since an index that is not a constant would move the values to memory.
  template <int kCount = kStrandLength>
  __device__ Value at(int depth, int first = 0) const {
    if constexpr (kCount == 1) {
      return values[first];
    } else {
      const Value lower = at<kCount / 2>(depth, first);
      const Value upper = at<kCount / 2>(depth, first + kCount / 2);
      return depth & kCount / 2 ? upper : lower;
    }
  }

  // A bit for each depth whose value is at least that.
  __device__ uint32_t depths_from(Value least) const {
    uint32_t depths = 0;
    for_each([&](int depth, Value value) { depths |= value >= least ? 1u << depth : 0; });
    return depths;
  }

  // Called by a whole warp. Lane d gets the value at depth d of another lane's strand.
  __device__ Value across(int owner) const {
    struct alignas(16) Copy {
      Value values[kStrandLength];
    };
    __shared__ Copy copies[kRowThreads / kWarp];
    Copy& copy = copies[warp_in_block()];
    __syncwarp();
    if (lane() == owner) {
#pragma unroll
      for (int depth = 0; depth < kStrandLength; ++depth) {
        copy.values[depth] = values[depth];
      }
    }
    __syncwarp();
    return copy.values[lane()];
  }

  // +inf if one is NaN.
  __device__ Value largest() const {
    // Two chains, so that each comparison need not wait for the one before.
    Value tops[2] = {-kInfinity<Value>, -kInfinity<Value>};
    for_each(
        [&](int depth, Value value) { tops[depth % 2] = greater_or_nan(tops[depth % 2], value); });
    return lesser(kInfinity<Value>, greater_or_nan(tops[0], tops[1]));
  }
};

// A lane's strand of a tile above the row. Nodes are few, so each loop reads them again.
template <class Source>
class NodeStrand {
 public:
  using Weight = double;
  static constexpr bool is_poisoned = false;
  int size;

  __device__ NodeStrand(const Source& source, const Node* nodes, int size, double& top)
      : size(size), source_(source), nodes_(nodes) {
    if constexpr (Source::kIsScaled) {
      top_ = -kInfinity<double>;
      for_each_index([&](int, int index) { top_ = greater(top_, node_near(index).top); });
      top_ = warp_greatest(top_);
    }
    top = top_;
  }

  template <class Use>
  __device__ void for_each(Use use) const {
    for_each_index([&](int depth, int index) { use(depth, at(index)); });
  }

  __device__ double across(int owner) const {
    return at(lane() * kStrands + owner);
  }

 private:
  // Four at a time, and so a little past the end.
  template <class Use>
  __device__ void for_each_index(Use use) const {
#pragma unroll 1
    for (int first = 0; first * kStrands < size; first += 4) {
#pragma unroll
      for (int depth = first; depth < first + 4; ++depth) {
        use(depth, depth * kStrands + lane());
      }
    }
  }

  __device__ Node node_near(int index) const {
    return nodes_[lesser(index, size - 1)];
  }

  __device__ double at(int index) const {
    const Node node = node_near(index);
    const double weight = Source::kIsScaled ? source_.rescaled(node, top_) : node.sum;
    return index < size ? weight : 0;
  }

  const Source& source_;
  const Node* nodes_;
  double top_ = 0;
};

template <class Tile>
__device__ double strand_sum(const Tile& strand) {
  RunningSum<typename Tile::Weight> sum;
  strand.for_each([&](int, auto weight) { sum.add(weight); });
  return strand.is_poisoned ? kNan : sum.value();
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
      base = source <= lane() ? total : base;
      if (source % 8 == 4 && source >= strand.size) {
        break;
      }
      total += from_lane(sum, source);
    }
  }
};

// The index in the tile that a uniform draws, for a valid total.
template <class Tile>
__device__ int pick(const Tile& strand, const StrandSpan& span, double uniform) {
  const double point = point_in_buckets(uniform, span.total);
  const int winner = __ffs(__ballot_sync(kAllLanes, point < span.base + span.sum)) - 1;
  // Lane d sums the winning strand through depth d, so all its ends are compared at once.
  RunningSum<typename Tile::Weight> prefix;
  const auto own = strand.across(winner);
#pragma unroll 4
  for (int depth = 0; depth * kStrands < strand.size; ++depth) {
    const auto theirs = from_lane(own, depth);
    prefix.add(depth <= lane() ? theirs : 0);
  }
  const bool is_passed = prefix.after(from_lane(span.base, winner)) <= point;
  return __popc(__ballot_sync(kAllLanes, is_passed)) * kStrands + winner;
}

// What `pick` gives, from sums that need no order. It is -1 for an invalid or extreme total, and
// for the very few points that lie too near the end of a bucket to tell.
template <class Tile>
__device__ int pick_in_any_order(const Tile& strand, double uniform) {
  // Here and in `pick`, an end and the point are rounded under 256 times in all, each by up to
  // 2^-53 of the total.
  constexpr double kMargin = 0x1p-44;
  using Running = RunningSum<typename Tile::Weight>;
  Running sums[2];
  strand.for_each([&](int, auto weight) {
    sums[0].add(weight);
    sums[0] = std::exchange(sums[1], sums[0]);
  });
  sums[0].add(sums[1]);
  const double through = warp_scan(strand.is_poisoned ? kNan : sums[0].value(), Sum{});
  const double total = from_lane(through, kWarp - 1);
  const double point = uniform * total;
  const int winner = __ffs(__ballot_sync(kAllLanes, point < through || lane() == kWarp - 1)) - 1;
  const double base = from_lane(lane() < winner ? through : 0, winner - 1);
  const double end = base + warp_scan(Running(strand.across(winner)).value(), Sum{});
  const double margin = kMargin * total;
  const unsigned passed = __ballot_sync(kAllLanes, end < point - margin);
  const unsigned ahead = __ballot_sync(kAllLanes, end > point + margin);
  const bool is_sure = total > 0x1p-900 && total < 0x1p1020 && base < point - margin &&
      ahead != 0 && (passed | ahead) == kAllLanes;
  return is_sure ? __popc(passed) * kStrands + winner : -1;
}

// Stored buckets are numbered strand after strand.
__device__ inline int index_of_bucket(unsigned bucket) {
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
    RunningSum<typename Tile::Weight> prefix;
    int written = 0;
    strand.for_each([&](int depth, auto weight) {
      prefix.add(weight);
      own[depth] = prefix.after(span.base);
      written = depth + 1;
    });
    for (; written < kStrandLength; ++written) {
      own[written] = prefix.after(span.base);
    }
    __syncwarp();
  }

  // In a tile of one line, each strand's first bucket is its only one.
  __device__ int search(double point, bool is_one_line) {
    int bucket = 0;
#pragma unroll
    for (int step = kTile / 2; step > 0 && !(step == kStrandLength / 2 && is_one_line); step /= 2) {
      bucket += (*this)[bucket + step - 1] <= point ? step : 0;
    }
    return index_of_bucket(bucket);
  }
};

} // namespace mylib::cuda
