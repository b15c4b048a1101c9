// The passes over a whole row that a search needs when its candidates are too many for a list.
// The blocks of the row's crew share each one. See Note [Crews].
#pragma once

#include "cuda/logits/histogram.cuh"

namespace mylib::cuda {

// What a sweep finds, beside the block's bins and list.
template <class Value>
struct Findings {
  SharedSum above;
  // Of all the kept logits, where `needed` is not known yet.
  SharedSum total;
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
  __device__ void open() {
    copy_words(&search_state<Value>(), &state_);
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      bins_[turn * blockDim.x + threadIdx.x] = 0;
    }
    if (threadIdx.x == 0) {
      above_ = total_ = listed_ = 0;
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
      atomicAdd(&total_, Atomic64{own.total.total()});
      atomicMin(&members_.low, own.members.low);
      atomicMax(&members_.high, own.members.high);
    }
    // A histogram has two counts in each.
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      const int bin = turn * blockDim.x + threadIdx.x;
      if (const Atomic64 sum = List::bins()[bin].total(); sum != 0) {
        atomicAdd(&bins_[bin], sum);
      }
    }
    if (sweep == Sweep::kMeasure) {
      start = from_first_thread(start);
      for (int place = threadIdx.x;
           place < own.listed && int64_t(start) + own.listed <= List::room(); place += blockDim.x) {
        logits_[start + place] = List::logits()[place];
        indices_[start + place] = List::indices()[place];
      }
    }
  }

  // By the leader, after a sweep. It then has the findings as if it had swept alone.
  __device__ void fetch_findings() const {
    const int listed = lesser<Atomic64>(listed_, List::room() + 1);
    if (threadIdx.x == 0) {
      findings<Value>() = {SharedSum::of(above_), SharedSum::of(total_), listed, members_};
    }
#pragma unroll
    for (int turn = 0; turn < kBinsPerThread; ++turn) {
      const int bin = turn * blockDim.x + threadIdx.x;
      List::bins()[bin] = SharedSum::of(bins_[bin]);
    }
    for (int place = threadIdx.x; place < listed && listed <= List::room(); place += blockDim.x) {
      List::logits()[place] = logits_[place];
      List::indices()[place] = indices_[place];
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
  Atomic64 total_;
  Atomic64 listed_;
  Interval<Value> members_;
  Atomic64 bins_[kRowThreads * kBinsPerThread];
  Value logits_[kRowThreads * kCandidatesPerThread];
  int64_t indices_[kRowThreads * kCandidatesPerThread];
};

// One thread's part of a sweep that measures.
template <class Value>
class Measurer {
 public:
  // Called by a whole warp.
  __device__ void add(const Strand<Value>& logits, int64_t tile, Node& node) {
    const SearchState<Value>& state = search_state<Value>();
    const Value least =
        Ordered<Value>::value(state.needed > 0 ? state.interval.low : state.kept.low);
    const Value tile_top = node.top;
    unsigned depths = 0;
    logits.for_each([&](int depth, Value logit) { depths |= logit >= least ? 1u << depth : 0; });
    const Binning<Value> binning(state.interval);
    const Row strand = state.source.row.stored.part(tile * kTile + lane(), 0);
    const Interval<Value> kept = state.kept;
    const Measure<Value> measure_of = state.measure;
    const Tempering tempering = state.source.tempering;
    RunningSum<float> weights;
    // Those are mostly few, and reading them again from the cache keeps this loop short.
    for (; depths != 0; depths &= depths - 1) {
      const int place = (__ffs(depths) - 1) * kStrands;
      const Value logit = strand.visit<Value>(
          [&](auto* stored) { return Value(read_input(stored + place * strand.stride)); });
      const auto bits = Ordered<Value>::of(logit);
      const uint64_t measure = kept.holds(bits) ? measure_of(logit) : 0;
      total_ += measure;
      if (bits > binning.whole.high) {
        above_ += measure;
        weights.add(shared_exp2(tempering.exponent(logit, tile_top)));
      } else if (bits >= binning.whole.low) {
        members_ = members_.joined({bits, bits});
        Candidates<Value>::bins()[binning.of(bits)].add(measure);
        has_room_ = has_room_ &&
            Candidates<Value>::append(
                        findings<Value>().listed, logit, tile * kTile + lane() + place);
      }
    }
    const double sum = warp_reduce(weights.value(), Sum{});
    if (lane() == 0) {
      node.sum = sum;
    }
  }

  // Called by a whole warp.
  __device__ void report() const {
    Findings<Value>& found = findings<Value>();
    const uint64_t above = warp_reduce(above_, Sum{});
    const uint64_t total = warp_reduce(total_, Sum{});
    if (lane() == 0) {
      found.above.add(above);
      found.total.add(total);
    }
    found.members.join_from_warp(members_);
  }

 private:
  uint64_t above_ = 0;
  uint64_t total_ = 0;
  Interval<Value> members_ = Interval<Value>::empty();
  bool has_room_ = true;
};

// Called by a whole warp. Out of line, since few calls need it.
template <class Value>
__device__ __noinline__ void sum_kept(int64_t tile, Node* nodes) {
  const Node node = sum_leaf(search_state<Value>().source, tile);
  if (lane() == 0) {
    nodes[tile] = node;
  }
}

// One block's part of the state's sweep. The findings are complete after it.
template <class Value>
__device__ void sweep_part(int part, int parts, Node* nodes) {
  const SearchState<Value>& state = search_state<Value>();
  Candidates<Value>::clear_bins();
  by_first_thread([] { findings<Value>() = {{}, {}, 0, Interval<Value>::empty()}; });
  Measurer<Value> measurer;
  for (int64_t tile = part * warps_in_block() + warp_in_block();
       tile * kTile < state.source.row.length(); tile += parts * warps_in_block()) {
    if (state.sweep == Sweep::kSum) {
      sum_kept<Value>(tile, nodes);
      continue;
    }
    const LogitRow<Value>& row = state.source.row;
    const Strand<Value> logits = load_strand<Value>({row.stored, row.mask}, tile);
    state.sweep == Sweep::kHistogram ? count_strand(logits)
                                     : measurer.add(logits, tile, nodes[tile]);
  }
  if (state.sweep == Sweep::kMeasure) {
    measurer.report();
  }
  __syncthreads();
}

} // namespace mylib::cuda
