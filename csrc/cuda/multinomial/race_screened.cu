// multinomial without replacement, for few draws from long rows. See Note [Race].
//
// The whole device first bounds the earliest arrival of each group of 32 categories. A row's own
// block then reads again only the groups that may hold a winner.
#include "cuda/multinomial/entrants.cuh"
#include "cuda/multinomial/paths.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {
namespace {

constexpr int kGroupsAtOnce = 4096;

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
  Bounds* bounds;
  ShortlistRoom<Arrival> room;

  template <class Value>
  __device__ WeightEntrants<Value> entrants(int64_t row) const {
    const LocatedRow located = job.locate(row);
    return {located.values, located.stream};
  }
};

// A group is a lane's four octets of a tile.
__device__ int64_t first_of_octet(uint64_t group, int octet) {
  return group / kWarp * kTile + (octet * kWarp + group % kWarp) * kCoarsePerBlock;
}

template <class Value>
__global__ void __launch_bounds__(kTileThreads, sizeof(Value) == 4 ? 6 : 4)
    bound_groups(const __grid_constant__ RaceTask task) {
  await_earlier_kernels();
  by_warps(task.job.rows.count, task.groups / kWarp, [&](int64_t row, int64_t tile) {
    const int64_t group = tile * kWarp + lane();
    WeightEntrants<Value> entrants = task.entrants<Value>(row);
    Value weights[kEntrantsPerThread];
#pragma unroll
    for (int octet = 0; octet < kOctetsPerThread; ++octet) {
      entrants.load(first_of_octet(group, octet), weights + octet * kCoarsePerBlock);
    }
    // Any one member's upper bound serves the group, and the earliest-looking member's is best.
    Bound earliest = kNoArrival;
    float best_coarse = 0;
    Value best_weight = 0;
#pragma unroll
    for (int octet = 0; octet < kOctetsPerThread; ++octet) {
      const PhiloxBlock block = entrants.coarse_bits(first_of_octet(group, octet));
#pragma unroll
      for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
        const Value weight = weights[octet * kCoarsePerBlock + slot];
        const float coarse = coarse_float(block, slot);
        const Bound time = Bounding<Value>::earliest(coarse, weight);
        const bool is_best = weight > 0 && time < earliest;
        earliest = is_best ? time : earliest;
        best_coarse = is_best ? coarse : best_coarse;
        best_weight = is_best ? weight : best_weight;
      }
    }
    task.bounds[row * task.groups + group] = {
        entrants.is_valid ? earliest : kBadGroup,
        best_weight > 0 ? Bounding<Value>::latest(best_coarse, best_weight) : kAnyArrival};
  });
}

// The k-th least of the threads' upper bounds, each of which is a different category's.
__device__ Bound first_bound(const RaceTask& task, const Bounds* bounds, bool& is_valid) {
  __shared__ Bound of_threads[kMaxRaceThreads];
  __shared__ Bound kth;
  Bound own = kAnyArrival;
#pragma unroll 8
  for (int64_t group = threadIdx.x; group < task.groups; group += blockDim.x) {
    const Bounds both = bounds[group];
    own = lesser(own, both.latest);
    is_valid &= both.earliest != kBadGroup;
  }
  of_threads[threadIdx.x] = own;
  __syncthreads();
  int rank = 0;
#pragma unroll 8
  for (unsigned other = 0; other < blockDim.x; ++other) {
    rank += (of_threads[other] < own) | ((of_threads[other] == own) & (other < threadIdx.x));
  }
  if (rank == task.room.wanted - 1) {
    kth = own;
  }
  __syncthreads();
  return kth;
}

template <class Value>
__global__ void __launch_bounds__(kMaxRaceThreads, 1)
    race_groups(const __grid_constant__ RaceTask task) {
  await_earlier_kernels();
  __shared__ uint16_t listed[kGroupsAtOnce];
  __shared__ int listed_count;
  by_blocks(task.job.rows.count, 1, [&](int64_t row, int64_t) {
    const Bounds* bounds = task.bounds + row * task.groups;
    WeightEntrants<Value> entrants = task.entrants<Value>(row);
    Shortlist<Arrival> list(task.room);
    const Bound bound = first_bound(task, bounds, entrants.is_valid);
    for (int64_t start = 0; start < task.groups; start += kGroupsAtOnce) {
      by_first_thread([&] { listed_count = 0; });
      const int size = lesser<int64_t>(kGroupsAtOnce, task.groups - start);
#pragma unroll 8
      for (int group = threadIdx.x; group < size; group += blockDim.x) {
        if (bounds[start + group].earliest <= bound) {
          listed[atomicAdd(&listed_count, 1)] = group;
        }
      }
      __syncthreads();
      const unsigned octets = listed_count * kOctetsPerThread;
      for (unsigned octet = threadIdx.x; octet - threadIdx.x < octets; octet += blockDim.x) {
        int64_t first = 0;
        unsigned admitted = 0;
        if (octet < octets) {
          first =
              first_of_octet(start + listed[octet / kOctetsPerThread], octet % kOctetsPerThread);
          Value weights[kCoarsePerBlock];
          entrants.load(first, weights);
          const PhiloxBlock block = entrants.coarse_bits(first);
          const auto admits = entrants.gate(list, bound);
#pragma unroll
          for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
            admitted |= unsigned(admits(weights[slot], coarse_float(block, slot), 0)) << slot;
          }
        }
        list.nominate(
            admitted, [&](int slot) { return first + slot; },
            [&](int64_t index, Arrival& arrival) { return entrants.make(index, arrival); });
      }
    }
    list.cut();
    write_arrivals(task.job, row, entrants, list);
  });
}

} // namespace

void race_screened(const Checked<MultinomialJob>& job, Launcher& launcher) {
  const int64_t rows = job.rows.count;
  const int64_t tiles = divide_up(job.length(), kTile);
  const RaceTask task = {
      job,
      tiles * kWarp,
      launcher.array<Bounds>(rows * tiles * kWarp),
      {launcher, job.draws.count, rows, launcher.plan.row_threads}};
  with_value_type(job.rows, [&]<class Value>(Value) {
    launcher.launch<bound_groups<Value>>(warp_each(rows * tiles, kTileThreads), task);
    launcher.launch<race_groups<Value>>(task.room.grid, task);
  });
}

} // namespace mylib::cuda
