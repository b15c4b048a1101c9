// The passes over a whole row that a search needs when its candidates are too many for a list.
// The blocks of the row's crew share each one. See Note [Crews].
#pragma once

#include "cuda/logits/histogram.cuh"

namespace mylib::cuda {

// What a sweep finds, beside the block's bins and list.
template <class Value>
struct Findings {
  SharedSum above;
  int listed;
  Interval<Value> members;
};

template <class Value>
__device__ Findings<Value>& findings() {
  return shared_object<Findings<Value>>();
}

// Where a crew of several blocks adds up its findings. A whole block calls each function.
template <class Value>
class Tally {
 public:
  using List = Candidates<Value>;

  // By the leader, before a sweep.
  __device__ __noinline__ void open() {
    copy_words(&search_state<Value>(), &state_);
    for (int bin = threadIdx.x; bin < List::bin_count(); bin += blockDim.x) {
      bins_[bin] = 0;
    }
    if (threadIdx.x == 0) {
      above_ = listed_ = 0;
      members_ = Interval<Value>::empty();
    }
  }

  __device__ void fetch_state() const {
    copy_words(&state_, &search_state<Value>());
  }

  __device__ void add_findings(Sweep sweep) {
    const Findings<Value>& own = findings<Value>();
    Atomic64 start = 0;
    if (threadIdx.x == 0 && sweep == Sweep::kMeasure) {
      start = atomicAdd(&listed_, Atomic64(own.listed));
      atomicAdd(&above_, Atomic64{own.above.total()});
      atomicMin(&members_.low, own.members.low);
      atomicMax(&members_.high, own.members.high);
    }
    // A histogram has two counts in each.
    for (int bin = threadIdx.x; bin < List::bin_count(); bin += blockDim.x) {
      if (const Atomic64 sum = List::bins()[bin].total(); sum != 0) {
        atomicAdd(&bins_[bin], sum);
      }
    }
    if (sweep == Sweep::kMeasure) {
      start = from_first_thread(start);
      for (int place = threadIdx.x;
           place < own.listed && int64_t(start) + own.listed <= List::room(); place += blockDim.x) {
        logits_[start + place] = List::logits()[place];
        indices_[start + place] = List::index(place);
      }
    }
  }

  // By the leader, after a sweep.
  __device__ __noinline__ void fetch_findings() const {
    const int listed = lesser<Atomic64>(listed_, List::room() + 1);
    if (threadIdx.x == 0) {
      findings<Value>() = {SharedSum::of(above_), listed, members_};
    }
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      const int bin = turn * blockDim.x + threadIdx.x;
      List::bins()[bin] = SharedSum::of(bins_[bin]);
    }
    const int count = listed <= List::room() ? listed : 0;
#pragma unroll 8
    for (int place = threadIdx.x; place < count; place += blockDim.x) {
      List::set(place, logits_[place], indices_[place]);
    }
    __syncthreads();
  }

 private:
  static __device__ void copy_words(const SearchState<Value>* from, SearchState<Value>* to) {
    for (unsigned word = threadIdx.x; word < sizeof *from / sizeof(uint64_t); word += blockDim.x) {
      reinterpret_cast<uint64_t*>(to)[word] = reinterpret_cast<const uint64_t*>(from)[word];
    }
  }

  SearchState<Value> state_;
  Atomic64 above_;
  Atomic64 listed_;
  Interval<Value> members_;
  Atomic64 bins_[kSearchThreads * kBinsPerThread];
  Value logits_[List::kMostRoom];
  int64_t indices_[List::kMostRoom];
};

// One thread's part of a sweep that measures.
template <class Value>
class Measurer {
 public:
  // Called by a whole warp.
  __device__ void add(const Strand<Value>& logits, int64_t tile, Node& node) {
    const SearchState<Value>& state = search_state<Value>();
    const Value tile_top = node.top;
    const Binning<Value> binning(state.interval);
    const Measure<Value> measure_of = state.measure;
    const Tempering tempering = state.source.tempering;
    RunningSum<float> weights;
    const Row strand = state.source.row.stored.part(tile * kTile + lane(), 0);
    // Those are mostly few, and reading them again from the cache keeps this loop short.
    for_each_bit(logits.depths_from(Ordered<Value>::value(binning.whole.low)), [&](int depth) {
      const Value logit = strand.visit<Value>([&](auto* stored) {
        return Value(read_input(stored + depth * kStrands * strand.stride));
      });
      const auto bits = Ordered<Value>::of(logit);
      const uint64_t measure = measure_of(logit);
      if (bits > binning.whole.high) {
        above_ += measure;
        weights.add(shared_exp2(tempering.exponent(logit, tile_top)));
      } else if (bits >= binning.whole.low) {
        members_ = members_.joined({bits, bits});
        Candidates<Value>::bins()[binning.of(bits)].add(measure);
        const int64_t index = tile * kTile + depth * kStrands + lane();
        has_room_ = has_room_ && Candidates<Value>::append(findings<Value>().listed, logit, index);
      }
    });
    const double sum = warp_reduce(weights.value(), Sum{});
    if (lane() == 0) {
      node.sum = sum;
    }
  }

  // Called by a whole warp.
  __device__ void report() const {
    Findings<Value>& found = findings<Value>();
    const uint64_t above = warp_reduce(above_, Sum{});
    if (lane() == 0) {
      found.above.add(above);
    }
    found.members.join_from_warp(members_);
  }

 private:
  uint64_t above_ = 0;
  Interval<Value> members_ = Interval<Value>::empty();
  bool has_room_ = true;
};

// Called by a whole warp. Out of line, since few calls need it.
template <class Value>
__device__ __noinline__ void sum_kept(int64_t tile, Node* nodes) {
  write_node(nodes[tile], sum_leaf(search_state<Value>().source, tile));
}

// One block's part of the state's sweep. Its findings go to the tally, if there is one.
template <class Value>
__device__ __noinline__ void sweep_part(int part, int parts, Node* nodes, Tally<Value>* tally) {
  const SearchState<Value>& state = search_state<Value>();
  const LogitRow<Value>& row = state.source.row;
  Candidates<Value>::clear_bins();
  by_first_thread([] { findings<Value>() = {{}, 0, Interval<Value>::empty()}; });
  Measurer<Value> measurer;
  for (int64_t tile = part * warps_in_block() + warp_in_block(); tile * kTile < row.length();
       tile += parts * warps_in_block()) {
    if (state.sweep == Sweep::kSum) {
      sum_kept<Value>(tile, nodes);
      continue;
    }
    const Strand<Value> logits = load_strand<Value>({row.stored, row.mask}, tile);
    if (state.sweep == Sweep::kHistogram) {
      const Histogram<Value> histogram(state.interval);
      logits.for_each([&](int, Value logit) { histogram.add(logit); });
    } else {
      measurer.add(logits, tile, nodes[tile]);
    }
  }
  if (state.sweep == Sweep::kMeasure) {
    measurer.report();
  }
  __syncthreads();
  if (tally) {
    tally->add_findings(state.sweep);
  }
}

// The blocks that share a row. The first to start leads the search, and the others only sweep.
template <class Value>
class Sweepers {
 public:
  // `progress` and `tally` are null for a block that works alone.
  __device__ Sweepers(Progress* progress, Tally<Value>* tally, int blocks, Node* nodes)
      : crew_(progress), tally_(tally), blocks_(blocks), nodes_(nodes) {}

  // Returns whether this block leads. Any other helps until it is dismissed.
  __device__ bool lead_or_help() {
    const bool leads = crew_.take_lead();
    while (!leads && crew_.wait()) {
      crew_.take_parts(blocks_, [&](int part) {
        tally_->fetch_state();
        sweep_part(part, blocks_, nodes_, tally_);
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
      return sweep_part(0, 1, nodes_, tally_);
    }
    tally_->open();
    crew_.release();
    if (!crew_.take_parts(blocks_, [&](int part) { sweep_part(part, blocks_, nodes_, tally_); })) {
      crew_.wait_for_parts();
    }
    tally_->fetch_findings();
  }

  __device__ int blocks() const {
    return blocks_;
  }

  __device__ void dismiss() const {
    crew_.dismiss();
  }

 private:
  Crew crew_;
  Tally<Value>* tally_;
  int blocks_;
  Node* nodes_;
};

} // namespace mylib::cuda
