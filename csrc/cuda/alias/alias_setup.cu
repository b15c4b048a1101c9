// Builds alias tables. See Note [Apportioning] and Note [Sweep].
#include "core/alias.h"
#include "core/jobs/alias_setup.h"
#include "cuda/support/checked.cuh"
#include "cuda/support/chunks.cuh"

namespace mylib::cuda {
namespace {

// Starts as zeros.
struct RowSums {
  Atomic64 high;
  Atomic64 middle;
  Atomic64 low;
  Atomic64 inverted_heaviest_index;
  Atomic64 wholes;
};

// A row's running sum, kept as each chunk's start and each category's end within its chunk.
struct RunningTotal {
  const uint64_t* starts;
  const uint64_t* ends;
  int64_t chunks;
  int chunk_size;
  int64_t length;

  __device__ uint64_t end_of(int64_t index) const {
    return starts[uint32_t(index) / chunk_size] + ends[index];
  }

  __device__ uint64_t total() const {
    return starts[chunks];
  }

  // The first category whose end is above `point`, for a point below the total.
  __device__ int64_t first_above(uint64_t point) const {
    const int64_t chunk = count_up_to(starts + 1, chunks, point);
    const int64_t first = chunk * chunk_size;
    const int size = lesser<int64_t>(chunk_size, length - first);
    return first + count_up_to(ends + first, size, point - starts[chunk]);
  }

  static __device__ int count_up_to(const uint64_t* sorted, int size, uint64_t point) {
    return bisect(0, size, [&](int place) { return sorted[place] <= point; });
  }
};

enum Side { kDeficits, kSurpluses };

struct SetupTask {
  Checked<AliasSetupJob> job;
  Chunks chunks;
  TableSize size;
  WeightRange* ranges = nullptr;
  RowSums* sums = nullptr;
  uint64_t* rounded_down_starts = nullptr;
  // These two hold every row's deficits, then every row's surpluses.
  uint64_t* starts = nullptr;
  uint64_t* ends = nullptr;

  // The first pass leaves the weights in the shares' place, where no other writer changes them.
  __device__ Row weights(int64_t row) const {
    return row_over(job.shares + row * job.length(), job.length());
  }

  __device__ bool is_valid(int64_t row) const {
    return is_valid_total(ranges[row].heaviest());
  }

  __device__ uint64_t* starts_of(int side, int64_t row) const {
    return starts + (side * chunks.rows + row) * (chunks.per_row + 1);
  }

  __device__ uint64_t* ends_of(int side, int64_t row) const {
    return ends + (side * chunks.rows + row) * job.length();
  }

  __device__ RunningTotal running_sum(int side, int64_t row) const {
    return {starts_of(side, row), ends_of(side, row), chunks.per_row, chunks.size(), job.length()};
  }
};

__global__ void __launch_bounds__(kThreads) sum_weights(const __grid_constant__ SetupTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t first) {
    if (!task.is_valid(row)) {
      return chunk == 0 ? reject_by_block(task.job, row) : void();
    }
    const double heaviest = task.ranges[row].heaviest();
    const ThreadWeights own(task.weights(row), first);
    FixedPointSum total = {};
    int64_t heaviest_index = kNowhere;
#pragma unroll
    for (int next = kPerThread - 1; next >= 0; --next) {
      total.add(Magnitudes(heaviest), own.weights[next]);
      heaviest_index = own.weights[next] == heaviest ? first + next : heaviest_index;
    }
    total = block_reduce(total, FixedPointSum{}, Sum{});
    heaviest_index = block_reduce(heaviest_index, kNowhere, Least{});
    if (threadIdx.x == 0) {
      RowSums& sums = task.sums[row];
      atomicAdd(&sums.high, Atomic64{total.high});
      atomicAdd(&sums.middle, Atomic64{total.middle});
      atomicAdd(&sums.low, Atomic64{total.low});
      atomicMax(&sums.inverted_heaviest_index, ~Atomic64(heaviest_index));
    }
  });
}

// Leaves each category's Quota in its alias's place.
__global__ void __launch_bounds__(kThreads) apportion(const __grid_constant__ SetupTask task) {
  await_earlier_kernels();
  __shared__ Apportioner apportioner;
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t first) {
    if (!task.is_valid(row)) {
      return;
    }
    const ThreadWeights own(task.weights(row), first);
    if (threadIdx.x == 0) {
      const RowSums& sums = task.sums[row];
      const uint128_t total = FixedPointSum{sums.high, sums.middle, sums.low}.total();
      apportioner = Apportioner(Magnitudes(task.ranges[row].heaviest()), total, task.size);
    }
    __syncthreads();
    uint64_t wholes = 0;
    int rounded_down = 0;
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      const Quota quota = apportioner.quota(
          own.weights[next], apportioner.product(apportioner.mantissa(own.weights[next])));
      wholes += quota.whole();
      rounded_down += quota.was_rounded_down();
      if (first + next < task.job.length()) {
        task.job.aliases[row * task.job.length() + first + next] = quota.packed;
      }
    }
    wholes = block_reduce<uint64_t>(wholes, 0, Sum{});
    rounded_down = block_reduce(rounded_down, 0, Sum{});
    if (threadIdx.x == 0) {
      atomicAdd(&task.sums[row].wholes, Atomic64{wholes});
      task.rounded_down_starts[row * (task.chunks.per_row + 1) + chunk] = rounded_down;
    }
  });
}

// Turns the quotas into masses, in the same place, and sums deficits and surpluses within a chunk.
__global__ void __launch_bounds__(kThreads) settle_masses(const __grid_constant__ SetupTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t first) {
    if (!task.is_valid(row)) {
      return;
    }
    const int64_t length = task.job.length();
    int64_t* stored = task.job.aliases + row * length;
    Quota quotas[kPerThread];
    int rounded_down = 0;
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      // Past the row's end, a full column adds to neither sum.
      quotas[next] = {
          uint64_t(first + next < length ? stored[first + next] : task.size.capacity << 1)};
      rounded_down += quotas[next].was_rounded_down();
    }
    int64_t earlier = task.rounded_down_starts[row * (task.chunks.per_row + 1) + chunk] +
        block_prefix(rounded_down).before;
    const int64_t leftover = task.size.quanta - task.sums[row].wholes;
    const int64_t heaviest_index = ~task.sums[row].inverted_heaviest_index;
    uint64_t masses[kPerThread];
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      masses[next] = quotas[next].mass(leftover, earlier, first + next == heaviest_index);
      earlier += quotas[next].was_rounded_down();
      if (first + next < length) {
        stored[first + next] = masses[next];
      }
    }
#pragma unroll
    for (int side = kDeficits; side <= kSurpluses; ++side) {
      uint64_t ends[kPerThread];
      uint64_t sum = 0;
#pragma unroll
      for (int next = 0; next < kPerThread; ++next) {
        sum +=
            side == kDeficits ? task.size.deficit(masses[next]) : task.size.surplus(masses[next]);
        ends[next] = sum;
      }
      const Prefix<uint64_t> prefix = block_prefix(sum);
#pragma unroll
      for (int next = 0; next < kPerThread; ++next) {
        if (first + next < length) {
          task.ends_of(side, row)[first + next] = prefix.before + ends[next];
        }
      }
      if (threadIdx.x == 0) {
        task.starts_of(side, row)[chunk] = prefix.total;
      }
    }
  });
}

// Each category finds its own place in the merge.
__global__ void __launch_bounds__(kThreads) sweep(const __grid_constant__ SetupTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t) {
    if (!task.is_valid(row)) {
      return;
    }
    const RunningTotal deficits = task.running_sum(kDeficits, row);
    const RunningTotal surpluses = task.running_sum(kSurpluses, row);
    const int64_t length = task.job.length();
    const int64_t end = lesser(length, (chunk + 1) * task.chunks.size());
    for (int64_t index = chunk * task.chunks.size() + threadIdx.x; index < end;
         index += blockDim.x) {
      const int64_t mass = task.job.aliases[row * length + index];
      uint64_t deficit = task.size.deficit(mass);
      uint64_t point = surpluses.total();
      if (deficit > 0) {
        point = deficits.end_of(index) - deficit;
      } else if (mass > task.size.capacity) {
        point = surpluses.end_of(index);
        deficit = deficits.end_of(deficits.first_above(point - 1)) - point;
      }
      task.job.aliases[row * length + index] =
          point < surpluses.total() ? surpluses.first_above(point) : index;
      task.job.shares[row * length + index] = task.size.share(task.size.capacity - deficit);
    }
  });
}

void build_tables(const Checked<AliasSetupJob>& job, Launcher& launcher) {
  const int64_t rows = job.rows.count;
  SetupTask task{job, Chunks(rows, job.length()), TableSize(job.length())};
  const int64_t starts = rows * (task.chunks.per_row + 1);
  task.ranges = launcher.zeros<WeightRange>(rows);
  task.sums = launcher.zeros<RowSums>(rows);
  task.rounded_down_starts = launcher.zeros<uint64_t>(starts);
  task.starts = launcher.zeros<uint64_t>(2 * starts);
  task.ends = launcher.array<uint64_t>(2 * rows * job.length());
  const Grid grid = task.chunks.grid();
  find_ranges(launcher, job.rows, 0, task.chunks, task.ranges, job.shares);
  launcher.launch<sum_weights>(grid, task);
  launcher.launch<apportion>(grid, task);
  scan_rows(launcher, task.rounded_down_starts, rows, task.chunks.per_row);
  launcher.launch<settle_masses>(grid, task);
  scan_rows(launcher, task.starts, 2 * rows, task.chunks.per_row);
  launcher.launch<sweep>(grid, task);
}

} // namespace

template <>
Fault run(const AliasSetupJob& job, const Context& context) {
  return run_checked(job, context, problem_of(Operation::kOther, job.rows, 0), build_tables);
}

} // namespace mylib::cuda
