// Finds the least logit that top-k, top-p and min-p keep. See Note [One threshold].
//
// The passes over whole rows use the whole device, and leave a short list for one block a row. If a
// list overflows, that block works on the row itself, which is slower and gives the same threshold.
#include "cuda/logits/logits.cuh"
#include "cuda/logits/select.cuh"
#include "cuda/tree/tree.cuh"

namespace mylib::cuda {
namespace {

template <class Value>
constexpr int kListRoom = 16384 / sizeof(Value);

// Top-p's state for one long row without top-k.
template <class Value>
struct Nucleus {
  Atomic64 bin_masses[NucleusBins::kCount];
  // The crossing bin: the mass that it must add, and its members.
  uint64_t needed;
  Atomic64 members;
  typename Ordered<Value>::Bits highest;
  typename Ordered<Value>::Bits inverted_lowest;
  Value list[kListRoom<Value>];
};

template <class Value>
struct ThresholdTask : Tree<LogitSampler<Value>> {
  using Tree<LogitSampler<Value>>::Tree;

  Value* thresholds = nullptr;
  Value* strand_tops = nullptr;
  // Null if no row can need one.
  Nucleus<Value>* nuclei = nullptr;
  // A block of top-p's passes takes this many tiles.
  int64_t tiles_per_block = 0;
};

// What a block knows of its row after the survey.
template <class Value>
struct SurveyedRow {
  Filters settings;
  LogitSource<Value> source;
  Masses masses;
  const Value* strand_tops;
  Node root;

  __device__ SurveyedRow(const ThresholdTask<Value>& task, int64_t row)
      : settings(task.sampler.job.settings(row)),
        source(task.sampler.source(row)),
        masses(source.row.length),
        strand_tops(task.strand_tops + row * task.sampler.strands()) {
    __shared__ Node shared_root;
    __syncthreads();
    if (warp_in_block() == 0) {
      const Node found = find_root(source, task.levels, task.nodes_of(row));
      if (lane() == 0) {
        shared_root = found;
      }
    }
    __syncthreads();
    root = shared_root;
  }

  __device__ bool has_top_p_alone() const {
    return is_valid_total(root.sum) && !settings.is_greedy() && settings.has_top_p() &&
        !settings.has_top_k(source.row.length);
  }

  __device__ float exponent(Value logit) const {
    return source.tempering.exponent(logit, Value(root.top));
  }

  __device__ uint64_t needed_of_whole_row() const {
    return Masses::needed(settings.top_p, root.sum * masses.unit);
  }
};

template <class Value>
__global__ void __launch_bounds__(kTileThreads)
    survey(const __grid_constant__ ThresholdTask<Value> task) {
  const int64_t tiles = task.levels.tiles(0);
  for (int64_t item = warp_in_grid(); item < task.rows() * tiles; item += warps_in_grid()) {
    const int64_t row = item / tiles;
    const int64_t tile = item - row * tiles;
    const LogitSource<Value> source = task.sampler.source(row);
    Strand<Value> logits;
    logits.load(source.row, tile, -kInfinity<Value>);
    const Value strand_top = logits.largest();
    task.strand_tops[item * kStrands + lane()] = strand_top;
    Node node;
    node.sum = fold_tile(source.weigh(logits, strand_top, node.top));
    if (lane() == 0) {
      task.nodes_of(row)[tile] = node;
    }
    if (task.nuclei && tile == 0) {
      Nucleus<Value>& nucleus = task.nuclei[row];
      for (int bin = lane(); bin < NucleusBins::kCount; bin += kWarp) {
        nucleus.bin_masses[bin] = 0;
      }
      if (lane() == 0) {
        nucleus.members = 0;
        nucleus.highest = 0;
        nucleus.inverted_lowest = 0;
      }
    }
  }
}

// Calls use(row, surveyed row, bins, first tile) for this block's shares of the rows with top-p
// alone.
template <class Value, class Use>
__device__ void for_each_share(const ThresholdTask<Value>& task, Use use) {
  const int64_t shares = divide_up(task.levels.tiles(0), task.tiles_per_block);
  for (int64_t item = blockIdx.x; item < task.rows() * shares; item += gridDim.x) {
    const int64_t row = item / shares;
    const SurveyedRow<Value> surveyed(task, row);
    if (surveyed.has_top_p_alone()) {
      const NucleusBins bins(task.sampler.job.length(), surveyed.settings.top_p, surveyed.root.sum);
      use(row, surveyed, bins, (item - row * shares) * task.tiles_per_block);
    }
  }
}

// Calls use(logit, exponent, bin) for at least the logits of a share that are in bins up to `last`.
template <class Value, class Use>
__device__ void for_each_binned(
    const ThresholdTask<Value>& task,
    const SurveyedRow<Value>& surveyed,
    NucleusBins bins,
    int64_t first_tile,
    int last,
    Use use) {
  const Row& row = surveyed.source.row;
  const int64_t end_tile = lesser(first_tile + task.tiles_per_block, task.levels.tiles(0));
  for (int64_t tile = first_tile + warp_in_block(); tile < end_tile; tile += warps_in_block()) {
    if (bins.of(surveyed.exponent(surveyed.strand_tops[tile * kStrands + lane()])) > last) {
      continue;
    }
    if (surveyed.source.tempering.is_ordinary()) {
      Strand<Value> logits;
      logits.load(row, tile, -kInfinity<Value>);
      const Value top = surveyed.root.top;
      logits.for_each([&](int, Value logit) {
        const float exponent = surveyed.source.tempering.ordinary_exponent(logit, top);
        use(logit, exponent, bins.of(exponent));
      });
      continue;
    }
    const int64_t end = lesser(row.length, (tile + 1) * kTile);
#pragma unroll 1
    for (int64_t index = tile * kTile + lane(); index < end; index += kStrands) {
      const float exponent = surveyed.exponent(row.at<Value>(index));
      use(row.at<Value>(index), exponent, bins.of(exponent));
    }
  }
}

template <class Value>
__global__ void __launch_bounds__(kThreads, 2)
    weigh_bins(const __grid_constant__ ThresholdTask<Value> task) {
  __shared__ SharedSum sums[NucleusBins::kCount];
  for_each_share(
      task, [&](int64_t row, const auto& surveyed, NucleusBins bins, int64_t first_tile) {
        for (int bin = threadIdx.x; bin < NucleusBins::kCount; bin += kThreads) {
          sums[bin] = {0, 0};
        }
        __syncthreads();
        const auto add = [&](Value, float exponent, int bin) {
          if (bin < NucleusBins::kLast) {
            sums[bin].add(surveyed.masses.of(exponent));
          }
        };
        for_each_binned(task, surveyed, bins, first_tile, NucleusBins::kLast - 1, add);
        __syncthreads();
        for (int bin = threadIdx.x; bin < NucleusBins::kCount; bin += kThreads) {
          if (sums[bin].total() != 0) {
            atomicAdd(&task.nuclei[row].bin_masses[bin], Atomic64{sums[bin].total()});
          }
        }
      });
}

template <class Value>
__global__ void __launch_bounds__(kThreads, 2)
    list_crossing_bin(const __grid_constant__ ThresholdTask<Value> task) {
  // Members wait here, so that a block takes its place in the row's list only once.
  __shared__ Value list[kListRoom<Value>];
  __shared__ unsigned listed;
  __shared__ Atomic64 start;
  for_each_share(
      task, [&](int64_t row, const auto& surveyed, NucleusBins bins, int64_t first_tile) {
        Nucleus<Value>& nucleus = task.nuclei[row];
        if (threadIdx.x == 0) {
          listed = 0;
        }
        const Crossing crossing = find_crossing<NucleusBins::kCount / kThreads>(
            surveyed.needed_of_whole_row(), [&](int bin) { return nucleus.bin_masses[bin]; });
        const int wanted = lesser(crossing.bin, NucleusBins::kLast);
        Interval<Value> members = Interval<Value>::empty();
        for_each_binned(task, surveyed, bins, first_tile, wanted, [&](Value logit, float, int bin) {
          if (bin == wanted && logit > -kInfinity<Value>) {
            members = members.joined({logit, logit});
            const unsigned place = atomicAdd(&listed, 1);
            if (place < kListRoom<Value>) {
              list[place] = logit;
            }
          }
        });
        members = members.joined_across_block();
        if (threadIdx.x == 0 && first_tile == 0) {
          nucleus.needed = crossing.needed;
        }
        if (threadIdx.x == 0 && listed > 0) {
          start = atomicAdd(&nucleus.members, Atomic64{listed});
          atomicMax(&nucleus.highest, Ordered<Value>::of(members.high));
          atomicMax(&nucleus.inverted_lowest, ~Ordered<Value>::of(members.low));
        }
        __syncthreads();
        for (unsigned place = threadIdx.x; place < listed && start + place < kListRoom<Value>;
             place += kThreads) {
          nucleus.list[start + place] = list[place];
        }
      });
}

// One block's last steps for one row.
template <class Value>
class Finisher {
 public:
  static constexpr Value kKeepAll = -kLargest<Value>;

  __device__ Finisher(const SurveyedRow<Value>& surveyed, int64_t strands)
      : surveyed_(surveyed),
        strands_(strands),
        candidates_(surveyed.source.row),
        list_(reinterpret_cast<Value*>(dynamic_shared())) {}

  __device__ Value threshold(const Nucleus<Value>* nucleus) {
    const Filters& settings = surveyed_.settings;
    const Value top = surveyed_.root.top;
    Value least = kKeepAll;
    Interval<Value> interval = {least, top};
    uint64_t needed = 0;
    if (settings.has_top_k(candidates_.length)) {
      least = keep_top_k(settings.top_k);
      interval.low = least;
      if (settings.has_top_p()) {
        uint64_t total = 0;
        for_each_within(candidates_, interval, [&](Value logit) { total += mass_of(logit); });
        needed = Masses::needed(settings.top_p, block_reduce<uint64_t>(total, 0, Sum{}));
      }
    } else if (settings.has_top_p() && !nucleus) {
      needed = surveyed_.needed_of_whole_row();
    } else if (settings.has_top_p() && nucleus->members > 0) {
      interval.low = Ordered<Value>::value(~nucleus->inverted_lowest);
      interval.high = Ordered<Value>::value(nucleus->highest);
      // No logit lies below a bin that lacks the mass, so its lowest member keeps them all.
      least = interval.low;
      needed = nucleus->needed;
      if (nucleus->members <= kListRoom<Value>) {
        for (int place = threadIdx.x; place < int(nucleus->members); place += blockDim.x) {
          list_[place] = nucleus->list[place];
        }
        __syncthreads();
        candidates_ = row_over(list_, nucleus->members);
      }
    }
    if (needed > 0 && interval.low < interval.high) {
      least =
          select(candidates_, interval, needed, least, [&](Value logit) { return mass_of(logit); });
    }
    return greater(least, settings.min_p_threshold<Value>(top));
  }

 private:
  __device__ uint64_t mass_of(Value logit) const {
    return surveyed_.masses.of(surveyed_.exponent(logit));
  }

  __device__ __noinline__ static Value kth_largest(
      Row values, Interval<Value> interval, int64_t k) {
    return select(values, interval, k, kKeepAll, [](Value) { return 1; });
  }

  __device__ Value keep_top_k(int64_t k) {
    const Value top = surveyed_.root.top;
    Value bound = kKeepAll;
    if (candidates_.length > kListRoom<Value> && k <= kListRoom<Value>) {
      // The k-th largest top of any disjoint groups is at most the k-th largest logit.
      const int groups = lesser<int64_t>(round_up(4 * k, blockDim.x), kListRoom<Value>);
      for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        Value group_top = -kInfinity<Value>;
#pragma unroll 8
        for (int64_t strand = group; strand < strands_; strand += groups) {
          group_top = greater(group_top, __ldg(surveyed_.strand_tops + strand));
        }
        list_[group] = group_top;
      }
      __syncthreads();
      bound = kth_largest(row_over(list_, groups), {kKeepAll, top}, k);
      list_at_least(bound);
    }
    return kth_largest(candidates_, {bound, top}, k);
  }

  // First lists the strands that reach the bound, so that all threads share in reading them.
  __device__ void list_at_least(Value bound) {
    __shared__ uint16_t strands[kStrandsAtOnce];
    __shared__ int strand_count;
    __shared__ int listed;
    const Row& row = surveyed_.source.row;
    int count = 0;
    for (int64_t start = 0; start < strands_ && count <= kListRoom<Value>;
         start += kStrandsAtOnce) {
      __syncthreads();
      if (threadIdx.x == 0) {
        strand_count = 0;
        listed = count;
      }
      __syncthreads();
      const int size = lesser<int64_t>(kStrandsAtOnce, strands_ - start);
#pragma unroll 4
      for (int strand = threadIdx.x; strand < size; strand += blockDim.x) {
        if (__ldg(surveyed_.strand_tops + start + strand) >= bound) {
          strands[atomicAdd(&strand_count, 1)] = strand;
        }
      }
      __syncthreads();
      const int items = strand_count * kStrandLength;
      for (int first = threadIdx.x; first < items; first += kLoadsAtOnce * blockDim.x) {
        Value logits[kLoadsAtOnce];
        row.visit<Value>([&](auto* stored) {
#pragma unroll
          for (int next = 0; next < kLoadsAtOnce; ++next) {
            const int item = first + next * blockDim.x;
            const uint64_t strand = start + strands[item < items ? item / kStrandLength : 0];
            const int64_t index = strand / kStrands * kTile + lane() * kStrands + strand % kStrands;
            const bool exists = item < items && index < row.length;
            logits[next] =
                exists ? Value(read_only(stored + index * row.stride)) : -kInfinity<Value>;
          }
        });
#pragma unroll
        for (const Value logit : logits) {
          const int place = logit >= bound ? atomicAdd(&listed, 1) : kListRoom<Value>;
          if (place < kListRoom<Value>) {
            list_[place] = logit;
          }
        }
      }
      __syncthreads();
      count = listed;
    }
    if (count <= kListRoom<Value>) {
      candidates_ = row_over(list_, count);
    }
  }

  static constexpr int kStrandsAtOnce = 4096;
  static constexpr int kLoadsAtOnce = 4;

  const SurveyedRow<Value>& surveyed_;
  int64_t strands_;
  Row candidates_;
  Value* list_;
};

template <class Value>
__global__ void __launch_bounds__(kThresholdThreads)
    finish_thresholds(const __grid_constant__ ThresholdTask<Value> task) {
  for (int64_t row = blockIdx.x; row < task.rows(); row += gridDim.x) {
    const SurveyedRow<Value> surveyed(task, row);
    Value threshold = -kInfinity<Value>;
    if (!is_valid_total(surveyed.root.sum)) {
      threshold = kNan;
    } else if (surveyed.settings.has_filter(task.sampler.job.length())) {
      Finisher<Value> finisher(surveyed, task.sampler.strands());
      threshold = finisher.threshold(task.nuclei ? task.nuclei + row : nullptr);
    }
    if (threadIdx.x == 0) {
      task.thresholds[row] = threshold;
    }
  }
}

} // namespace

template <class Value>
void find_thresholds(const Checked<LogitsJob>& job, Value* thresholds, Value* strand_tops) {
  ThresholdTask<Value> task(LogitSampler<Value>{job});
  task.thresholds = thresholds;
  task.strand_tops = strand_tops;
  const int64_t rows = task.rows();
  const int64_t tiles = task.levels.tiles(0);
  const bool is_long = job.length() > kListRoom<Value>;
  const Workspace workspace(
      array_of(task.nodes, rows * task.levels.all_tiles()),
      array_of(task.nuclei, is_long && job.may_have_top_p_alone() ? rows : 0));
  launch(survey<Value>, warp_each(rows * tiles, kTileThreads), task);
  sum_levels<LogitSampler<Value>>(task, 1);
  if (task.nuclei) {
    // The upper limit keeps a block's count of members within 32 bits.
    const int64_t even_share = lesser<int64_t>(divide_up(rows * tiles, kNucleusBlocks), 1 << 20);
    task.tiles_per_block = round_up(even_share, kThreads / kWarp);
    const Grid grid = {rows * divide_up(tiles, task.tiles_per_block), kThreads};
    launch(weigh_bins<Value>, grid, task);
    launch(list_crossing_bin<Value>, grid, task);
  }
  const int threads = threads_for(divide_up(job.length(), 8), kThresholdThreads);
  launch(
      finish_thresholds<Value>, {rows, threads, is_long ? kListRoom<Value> * sizeof(Value) : 0},
      task);
}

template void find_thresholds(const Checked<LogitsJob>&, float*, float*);
template void find_thresholds(const Checked<LogitsJob>&, double*, double*);

} // namespace mylib::cuda
