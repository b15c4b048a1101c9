// multinomial without replacement, where one block holds a whole row. See Note [Race].
//
// Every category gets its key, and a distribution sort ranks them.
#include "cuda/multinomial/key_bins.cuh"
#include "cuda/multinomial/paths.cuh"
#include "cuda/support/grid.cuh"

namespace mylib::cuda {
namespace {

constexpr int kBinsPerThread = 2;
constexpr int kNobody = -1;

using Arrivals = Arrival[kArrivalsPerThread];

// Each thread's neighbours share their coarse bits. Returns whether their weights are valid.
template <class Value>
__device__ bool make_arrivals(LocatedRow row, Arrivals& own) {
  // A row that is short for a warp still keeps all its lanes busy.
  const int length = row.values.length;
  const int count = length <= kWarp ? 1 : length <= 2 * kWarp ? 2 : kArrivalsPerThread;
  const int first = threadIdx.x * count;
  const PhiloxBlock block = row.stream.block(Purpose::kRaceCoarse, first / kCoarsePerBlock);
  Value weights[kArrivalsPerThread];
  row.values.visit<Value>([&](auto* stored) {
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      const bool is_there = next < count && first + next < length;
      weights[next] = is_there ? Value(stored[(first + next) * row.values.stride]) : 0;
    }
  });
  bool is_valid = true;
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    const int index = first + next;
    is_valid &= is_valid_weight(weights[next]);
    own[next] = {0, kNobody};
    if (weights[next] > 0) {
      const uint32_t coarse = coarse_bits(block, index % kCoarsePerBlock);
      own[next] = {key_of(row.stream, index, coarse, weights[next]), index};
    }
  }
  return is_valid;
}

// Bins between the least and the greatest of the block's keys. It is also a barrier.
__device__ KeyBins bins_for(const Arrivals& own, int bin_count) {
  unsigned least = ~0u, greatest = 0;
#pragma unroll
  for (const Arrival& arrival : own) {
    least = arrival.index == kNobody ? least : lesser<unsigned>(least, arrival.key >> 32);
    greatest = arrival.index == kNobody ? greatest : greater<unsigned>(greatest, arrival.key >> 32);
  }
  least = block_reduce(least, ~0u, Least{});
  return {
      uint64_t{least} << 32, uint64_t{block_reduce(greatest, 0u, Greatest{})} << 32 | ~0u,
      bin_count};
}

// Writes the first `wanted` arrivals' indices, in order. Returns how many arrivals the block has.
__device__ int write_first(const Arrivals& own, int wanted, int64_t* indices) {
  __shared__ int laid_out;
  Arrival* binned = reinterpret_cast<Arrival*>(dynamic_shared());
  int* starts = reinterpret_cast<int*>(binned + blockDim.x * kArrivalsPerThread);
  int* own_bins = starts + threadIdx.x * kBinsPerThread;
  own_bins[0] = 0;
  own_bins[1] = 0;
  const int bin_count = blockDim.x * kBinsPerThread;
  const KeyBins bins = bins_for(own, bin_count);
  int bin[kArrivalsPerThread];
  int slot[kArrivalsPerThread];
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    if (own[next].index != kNobody) {
      bin[next] = bins.of(own[next].key);
      slot[next] = atomicAdd(starts + bin[next], 1);
    }
  }
  __syncthreads();
  const int first_size = own_bins[0];
  const int size = first_size + own_bins[1];
  const Prefix<int> prefix = block_prefix(size);
  own_bins[0] = prefix.before;
  own_bins[1] = prefix.before + first_size;
  // Only the bins that start before the last place that is wanted are laid out.
  const int last = lesser(wanted, prefix.total) - 1;
  if (prefix.before <= last && last < prefix.before + size) {
    laid_out = prefix.before + (last < prefix.before + first_size ? first_size : size);
  }
  __syncthreads();
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    if (own[next].index != kNobody && starts[bin[next]] <= last) {
      binned[starts[bin[next]] + slot[next]] = own[next];
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int place = threadIdx.x; last >= 0 && place < laid_out; place += blockDim.x) {
    const Arrival arrival = binned[place];
    const int own_bin = bins.of(arrival.key);
    const int end = own_bin + 1 < bin_count ? starts[own_bin + 1] : prefix.total;
    if (const int rank = rank_in_bin(binned, starts[own_bin], end, arrival); rank < wanted) {
      indices[rank] = arrival.index;
    }
  }
  return prefix.total;
}

template <class Value>
__global__ void __launch_bounds__(kMaxRaceThreads, 2)
    race_rows(const __grid_constant__ Checked<MultinomialJob> job) {
  await_earlier_kernels();
  by_blocks(job.rows.count, 1, [&](int64_t row, int64_t) {
    const int wanted = lesser<int64_t>(job.draws.count, job.length());
    Arrivals own;
    const bool is_invalid = __syncthreads_or(!make_arrivals<Value>(job.locate(row), own));
    const int arrivals = is_invalid ? 0 : write_first(own, wanted, job.draws.of_row(row));
    if (!is_invalid && arrivals >= job.draws.count) {
      return;
    }
    __syncthreads();
    if (is_invalid || !job.accepts(arrivals)) {
      reject_by_block(job, row);
    } else if (warp_in_block() == 0) {
      write_shortfall(job, row, arrivals, job.locate(row).values);
    }
  });
}

} // namespace

void race_in_block(const Checked<MultinomialJob>& job, Launcher& launcher) {
  const int threads = launcher.plan.row_threads;
  const Grid grid = {
      job.rows.count, threads, threads * (sizeof(Arrivals) + kBinsPerThread * sizeof(int))};
  with_value_type(
      job.rows, [&]<class Value>(Value) { launcher.launch<race_rows<Value>>(grid, job); });
}

} // namespace mylib::cuda
