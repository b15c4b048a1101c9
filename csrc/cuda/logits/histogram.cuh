// A histogram of a row's logits, or of a sample, which tells about where a search will end.
//
// It only steers, so its range and its arithmetic may be rough.
#pragma once

#include "cuda/logits/listing.cuh"
#include "cuda/logits/search_state.cuh"

namespace mylib::cuda {

// These two are one instruction each.
__device__ inline float rough_exp2(float exponent) {
#ifdef __CUDACC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
#else
  return std::exp2(exponent);
#endif
}

__device__ inline float rough_root(float square) {
#ifdef __CUDACC__
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(square));
  return square;
#else
  return std::sqrt(square);
#endif
}

template <class Value>
struct Bracket {
  // It lies within the kept logits, and nearly always holds the answer.
  Interval<Value> interval;
  // About how many of the row's logits lie in it, and above it.
  float members;
  float above;
};

// Bins go by a logit's depth: by how many octaves its weight lies below the top's. They are the
// leading bits of the float depth + kStart, so they are finest near the top, and reach to 128.
template <class Value>
class Histogram {
 public:
  // For a block of kSearchThreads, whose bins were cleared.
  __device__ Histogram(Interval<Value> kept, const Measure<Value>& measure)
      : kept_(kept),
        top_(measure.top),
        scale_(measure.tempering.scale),
        unit_(measure.is_count ? 0 : measure.masses.unit) {}

  __device__ void add(Value logit) const {
    const unsigned bits = bit_cast<unsigned>(fmaf(float(top_ - logit), scale_, kStart));
    if (logit >= Ordered<Value>::value(kept_.low)) {
      atomicAdd(counts() + lesser<unsigned>((bits - kStartBits) / kBitsPerBin, kLastBin), 1);
    }
  }

  // Called by a whole block. There is a value for each line.
  __device__ void add_each(const Value* values, int64_t lines) const {
    for (int64_t first = 0; first < lines; first += kLinesAtOnce) {
      for_own_lines(values + first, lines - first, [&](int, Value own) { add(own); });
    }
    __syncthreads();
  }

  // Called by a whole block, once one logit in `step` has been added. A count is summed from the
  // top. A mass is summed from the bottom, where no heavy logit can be missed, up to what the
  // search removes. The bracket reaches so many standard deviations to each side.
  __device__ Bracket<Value> bracket(
      const Question<Value>& question, int step, float deviations) const {
    const bool is_count = unit_ == 0;
    const float wanted = is_count
        ? question.needed
        : rough_divide(greater(question.total, question.needed) - question.needed, unit_);
    const auto bin_at = [&](int place) { return is_count ? place : kLastBin - place; };
    int sizes[kCountsPerThread];
    float weights[kCountsPerThread], sum = 0;
#pragma unroll
    for (int next = 0; next < kCountsPerThread; ++next) {
      const int bin = bin_at(threadIdx.x * kCountsPerThread + next);
      sizes[next] = counts()[bin];
      weights[next] = is_count ? 1 : rough_exp2(-(depth_at(bin) + depth_at(bin + 1)) / 2);
      sum += sizes[next] * (step * weights[next]);
    }
    float seen = block_prefix(sum).before;
    unsigned first = kLastBin, last = kLastBin;
#pragma unroll
    for (int next = 0; next < kCountsPerThread; ++next) {
      const unsigned place = threadIdx.x * kCountsPerThread + next;
      seen += sizes[next] * (step * weights[next]);
      // The sum's variance is its mean times a sample's share. The masses before a bin are lighter
      // than its own, about by half. They are also off by up to half of their bins.
      const float share = (step - 1) * weights[next];
      const float width = depth_at(bin_at(place) + 1) - depth_at(bin_at(place));
      const float doubt =
          deviations * (rough_root(wanted * share * (is_count ? 1 : 0.5f)) + share) +
          (is_count ? 0 : wanted * width * float(kLn2 / 2));
      first = seen >= wanted - doubt ? lesser(first, place) : first;
      last = seen >= wanted + doubt ? lesser(last, place) : last;
    }
    first = block_reduce(first, ~0u, Least{});
    last = block_reduce(last, ~0u, Least{});
    int members = 0, above = 0;
#pragma unroll
    for (int next = 0; next < kCountsPerThread; ++next) {
      const unsigned place = threadIdx.x * kCountsPerThread + next;
      members += place >= first && place <= last ? sizes[next] : 0;
      above += (is_count ? place < first : place > last) ? sizes[next] : 0;
    }
    return {
        interval_of(bin_at(is_count ? first : last), bin_at(is_count ? last : first)),
        float(step) * block_reduce(members, 0, Sum{}), float(step) * block_reduce(above, 0, Sum{})};
  }

 private:
  static constexpr int kCountsPerThread = kBinsPerThread * sizeof(SharedSum) / sizeof(unsigned);
  static constexpr float kStart = 0.5f;
  static constexpr unsigned kStartBits = 0x3f000000;
  static constexpr int kLastBin = kCountsPerThread * kSearchThreads - 1;
  // The bins cover a float's mantissa, and eight exponents.
  static constexpr unsigned kBitsPerBin = (8 << 23) / (kLastBin + 1);

  static __device__ unsigned* counts() {
    return Candidates<Value>::template bins<unsigned>();
  }

  static __device__ float depth_at(int bin) {
    return bit_cast<float>(kStartBits + bin * kBitsPerBin) - kStart;
  }

  __device__ Interval<Value> interval_of(int highest, int lowest) const {
    const auto logit_at = [&](int bin) { return top_ - rough_divide(depth_at(bin), scale_); };
    const Value low = lowest == kLastBin ? -kLargest<Value> : logit_at(lowest + 1);
    const Interval<Value> own = Interval<Value>::between(low, logit_at(highest)).within(kept_);
    return own.is_empty() ? kept_ : own;
  }

  Interval<Value> kept_;
  Value top_;
  float scale_;
  // Of the masses, or 0 for a count.
  float unit_;
};

// These two are called by a whole block, for the SearchState's measure.
template <class Value>
__device__ __noinline__ Bracket<Value> bracket_from_bins(
    const Question<Value>& question, int step) {
  // A miss costs a sweep, and comes about once in 400 rows.
  constexpr float kDeviations = 3;
  return Histogram(question.kept, search_state<Value>().measure)
      .bracket(question, step, kDeviations);
}

// There is a value for each line, which stands for `step` logits.
template <class Value>
__device__ __noinline__ Bracket<Value> bracket_from_lines(
    const Question<Value>& question, const Value* values, int64_t lines, int step) {
  __syncthreads();
  Candidates<Value>::clear_bins();
  __syncthreads();
  Histogram(question.kept, search_state<Value>().measure).add_each(values, lines);
  return bracket_from_bins(question, step);
}

} // namespace mylib::cuda
