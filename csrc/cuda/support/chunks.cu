#include "core/weights.h"
#include "cuda/support/chunks.cuh"

namespace mylib::cuda {
namespace {

struct RangeTask {
  Rows rows;
  int64_t first_row;
  Chunks chunks;
  WeightRange* ranges;
  double* copy;
};

__global__ void range_of_chunks(const __grid_constant__ RangeTask task) {
  await_earlier_kernels();
  task.chunks.for_each([&](int64_t row, int64_t, int64_t first) {
    Atomic64 heaviest = 0, inverted_lightest = 0;
    const ThreadWeights own(task.rows[task.first_row + row], first);
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      const double weight = own.weights[next];
      if (task.copy && first + next < task.rows.length()) {
        task.copy[row * task.rows.length() + first + next] = weight;
      }
      const auto bits = bit_cast<Atomic64>(is_valid_weight(weight) ? weight : kInfinity<double>);
      heaviest = greater(heaviest, weight == 0 ? 0 : bits);
      inverted_lightest = greater(inverted_lightest, weight == 0 ? 0 : ~bits);
    }
    heaviest = block_reduce<Atomic64>(heaviest, 0, Greatest{});
    inverted_lightest = block_reduce<Atomic64>(inverted_lightest, 0, Greatest{});
    if (threadIdx.x == 0) {
      atomicMax(&task.ranges[row].heaviest_bits, heaviest);
      atomicMax(&task.ranges[row].inverted_lightest_bits, inverted_lightest);
    }
  });
}

struct ScanTask {
  uint64_t* counts;
  int64_t rows;
  int64_t length;
};

__global__ void __launch_bounds__(1024) scan_counts(const ScanTask task) {
  await_earlier_kernels();
  by_blocks(task.rows, 1, [&](int64_t row, int64_t) {
    uint64_t* counts = task.counts + row * (task.length + 1);
    uint64_t carried = 0;
    for (int64_t start = 0; start <= task.length; start += blockDim.x) {
      const int64_t index = start + threadIdx.x;
      const Prefix<uint64_t> prefix =
          block_prefix<uint64_t>(index < task.length ? counts[index] : 0);
      if (index <= task.length) {
        counts[index] = carried + prefix.before;
      }
      carried += prefix.total;
    }
  });
}

} // namespace

void find_ranges(
    Launcher& launcher,
    const Rows& rows,
    int64_t first_row,
    const Chunks& chunks,
    WeightRange* ranges,
    double* copy) {
  launcher.launch<range_of_chunks>(chunks.grid(), {rows, first_row, chunks, ranges, copy});
}

void scan_rows(Launcher& launcher, uint64_t* counts, int64_t rows, int64_t length) {
  launcher.launch<scan_counts>({rows, threads_for(length + 1, 1024)}, {counts, rows, length});
}

} // namespace mylib::cuda
