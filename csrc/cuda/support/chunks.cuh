// Whole-row passes in which a block takes a chunk of a row, and a thread four neighbours in it.
#pragma once

#include "cuda/support/grid.cuh"
#include "cuda/support/launcher.cuh"

namespace mylib::cuda {

constexpr int kPerThread = 4;

struct Chunks {
  int64_t rows;
  int threads;
  int64_t per_row;

  Chunks(int64_t rows, int64_t length)
      : rows(rows),
        threads(threads_for(divide_up(length, kPerThread), kThreads)),
        per_row(divide_up(length, size())) {}

  MYLIB_INLINE int size() const {
    return threads * kPerThread;
  }

  Grid grid() const {
    return {rows * per_row, threads};
  }

  // Calls use(row, chunk, this thread's first index).
  template <class Use>
  __device__ void for_each(Use use) const {
    by_blocks(rows, per_row, [&](int64_t row, int64_t chunk) {
      use(row, chunk, chunk * size() + threadIdx.x * kPerThread);
    });
  }
};

// A thread's four weights, with zeros past the row's end.
struct ThreadWeights {
  double weights[kPerThread];

  __device__ ThreadWeights(const Row& row, int64_t first) {
#pragma unroll
    for (int next = 0; next < kPerThread; ++next) {
      weights[next] = first + next < row.length ? row.widened(first + next) : 0;
    }
  }
};

// What a row's weights are like. Starts as zeros; positive doubles order as their bits do.
struct WeightRange {
  Atomic64 heaviest_bits;
  Atomic64 inverted_lightest_bits;

  // An invalid weight counts as an infinite one.
  __device__ bool is_valid() const {
    return heaviest() < kInfinity<double>;
  }

  __device__ double heaviest() const {
    return bit_cast<double>(heaviest_bits);
  }

  __device__ double lightest() const {
    return bit_cast<double>(~inverted_lightest_bits);
  }
};

// Finds the range of each row from `first_row` on. A `copy`, if given, gets the weights as read.
void find_ranges(
    Launcher& launcher,
    const Rows& rows,
    int64_t first_row,
    const Chunks& chunks,
    WeightRange* ranges,
    double* copy = nullptr);

// Each row has `length` counts and then room for one more. They become exclusive prefix sums.
void scan_rows(Launcher& launcher, uint64_t* counts, int64_t rows, int64_t length);

} // namespace mylib::cuda
