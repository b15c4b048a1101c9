// multinomial without replacement, where one block can hold a row's candidates. See Note [Race].
//
// A short row's categories are all candidates. A long row is first screened by the whole device,
// which bounds the earliest arrival of each group of 32; only groups that may hold a winner are
// read again. Whenever the block's list fills, it is cut to the k best, which tightens the bound.
#include "cuda/multinomial/key_bins.cuh"
#include "cuda/multinomial/paths.cuh"
#include "cuda/support/team.cuh"
#include "cuda/tree/tile.cuh"

namespace mylib::cuda {
namespace {

constexpr int kBinsPerThread = 2;
constexpr int kGroupsAtOnce = 4096;
constexpr int kOctetsPerGroup = kStrandLength / kCoarsePerBlock;

// `earliest` is kNoArrival for a group with no positive weight, and kBadGroup for one with a bad
// one.
struct alignas(8) Bounds {
  Bound earliest;
  Bound latest;
};

constexpr Bound kBadGroup = -kNoArrival - 1;

struct RaceTask {
  Checked<MultinomialJob> job;
  int64_t groups;
  // Null for a short row.
  Bounds* bounds;
};

// A group is a lane's four octets of a tile. An octet shares one block of coarse bits.
__device__ int64_t first_of_octet(uint64_t group, int octet) {
  return group / kWarp * kTile + (octet * kWarp + group % kWarp) * kCoarsePerBlock;
}

template <class Value>
__device__ void load_group(const Row& row, int64_t group, Value (&weights)[kStrandLength]) {
  row.visit<Value>([&]<class Stored>(const Stored* stored) {
    struct alignas(sizeof(Stored) > 1 ? 16 : kCoarsePerBlock) Octet {
      Stored weights[kCoarsePerBlock];
    };
    const int64_t start = first_of_octet(group, 0);
    const bool is_whole =
        first_of_octet(group, kOctetsPerGroup - 1) + kCoarsePerBlock <= row.length;
    if (is_whole && row.stride == 1 && uintptr_t(stored) % alignof(Octet) == 0) {
#pragma unroll
      for (int octet = 0; octet < kOctetsPerGroup; ++octet) {
        const Octet loaded = reinterpret_cast<const Octet*>(stored + start)[octet * kWarp];
#pragma unroll
        for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
          weights[octet * kCoarsePerBlock + slot] = loaded.weights[slot];
        }
      }
      return;
    }
#pragma unroll
    for (int member = 0; member < kStrandLength; ++member) {
      const int64_t index =
          start + member / kCoarsePerBlock * kWarp * kCoarsePerBlock + member % kCoarsePerBlock;
      weights[member] = index < row.length ? Value(read_only(stored + index * row.stride)) : 0;
    }
  });
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads, 4)
    bound_groups(const __grid_constant__ RaceTask task) {
  Team::whole_grid(task.job.rows.count)
      .by_warps(task.groups / kWarp, [&](int64_t row, int64_t tile) {
        const int64_t group = tile * kWarp + lane();
        const LocatedRow located = task.job.locate(row);
        const Stream stream = located.stream;
        Value weights[kStrandLength];
        load_group(located.values, group, weights);
        // Any one member's upper bound serves the group, and the earliest-looking member's is best.
        Bound earliest = kNoArrival;
        float best_coarse = 0;
        Value best_weight = 0;
        bool is_valid = true;
#pragma unroll
        for (int octet = 0; octet < kOctetsPerGroup; ++octet) {
          const PhiloxBlock block =
              stream.block(Purpose::kRaceCoarse, first_of_octet(group, octet) / kCoarsePerBlock);
#pragma unroll
          for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
            const Value weight = weights[octet * kCoarsePerBlock + slot];
            const float coarse = bit_cast<float>(coarse_bits(block, slot) | 0x4b000000) - 0x1p23f;
            const Bound time = Bounding<Value>::earliest(coarse, weight);
            const bool is_best = weight > 0 && time < earliest;
            earliest = is_best ? time : earliest;
            best_coarse = is_best ? coarse : best_coarse;
            best_weight = is_best ? weight : best_weight;
            is_valid &= is_valid_weight(weight);
          }
        }
        task.bounds[row * task.groups + group] = {
            is_valid ? earliest : kBadGroup,
            best_weight > 0 ? Bounding<Value>::latest(best_coarse, best_weight) : kAnyArrival};
      });
}

// One row's race. Every thread of the block makes the same calls.
template <class Value>
class BlockRace {
 public:
  static size_t shared_bytes(int threads, bool is_screened) {
    return threads * (kArrivalsPerThread * sizeof(Arrival) + kBinsPerThread * sizeof(int)) +
        (is_screened ? kGroupsAtOnce * sizeof(uint16_t) : 0);
  }

  __device__ BlockRace(const Checked<MultinomialJob>& job, int64_t row, int& counter)
      : job_(job),
        row_(row),
        weights_(job.locate(row).values),
        stream_(job.locate(row).stream),
        wanted_(job.draws.count),
        capacity_(blockDim.x * kArrivalsPerThread),
        counter_(counter),
        held_(reinterpret_cast<Arrival*>(dynamic_shared())),
        bins_(reinterpret_cast<int*>(held_ + capacity_)) {}

  // A row that fits the list: each thread's neighbours share their coarse bits.
  __device__ void enter_all() {
    const int first = threadIdx.x * kArrivalsPerThread;
    const PhiloxBlock block = stream_.block(Purpose::kRaceCoarse, first / kCoarsePerBlock);
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      const int index = first + next;
      const Value weight = index < weights_.length ? weights_.template at<Value>(index) : 0;
      is_invalid_ |= !is_valid_weight(weight);
      const uint32_t coarse = coarse_bits(block, index % kCoarsePerBlock);
      own_[next] = {key_of(stream_, index, coarse, weight), weight > 0 ? index : kNobody};
    }
  }

  __device__ void enter_screened(const Bounds* bounds, int64_t groups) {
    __shared__ int listed_count;
    uint16_t* listed = reinterpret_cast<uint16_t*>(bins_ + blockDim.x * kBinsPerThread);
    bound_ = first_bound(bounds, groups);
    for (int64_t start = 0; start < groups; start += kGroupsAtOnce) {
      if (threadIdx.x == 0) {
        listed_count = 0;
      }
      __syncthreads();
      const int size = lesser<int64_t>(kGroupsAtOnce, groups - start);
#pragma unroll 8
      for (int group = threadIdx.x; group < size; group += blockDim.x) {
        if (__ldg(&bounds[start + group].earliest) <= bound_) {
          listed[atomicAdd(&listed_count, 1)] = group;
        }
      }
      __syncthreads();
      const int total = listed_count * kStrandLength;
      __syncthreads();
      offer(total, [&](int item) {
        const int member = item % kStrandLength;
        return first_of_octet(start + listed[item / kStrandLength], member / kCoarsePerBlock) +
            member % kCoarsePerBlock;
      });
    }
    take_held();
  }

  __device__ void finish() {
    int arrivals = 0;
    const bool is_invalid = __syncthreads_or(is_invalid_);
    int ranks[kArrivalsPerThread];
    if (!is_invalid) {
      arrivals = rank_own(ranks);
    }
    if (is_invalid || !job_.accepts(arrivals)) {
      if (warp_in_block() == 0) {
        reject(job_, row_);
      }
      return;
    }
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      if (ranks[next] < wanted_) {
        job_.draws.of_row(row_)[ranks[next]] = own_[next].index;
      }
    }
    if (arrivals < wanted_ && warp_in_block() == 0) {
      write_shortfall(job_, row_, arrivals);
    }
  }

 private:
  static constexpr int kNobody = -1;

  // The k-th least of the threads' upper bounds, each of which is a different category's.
  __device__ Bound first_bound(const Bounds* bounds, int64_t groups) {
    __shared__ Bound kth;
    Bound* of_threads = reinterpret_cast<Bound*>(held_);
    Bound own = kAnyArrival;
#pragma unroll 8
    for (int64_t group = threadIdx.x; group < groups; group += blockDim.x) {
      const Bounds both = bounds[group];
      own = lesser(own, both.latest);
      is_invalid_ |= both.earliest == kBadGroup;
    }
    of_threads[threadIdx.x] = own;
    if (threadIdx.x == 0) {
      counter_ = 0;
    }
    __syncthreads();
    int rank = 0;
#pragma unroll 8
    for (unsigned other = 0; other < blockDim.x; ++other) {
      rank += of_threads[other] < own || (of_threads[other] == own && other < threadIdx.x);
    }
    if (rank == wanted_ - 1) {
      kth = own;
    }
    __syncthreads();
    return kth;
  }

  // Adds to the list those of `total` categories that meet the bound.
  template <class IndexOf>
  __device__ void offer(int total, IndexOf index_of) {
    for (int done = 0; done < total;) {
      if (capacity_ - count_ < lesser<int>(blockDim.x, total - done)) {
        cut();
      }
      const int end = lesser(total, done + capacity_ - count_);
      for (int item = done + threadIdx.x; item < end; item += blockDim.x) {
        const int64_t index = index_of(item);
        const Value weight = index < weights_.length ? weights_.template at<Value>(index) : 0;
        const uint32_t coarse = coarse_bits_of(stream_, index);
        if (weight > 0 && Bounding<Value>::earliest(coarse, weight) <= bound_) {
          held_[atomicAdd(&counter_, 1)] = {key_of(stream_, index, coarse, weight), index};
        }
      }
      done = end;
      __syncthreads();
      count_ = counter_;
      __syncthreads();
    }
  }

  __device__ void take_held() {
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      const int place = next * blockDim.x + threadIdx.x;
      own_[next] = place < count_ ? held_[place] : Arrival{0, kNobody};
    }
  }

  // Keeps the k best of a list that holds more.
  __device__ void cut() {
    take_held();
    int ranks[kArrivalsPerThread];
    rank_own(ranks);
    __syncthreads();
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      if (ranks[next] < wanted_) {
        held_[ranks[next]] = own_[next];
      }
    }
    count_ = wanted_;
    if (threadIdx.x == 0) {
      counter_ = wanted_;
    }
    __syncthreads();
    bound_ = lesser(bound_, Bounding<Value>::latest(held_[wanted_ - 1].key));
  }

  // Ranks the threads' arrivals; a rank from k on only says "too late". Returns how many there are.
  __device__ int rank_own(int (&ranks)[kArrivalsPerThread]) {
    struct Range {
      uint32_t least;
      uint32_t greatest;
    };
    const auto widen = [](Range one, Range other) {
      return Range{lesser(one.least, other.least), greater(one.greatest, other.greatest)};
    };
    constexpr Range kEmpty = {~0u, 0};
    Range range = kEmpty;
#pragma unroll
    for (const Arrival& arrival : own_) {
      const uint32_t high = arrival.key >> 32;
      range = arrival.index == kNobody ? range : widen(range, {high, high});
    }
    int* own_bins = bins_ + threadIdx.x * kBinsPerThread;
    own_bins[0] = 0;
    own_bins[1] = 0;
    range = block_reduce(range, kEmpty, widen);
    const int bin_count = blockDim.x * kBinsPerThread;
    const KeyBins bins(
        uint64_t{range.least} << 32, uint64_t{range.greatest} << 32 | ~0u, bin_count);
    int bin[kArrivalsPerThread];
    int slot[kArrivalsPerThread];
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      if (own_[next].index != kNobody) {
        bin[next] = bins.of(own_[next].key);
        slot[next] = atomicAdd(bins_ + bin[next], 1);
      }
    }
    __syncthreads();
    const int first_size = own_bins[0];
    const Prefix<int> prefix = block_prefix(first_size + own_bins[1]);
    own_bins[0] = prefix.before;
    own_bins[1] = prefix.before + first_size;
    __syncthreads();
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      ranks[next] = own_[next].index == kNobody ? wanted_ : bins_[bin[next]];
      if (ranks[next] < wanted_) {
        held_[ranks[next] + slot[next]] = own_[next];
      }
    }
    __syncthreads();
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      if (ranks[next] < wanted_) {
        const int end = bin[next] + 1 < bin_count ? bins_[bin[next] + 1] : prefix.total;
        ranks[next] = rank_in_bin(held_, ranks[next], end, own_[next]);
      }
    }
    return prefix.total;
  }

  const Checked<MultinomialJob>& job_;
  int64_t row_;
  Row weights_;
  Stream stream_;
  int wanted_;
  int capacity_;
  // The list's length: `counter_` is shared and moves, `count_` is each thread's copy of it.
  int& counter_;
  int count_ = 0;
  Arrival* held_;
  int* bins_;
  Bound bound_ = kAnyArrival;
  bool is_invalid_ = false;
  Arrival own_[kArrivalsPerThread];
};

template <class Value, bool kIsScreened>
__global__ void __launch_bounds__(kMaxRaceThreads, 1)
    race_rows(const __grid_constant__ RaceTask task) {
  __shared__ int counter;
  for (int64_t row = blockIdx.x; row < task.job.rows.count; row += gridDim.x) {
    BlockRace<Value> race(task.job, row, counter);
    if constexpr (kIsScreened) {
      race.enter_screened(task.bounds + row * task.groups, task.groups);
    } else {
      race.enter_all();
    }
    race.finish();
    __syncthreads();
  }
}

} // namespace

void race_in_blocks(const Checked<MultinomialJob>& job, const Launcher& launcher) {
  const bool is_screened = launcher.plan.shape == Shape::kRaceScreened;
  const int64_t rows = job.rows.count;
  RaceTask task{job, is_screened ? divide_up(job.length(), kTile) * kWarp : 0, nullptr};
  const Workspace workspace(launcher, array_of(task.bounds, rows * task.groups));
  with_value_type(job.rows, [&]<class Value>(Value) {
    const int threads = launcher.plan.row_threads;
    const Grid grid = {rows, threads, BlockRace<Value>::shared_bytes(threads, is_screened)};
    if (is_screened) {
      launcher.launch<bound_groups<Value>>(
          warp_each(rows * task.groups / kWarp, kTileThreads), task);
      launcher.launch<race_rows<Value, true>>(grid, task);
    } else {
      launcher.launch<race_rows<Value, false>>(grid, task);
    }
  });
}

} // namespace mylib::cuda
