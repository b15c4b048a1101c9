// A row of weights in a race for a Shortlist. See Note [Race].
#pragma once

#include "cuda/multinomial/key_bins.cuh"
#include "cuda/multinomial/shortfall.cuh"
#include "cuda/support/screening.cuh"

namespace mylib::cuda {

template <class Weight>
struct WeightEntrants {
  using Value = Weight;

  Row weights;
  Stream stream;
  // Of the weights that this thread has read.
  bool is_valid = true;

  __device__ void load(int64_t first, Value* octet) {
    load_octet<Value>(weights, first, 0, octet);
#pragma unroll
    for (int slot = 0; slot < kCoarsePerBlock; ++slot) {
      is_valid &= is_valid_weight(octet[slot]);
    }
  }

  __device__ PhiloxBlock coarse_bits(int64_t first) const {
    return stream.block(Purpose::kRaceCoarse, uint64_t(first) / kCoarsePerBlock);
  }

  static __device__ float lateness(Value weight, float coarse) {
    const float earliest = Bounding<Value>::earliest(coarse, weight);
    return weight > 0 ? earliest : kInfinity<float>;
  }

  static __device__ auto gate(const Shortlist<Arrival>& list, Bound bound = kAnyArrival) {
    bound = list.is_full() ? lesser(bound, Bounding<Value>::latest(list.last().key)) : bound;
    return [=](Value weight, float coarse, int64_t) {
      return (weight > 0) & (Bounding<Value>::earliest(coarse, weight) <= bound);
    };
  }

  __device__ bool make(int64_t index, Arrival& arrival) {
    const Value weight = weights.at<Value>(index);
    is_valid &= is_valid_weight(weight);
    arrival = {key_of(stream, index, coarse_bits_of(stream, index), weight), index};
    return weight > 0;
  }
};

// Called by a whole block, with the sorted list. Indices count from `start`.
template <class Job, class Value>
__device__ void write_arrivals(
    const Checked<Job>& job,
    int64_t row,
    const WeightEntrants<Value>& entrants,
    const Shortlist<Arrival>& list,
    int64_t start = 0) {
  if (__syncthreads_or(!entrants.is_valid) || !job.accepts(list.count())) {
    return reject_by_block(job, row);
  }
  for (int64_t column = threadIdx.x; column < list.count(); column += blockDim.x) {
    job.draws.of_row(row)[column] = start + list[column].index;
  }
  if (list.count() < job.draws.count) {
    __syncthreads();
    if (warp_in_block() == 0) {
      write_shortfall(job, row, list.count(), entrants.weights, start);
    }
  }
}

} // namespace mylib::cuda
