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
  const int first = threadIdx.x * kArrivalsPerThread;
  const PhiloxBlock block = row.stream.block(Purpose::kRaceCoarse, first / kCoarsePerBlock);
  bool is_valid = true;
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    const int index = first + next;
    const Value weight = index < row.values.length ? row.values.at<Value>(index) : 0;
    is_valid &= is_valid_weight(weight);
    const uint32_t coarse = coarse_bits(block, index % kCoarsePerBlock);
    own[next] = {key_of(row.stream, index, coarse, weight), weight > 0 ? index : kNobody};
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

// A rank from `wanted` on only says "too late". Returns how many arrivals the block has.
__device__ int rank_arrivals(const Arrivals& own, int wanted, int (&ranks)[kArrivalsPerThread]) {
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
  const Prefix<int> prefix = block_prefix(first_size + own_bins[1]);
  own_bins[0] = prefix.before;
  own_bins[1] = prefix.before + first_size;
  __syncthreads();
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    ranks[next] = own[next].index == kNobody ? wanted : starts[bin[next]];
    if (ranks[next] < wanted) {
      binned[ranks[next] + slot[next]] = own[next];
    }
  }
  __syncthreads();
#pragma unroll
  for (int next = 0; next < kArrivalsPerThread; ++next) {
    if (ranks[next] < wanted) {
      const int end = bin[next] + 1 < bin_count ? starts[bin[next] + 1] : prefix.total;
      ranks[next] = rank_in_bin(binned, ranks[next], end, own[next]);
    }
  }
  return prefix.total;
}

template <class Value>
__global__ void __launch_bounds__(kMaxRaceThreads, 1)
    race_rows(const __grid_constant__ Checked<MultinomialJob> job) {
  await_earlier_kernels();
  by_blocks(job.rows.count, 1, [&](int64_t row, int64_t) {
    const int wanted = lesser<int64_t>(job.draws.count, job.length());
    Arrivals own;
    int ranks[kArrivalsPerThread];
    const bool is_invalid = __syncthreads_or(!make_arrivals<Value>(job.locate(row), own));
    const int arrivals = is_invalid ? 0 : rank_arrivals(own, wanted, ranks);
    if (is_invalid || !job.accepts(arrivals)) {
      return reject_by_block(job, row);
    }
#pragma unroll
    for (int next = 0; next < kArrivalsPerThread; ++next) {
      if (ranks[next] < wanted) {
        job.draws.of_row(row)[ranks[next]] = own[next].index;
      }
    }
    if (arrivals < job.draws.count && warp_in_block() == 0) {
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
