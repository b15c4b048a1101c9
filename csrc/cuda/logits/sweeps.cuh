// The passes over a whole row that a search needs when its candidates are too many for a list.
// The blocks of the row's crew share each one. See Note [Crews].
#pragma once

#include "cuda/logits/histogram.cuh"
#include "cuda/logits/measurer.cuh"

namespace mylib::cuda {

// Where a crew of several blocks adds up its findings. A whole block calls each function.
template <class Value>
class Tally {
 public:
  using List = Candidates<Value>;

  // By the leader, before a sweep.
  __device__ __noinline__ void open(SearchProgress& progress) {
    copy_words(&search_state<Value>(), &state_);
    for (int bin = threadIdx.x; bin < List::bin_count(); bin += blockDim.x) {
      bins_[bin] = 0;
    }
    if (threadIdx.x == 0) {
      progress.above = progress.listed = 0;
      members_ = Interval<Value>::empty();
    }
  }

  __device__ void fetch_state() const {
    copy_words(&state_, &search_state<Value>());
  }

  // With the measure above it.
  __device__ void add_list(SearchProgress& progress) {
    const Findings<Value>& own = findings<Value>();
    Atomic64 start = 0;
    if (threadIdx.x == 0) {
      start = atomicAdd(&progress.listed, Atomic64(own.listed));
      atomicAdd(&progress.above, Atomic64{own.above.total()});
    }
    start = from_first_thread(start);
    const int count = int64_t(start) + own.listed <= List::room() ? own.listed : 0;
#pragma unroll 1
    for (int place = threadIdx.x; place < count; place += blockDim.x) {
      logits_[start + place] = List::logits()[place];
      indices_[start + place] = List::index(place);
    }
  }

  __device__ void add_findings(SearchProgress& progress, Sweep sweep) {
    // A histogram has two counts in each.
    for (int bin = threadIdx.x; bin < List::bin_count(); bin += blockDim.x) {
      if (const Atomic64 sum = List::bins()[bin].total(); sum != 0) {
        atomicAdd(&bins_[bin], sum);
      }
    }
    if (sweep == Sweep::kMeasure) {
      if (threadIdx.x == 0) {
        atomicMin(&members_.low, findings<Value>().members.low);
        atomicMax(&members_.high, findings<Value>().members.high);
      }
      add_list(progress);
    }
  }

  // These two are by the leader, after a sweep.
  __device__ void fetch_list(const SearchProgress& progress) const {
    const int listed = lesser<Atomic64>(progress.listed, List::room() + 1);
    if (threadIdx.x == 0) {
      findings<Value>().above = SharedSum::of(progress.above);
      findings<Value>().listed = listed;
    }
    for_own_places<8>(
        listed <= List::room() ? listed : 0,
        [&](int place) {
          return std::pair(read_input(logits_ + place), read_input(indices_ + place));
        },
        [&](int place, auto own) { List::set(place, own.first, own.second); });
    __syncthreads();
  }

  __device__ __noinline__ void fetch_findings(const SearchProgress& progress) const {
    if (threadIdx.x == 0) {
      findings<Value>().members = members_;
    }
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      const int bin = turn * blockDim.x + threadIdx.x;
      List::bins()[bin] = SharedSum::of(bins_[bin]);
    }
    fetch_list(progress);
  }

 private:
  static __device__ void copy_words(const SearchState<Value>* from, SearchState<Value>* to) {
    for (unsigned word = threadIdx.x; word < sizeof *from / sizeof(uint64_t); word += blockDim.x) {
      reinterpret_cast<uint64_t*>(to)[word] = reinterpret_cast<const uint64_t*>(from)[word];
    }
  }

  SearchState<Value> state_;
  Interval<Value> members_;
  Atomic64 bins_[kSearchThreads * kBinsPerThread];
  Value logits_[List::kMostRoom];
  int64_t indices_[List::kMostRoom];
};

// Called by a whole warp. Out of line, since few calls need it.
template <class Value>
__device__ __noinline__ void sum_kept(int64_t tile, Node* nodes) {
  write_node(nodes[tile], sum_leaf(search_state<Value>().source, tile));
}

// One block's part of the state's sweep. Its findings go to the tally, if there is one.
template <class Value>
__device__ __noinline__ void sweep_part(
    int part, int parts, Node* nodes, Tally<Value>* tally, SearchProgress* progress) {
  const SearchState<Value>& state = search_state<Value>();
  const LogitRow<Value>& row = state.source.row;
  Candidates<Value>::clear_bins();
  by_first_thread([] { findings<Value>() = {{}, 0, Interval<Value>::empty()}; });
  const auto for_own_tiles = [&](auto use) {
#pragma unroll 1
    for (int64_t tile = part * warps_in_block() + warp_in_block(); tile * kTile < row.length();
         tile += parts * warps_in_block()) {
      use(tile);
    }
  };
  const auto measure_with = [&](auto measurer) {
    const Binning<Value> binning(state.interval);
    Interval<Value> members = Interval<Value>::empty();
    for_own_tiles([&](int64_t tile) {
      const double sum = measurer.add(tile, nodes[tile].top, [&](Value logit) {
        const auto bits = lesser(Ordered<Value>::of(logit), binning.whole.high);
        members = members.joined({bits, bits});
        Candidates<Value>::bins()[binning.of(bits)].add(state.measure(logit));
      });
      if (lane() == 0) {
        nodes[tile].sum = sum;
      }
    });
    measurer.report();
    findings<Value>().members.join_from_warp(members);
  };
  const Tempering tempering = state.source.tempering;
  switch (state.sweep) {
    case Sweep::kSum:
      for_own_tiles([&](int64_t tile) { sum_kept<Value>(tile, nodes); });
      break;
    case Sweep::kHistogram:
      for_own_tiles([&, histogram = Histogram<Value>(state.interval, state.measure)](int64_t tile) {
        load_strand<Value>({row.stored, row.mask}, tile).for_each([&](int, Value logit) {
          histogram.add(logit);
        });
      });
      break;
    case Sweep::kMeasure:
      !state.measure.is_count&& state.measure.tempering.is_ordinary() && tempering.is_ordinary()
          ? measure_with(Measurer<Value, true>(state.interval, tempering))
          : measure_with(Measurer<Value, false>(state.interval, tempering));
      break;
  }
  __syncthreads();
  if (tally) {
    tally->add_findings(*progress, state.sweep);
  }
}

// The blocks that share a row. After the first step one leads the search, and the others only
// sweep.
template <class Value>
class Sweepers {
 public:
  // `progress` and `tally` are null for a block that works alone.
  __device__ Sweepers(SearchProgress* progress, Tally<Value>* tally, int blocks, Node* nodes)
      : crew_(progress), progress_(progress), tally_(tally), blocks_(blocks), nodes_(nodes) {}

  // Calls open(part), which returns whether it has filled the block's Findings and list. The leader
  // then has them as if it had done every part. Any other block helps until it is dismissed.
  template <class Open>
  __device__ bool lead_or_help(Open open) {
    bool has_list = false;
    const bool leads = crew_.take_parts(blocks_, [&](int part) {
      if (has_list = open(part); has_list && tally_) {
        tally_->add_list(*progress_);
      }
    });
    if (leads && has_list && tally_) {
      tally_->fetch_list(*progress_);
    }
    while (!leads && crew_.wait()) {
      crew_.take_parts(blocks_, [&](int part) {
        tally_->fetch_state();
        sweep_part(part, blocks_, nodes_, tally_, progress_);
      });
    }
    return leads;
  }

  // By the leader, which then has the findings as if it had swept alone.
  __device__ void sweep(Sweep kind, Interval<Value> interval = {}) {
    by_first_thread([&] {
      search_state<Value>().sweep = kind;
      search_state<Value>().interval = interval;
    });
    if (!tally_) {
      return sweep_part(0, 1, nodes_, tally_, progress_);
    }
    tally_->open(*progress_);
    crew_.release();
    if (!crew_.take_parts(
            blocks_, [&](int part) { sweep_part(part, blocks_, nodes_, tally_, progress_); })) {
      crew_.wait_for_parts();
    }
    tally_->fetch_findings(*progress_);
  }

  __device__ int blocks() const {
    return blocks_;
  }

  __device__ void dismiss() const {
    crew_.dismiss();
  }

 private:
  Crew crew_;
  SearchProgress* progress_;
  Tally<Value>* tally_;
  int blocks_;
  Node* nodes_;
};

} // namespace mylib::cuda
