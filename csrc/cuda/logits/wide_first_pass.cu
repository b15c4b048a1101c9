// The first pass over 16-bit logits, four to a load.
#include "cuda/logits/first_pass.cuh"
#include "cuda/tree/wide_sums.cuh"

namespace mylib::cuda {
namespace {

static_assert(sizeof(uint2) == kWideLogitBytes);

// Two 16-bit logits in a word.
template <class Stored>
struct Pair {
  static constexpr uint32_t kMinusInfinities = 0x10001u * Stored::kMinusInfinity;

  static __device__ float half(uint32_t pair, int which) {
    return Stored{uint16_t(pair >> 16 * which)};
  }

  // In each half, the larger or NaN.
  static __device__ uint32_t larger(uint32_t first, uint32_t second) {
    uint32_t result = 0;
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<Stored, BFloat16>) {
      asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(first), "r"(second));
    } else {
      static_assert(std::is_same_v<Stored, Float16>);
      asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(result) : "r"(first), "r"(second));
    }
#else
    for (int which = 0; which < 2; ++which) {
      const float own = half(first, which);
      result |= (own > half(second, which) || own != own ? first : second) & 0xffffu << 16 * which;
    }
#endif
    return result;
  }
};

template <class Stored>
__device__ float logit_in(uint2 load, int strand) {
  return Pair<Stored>::half(strand < 2 ? load.x : load.y, strand % 2);
}

template <class Stored>
__global__ void __launch_bounds__(kTileThreads, 4)
    sum_logits_wide(const __grid_constant__ LogitTree<float> tree) {
  using Part = WidePart<Stored, uint2>;
  const uint2 padding = {Pair<Stored>::kMinusInfinities, Pair<Stored>::kMinusInfinities};
  Part::for_each(tree, [&](const Part& part) {
    const Weighing weighing(tree.sampler.job.filters(part.row));
    const Tempering tempering = weighing.tempering;
    uint2 loaded[kStrandLength];
#pragma unroll
    for (int depth = 0; depth < kStrandLength; ++depth) {
      loaded[depth] = part.load(depth, padding);
    }
    uint2 tops = padding;
#pragma unroll
    for (const uint2& load : loaded) {
      tops = {Pair<Stored>::larger(tops.x, load.x), Pair<Stored>::larger(tops.y, load.y)};
    }
    float top = -kInfinity<float>;
#pragma unroll
    for (int strand = 0; strand < Part::kWidth; ++strand) {
      // As in Strand, +inf stands for NaN.
      const float strand_top = lesser(kInfinity<float>, logit_in<Stored>(tops, strand));
      top = greater(top, strand_top);
      if (weighing.has_threshold && !part.is_spare) {
        const int64_t place = part.tile * kStrands + Part::first_strand() + strand;
        tree.sampler.strand_tops_of(part.row)[place] = strand_top;
      }
    }
#pragma unroll
    for (int distance = 1; distance < Part::kLanesPerTile; distance *= 2) {
      top = greater(top, from_lane(top, lane() ^ distance));
    }
    const float origin = Tempering::origin(top);
    RunningSum<float> sums[Part::kWidth];
    if (!weighing.needs_sums) {
      sums[0].add(Part::first_strand() == 0 && top > -kInfinity<float> ? 1.0f : 0.0f);
    } else if (tempering.is_ordinary()) {
#pragma unroll
      for (const uint2& load : loaded) {
#pragma unroll
        for (int strand = 0; strand < Part::kWidth; ++strand) {
          sums[strand].add(
              shared_exp2(tempering.ordinary_exponent(logit_in<Stored>(load, strand), origin)));
        }
      }
    } else {
      // Rare, so it reads again and stays out of the unrolled code.
#pragma unroll 1
      for (int depth = 0; depth < kStrandLength; ++depth) {
        const uint2 load = part.load(depth, padding);
#pragma unroll
        for (int strand = 0; strand < Part::kWidth; ++strand) {
          sums[strand].add(
              shared_exp2(tempering.extreme_exponent(logit_in<Stored>(load, strand), origin)));
        }
      }
    }
    part.write_node(tree, sums, is_poisoned(tempering, top), top);
    if (part.tile == 0 && Part::first_strand() == 0 && !part.is_spare) {
      reset_progress(tree.sampler, part.row);
    }
  });
}

} // namespace

void launch_wide_first_pass(const LogitTree<float>& tree, Launcher& launcher) {
  tree.sampler.job.rows.first.visit<float>([&]<class Stored>(const Stored*) {
    if constexpr (sizeof(Stored) == 2) {
      launcher.launch<sum_logits_wide<Stored>>(
          WidePart<Stored, uint2>::grid(tree.rows() * tree.levels.tiles(0)), tree);
    }
  });
}

} // namespace mylib::cuda
