// multinomial without replacement, for many draws from long rows. See Note [Race].
//
// Every key is counted into a bin. The bins that start before place k are then laid out in order,
// and each arrival in them finds its rank among its few neighbours.
#include "cuda/multinomial/key_bins.cuh"
#include "cuda/multinomial/paths.cuh"
#include "cuda/support/chunks.cuh"

namespace mylib::cuda {
namespace {

// Rows are taken in batches of this many weights, or one at a time, which bounds the workspace.
constexpr int64_t kBinnedBatch = 1 << 22;

// A row has as many bins as its chunks have room for categories.
struct BinsTask {
  Checked<MultinomialJob> job;
  Chunks chunks;
  int64_t first_row = 0;
  WeightRange* ranges = nullptr;
  // Sizes at first, then starts within the chunk of bins.
  uint32_t* bins = nullptr;
  uint64_t* chunk_starts = nullptr;
  uint64_t* keys = nullptr;
  uint32_t* slots = nullptr;
  Arrival* arrivals = nullptr;
  // For each row, how many places the laid-out bins fill, if that is k or more.
  int64_t* kept = nullptr;

  MYLIB_INLINE int64_t room() const {
    return chunks.per_row * chunks.size();
  }

  __device__ bool has_arrivals(int64_t row) const {
    return ranges[row].is_valid() && ranges[row].heaviest() > 0;
  }

  // Fewer than one arrival a row is expected outside this range.
  __device__ KeyBins key_bins(int64_t row) const {
    const uint64_t least = key_of_time(0.25 / room(), ranges[row].heaviest());
    return {least, key_of_time(32, ranges[row].lightest()), room()};
  }

  __device__ int64_t start_of(int64_t row, int64_t bin) const {
    const int64_t chunk = bin >> (bit_width(chunks.size()) - 1);
    const uint64_t start = chunk_starts[row * (chunks.per_row + 1) + chunk];
    return bin == room() ? start : start + bins[row * room() + bin];
  }
};

// No key is 0, so that stands for a zero weight.
__global__ void __launch_bounds__(kThreads) count_keys(const __grid_constant__ BinsTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t, int64_t first) {
    if (!task.has_arrivals(row)) {
      return;
    }
    const LocatedRow located = task.job.locate(task.first_row + row);
    const ThreadWeights own(located.values, first);
    const Stream stream = located.stream;
    const WeightRange range = task.ranges[row];
    const PhiloxBlock block = stream.block(Purpose::kRaceCoarse, first / kCoarsePerBlock);
    const KeyBins key_bins = task.key_bins(row);
    struct alignas(16) {
      uint64_t of[kPerThread];
    } keys = {};
    struct alignas(16) {
      uint32_t of[kPerThread];
    } slots = {};
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      if (own.weights[next] > 0) {
        const uint32_t coarse = coarse_bits(block, (first + next) % kCoarsePerBlock);
        // A weight that was written since must not crowd an end bin, where ranking is quadratic.
        const double weight =
            lesser(greater(own.weights[next], range.lightest()), range.heaviest());
        keys.of[next] = key_of(stream, first + next, coarse, weight);
        slots.of[next] = atomicAdd(task.bins + row * task.room() + key_bins.of(keys.of[next]), 1);
      }
    }
    *reinterpret_cast<decltype(keys)*>(task.keys + row * task.room() + first) = keys;
    *reinterpret_cast<decltype(slots)*>(task.slots + row * task.room() + first) = slots;
  });
}

__global__ void __launch_bounds__(kThreads) scan_bins(const __grid_constant__ BinsTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t first) {
    uint4& own = *reinterpret_cast<uint4*>(task.bins + row * task.room() + first);
    const uint4 sizes = own;
    const Prefix<uint32_t> prefix = block_prefix(sizes.x + sizes.y + sizes.z + sizes.w);
    const uint32_t third = prefix.before + sizes.x + sizes.y;
    own = {prefix.before, prefix.before + sizes.x, third, third + sizes.z};
    if (threadIdx.x == 0) {
      task.chunk_starts[row * (task.chunks.per_row + 1) + chunk] = prefix.total;
    }
  });
}

__global__ void __launch_bounds__(kThreads) lay_out(const __grid_constant__ BinsTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t chunk, int64_t) {
    if (!task.has_arrivals(row)) {
      return;
    }
    const KeyBins key_bins = task.key_bins(row);
    const int64_t wanted = task.job.draws.count;
    const auto index_of = [&](int next) {
      return chunk * task.chunks.size() + next * blockDim.x + threadIdx.x;
    };
    // No load can pass a store, so they all come first.
    uint64_t keys[kPerThread];
    int64_t starts[kPerThread];
    uint32_t slots[kPerThread];
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      keys[next] = task.keys[row * task.room() + index_of(next)];
      slots[next] = task.slots[row * task.room() + index_of(next)];
    }
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      starts[next] = task.start_of(row, key_bins.of(keys[next]));
    }
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      if (keys[next] != 0 && starts[next] < wanted) {
        const int64_t place = starts[next] + slots[next];
        task.arrivals[row * task.room() + place] = {keys[next], index_of(next)};
        if (place == wanted - 1) {
          task.kept[row] = task.start_of(row, key_bins.of(keys[next]) + 1);
        }
      }
    }
  });
}

__global__ void __launch_bounds__(kThreads) rank_arrivals(const __grid_constant__ BinsTask task) {
  await_earlier_kernels();
  const int64_t wanted = task.job.draws.count;
  const int64_t shares = divide_up(wanted, kThreads);
  by_blocks(task.chunks.rows, shares, [&](int64_t row, int64_t share) {
    const int64_t first = share * kThreads;
    // The keys that were made, and not what an earlier read of the weights counted.
    const int64_t positives = task.start_of(row, task.room());
    const bool is_served = task.ranges[row].is_valid() && task.job.accepts(positives);
    if (first == 0 && warp_in_block() == 0) {
      if (!is_served) {
        reject(task.job, task.first_row + row);
      } else if (positives < wanted) {
        const Row weights = task.job.locate(task.first_row + row).values;
        write_shortfall(task.job, task.first_row + row, positives, weights);
      }
    }
    if (!is_served || positives == 0) {
      return;
    }
    const KeyBins key_bins = task.key_bins(row);
    const Arrival* arrivals = task.arrivals + row * task.room();
    const int64_t kept = positives < wanted ? positives : task.kept[row];
    for (int64_t place = first + threadIdx.x; place < kept; place += shares * kThreads) {
      const Arrival own = arrivals[place];
      const int64_t bin = key_bins.of(own.key);
      const int64_t rank =
          rank_in_bin(arrivals, task.start_of(row, bin), task.start_of(row, bin + 1), own);
      if (rank < wanted) {
        task.job.draws.of_row(task.first_row + row)[rank] = own.index;
      }
    }
  });
}

} // namespace

void race_in_bins(const Checked<MultinomialJob>& job, Launcher& launcher) {
  const int64_t batch = lesser(job.rows.count, divide_up(kBinnedBatch, job.length()));
  BinsTask task{job, Chunks(batch, job.length())};
  const int64_t entries = batch * task.room();
  task.ranges = launcher.zeros<WeightRange>(batch);
  task.bins = launcher.zeros<uint32_t>(entries);
  task.chunk_starts = launcher.array<uint64_t>(batch * (task.chunks.per_row + 1));
  task.keys = launcher.array<uint64_t>(entries);
  task.slots = launcher.array<uint32_t>(entries);
  task.arrivals = launcher.array<Arrival>(entries);
  task.kept = launcher.array<int64_t>(batch);
  for (; task.first_row < job.rows.count; task.first_row += batch) {
    task.chunks.rows = lesser(batch, job.rows.count - task.first_row);
    if (task.first_row > 0) {
      launcher.zero(task.ranges, batch);
      launcher.zero(task.bins, entries);
    }
    find_ranges(launcher, job.rows, task.first_row, task.chunks, task.ranges);
    launcher.launch<count_keys>(task.chunks.grid(), task);
    launcher.launch<scan_bins>(task.chunks.grid(), task);
    scan_rows(launcher, task.chunk_starts, task.chunks.rows, task.chunks.per_row);
    launcher.launch<lay_out>(task.chunks.grid(), task);
    launcher.launch<rank_arrivals>(
        {task.chunks.rows * divide_up(job.draws.count, kThreads), kThreads}, task);
  }
}

} // namespace mylib::cuda
