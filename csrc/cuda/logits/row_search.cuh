// One block takes one row through its filters, as far as it can without a round.
#pragma once

#include "cuda/logits/rounds.cuh"

namespace mylib::cuda {

// Every thread of the block makes the same calls, and holds the same state.
template <class Value>
class RowSearch {
 public:
  // `open` and `tally` are null for a row that fits the list, which never needs a round.
  __device__ RowSearch(
      const LogitSampler<Value>& sampler, int64_t row, OpenSearch<Value>* open, Tally<Value>* tally)
      : filters_(sampler.job.filters(row)),
        source_(sampler.unfiltered(row, filters_)),
        strand_tops_(sampler.strand_tops_of(row)),
        strands_(sampler.strands()),
        threshold_(sampler.thresholds + row),
        open_(open),
        tally_(tally),
        state_{.measure = {Search{}, source_.row.length(), 0}} {}

  __device__ __noinline__ void begin(const Levels& levels, const Node* nodes) {
    __shared__ Node root;
    __syncthreads();
    if (warp_in_block() == 0) {
      const Node found = find_root(source_, levels, nodes);
      if (lane() == 0) {
        root = found;
      }
    }
    __syncthreads();
    if (!is_valid_total(root.sum) || !filters_.has_threshold(length())) {
      return close({});
    }
    total_ = root.sum;
    state_.measure.top = root.top;
    state_.chain = FilterChain<Value>(filters_, length(), top());
    if (!open_) {
      for (int index = threadIdx.x; index < length(); index += blockDim.x) {
        list()[index] = source_.row.unfiltered(index);
      }
      __syncthreads();
      listed_ = length();
      listed_from_ = 0;
    }
    advance();
  }

  // After a round.
  __device__ __noinline__ void resume() {
    state_ = *open_;
    const Interval<Value> members = tally_->members;
    const uint64_t listed = tally_->listed;
    const bool was_first = state_.is_first_round;
    const BinCrossing crossing = find_crossing(
        [&](int bin) { return tally_->masses[bin]; },
        [&](uint64_t total) { return state_.needed > 0 ? state_.needed : needed_of(total); });
    state_.is_first_round = false;
    state_.needed = crossing.needed;
    if (crossing.bin < 0) {
      // The first round may have left out the lightest logits.
      if (was_first && state_.interval.low > kept().low) {
        state_.interval = {kept().low, state_.interval.low - 1};
        return wait_for_round();
      }
      answer({-kInfinity<Value>, state_.needed});
      return advance();
    }
    const Interval<Value> bin = Binning<Value>(state_.interval).interval(crossing.bin);
    state_.interval = {greater(bin.low, members.low), lesser(bin.high, members.high)};
    if (state_.interval.low == state_.interval.high) {
      answer({Ordered<Value>::value(state_.interval.low), state_.needed});
    } else if (!was_first && listed <= kListRoom<Value>) {
      answer(select(tally_->list, int(listed), state_.interval, state_.needed, state_.measure));
    } else {
      return wait_for_round();
    }
    advance();
  }

 private:
  using Bits = typename Ordered<Value>::Bits;

  // More strands than this are read by all blocks together.
  static constexpr int kMostStrands = 1024;
  static constexpr int kLoadsAtOnce = 4;

  static __device__ Value* list() {
    return block_list<Value>();
  }

  __device__ int64_t length() const {
    return source_.row.length();
  }

  __device__ Value top() const {
    return state_.measure.top;
  }

  __device__ Value least() const {
    return state_.chain.least_searched();
  }

  __device__ Interval<Value> kept() const {
    return Interval<Value>::between(least(), top());
  }

  __device__ uint64_t needed_of(uint64_t total) const {
    return Masses::needed(state_.search.amount, total + state_.chain.tied_measure(state_.measure));
  }

  __device__ void answer(Crossing<Value> crossing) {
    state_.chain.answer(crossing, state_.measure);
  }

  __device__ __noinline__ void advance() {
    while (true) {
      state_.search = state_.chain.next();
      state_.measure = Measure<Value>(state_.search, length(), top());
      state_.is_first_round = true;
      if (state_.search.kind == Search::kNone) {
        return close(state_.chain.threshold());
      }
      if (state_.search.kind == Search::kTie) {
        const Value value = state_.chain.threshold().value;
        const bool is_first_best = value == top() && state_.search.amount == 1;
        state_.chain.keep_ties_through(
            is_first_best ? first_best() : find_tie(value, state_.search.amount));
      } else if (!(state_.measure.is_count ? search_by_count() : search_by_mass())) {
        return wait_for_round();
      }
    }
  }

  __device__ void close(Threshold<Value> threshold) {
    __syncthreads();
    if (threadIdx.x == 0) {
      *threshold_ = threshold;
      if (open_) {
        open_->is_open = false;
      }
    }
  }

  __device__ void wait_for_round() {
    __syncthreads();
    tally_->clear();
    state_.is_open = true;
    if (threadIdx.x == 0) {
      *open_ = state_;
    }
  }

  __device__ int64_t first_best() const {
    int64_t tile = strands_ / kStrands - 1;
    for (int64_t strand = threadIdx.x; strand < strands_; strand += blockDim.x) {
      tile = strand_tops_[strand] == top() ? lesser(tile, strand / kStrands) : tile;
    }
    tile = block_reduce(tile, kNowhere, Least{});
    int64_t first = kNowhere;
    const int64_t end = lesser(length(), (tile + 1) * kTile);
    for (int64_t index = tile * kTile + threadIdx.x; index < end; index += blockDim.x) {
      first = source_.row.unfiltered(index) == top() ? lesser(first, index) : first;
    }
    return block_reduce(first, kNowhere, Least{});
  }

  // Each warp counts the ties in a tile, and the one whose tile holds the wanted one finds it.
  __device__ __noinline__ int64_t find_tie(Value value, int64_t number) const {
    int64_t found = kNowhere;
    for (int64_t first = 0; first * kStrands < strands_ && number > 0; first += warps_in_block()) {
      const int64_t tile = first + warp_in_block();
      uint32_t depths = 0;
      if (tile * kStrands < strands_ && strand_tops_[tile * kStrands + lane()] >= value) {
        load_strand(source_.row, tile).for_each([&](int depth, Value logit) {
          depths |= uint32_t{logit == value} << depth;
        });
      }
      const Prefix<int> prefix = block_prefix(__popc(depths));
      int64_t left = number - from_lane(prefix.before, 0);
      for (int depth = 0; depth < kStrandLength && left > 0 && number <= prefix.total; ++depth) {
        const unsigned ties = __ballot_sync(kAllLanes, depths >> depth & 1);
        if (depths >> depth & 1 && __popc(ties << (kWarp - 1 - lane())) == left) {
          found = tile * kTile + depth * kStrands + lane();
        }
        left -= __popc(ties);
      }
      number -= prefix.total;
    }
    return block_reduce(found, kNowhere, Least{});
  }

  // These two answer the search from the list, or else set it up for a round and return false.
  __device__ bool search_by_count() {
    state_.needed = state_.search.amount;
    if (listed_from_ > kept().low && state_.needed <= kListRoom<Value>) {
      state_.chain.bound_count(bound_on_kth(state_.needed));
      // With the ties at the bound, a later search may need no other list.
      if (!list_from(Ordered<Value>::of(state_.chain.threshold().value))) {
        list_from(kept().low);
      }
    }
    state_.interval = kept();
    return (listed_from_ <= kept().low || least() > top()) && select_listed();
  }

  __device__ bool search_by_mass() {
    const Measure<Value>& measure = state_.measure;
    const bool is_listed = least() > top() || listed_from_ <= kept().low + (measure(least()) == 0);
    state_.interval = kept();
    state_.needed = 0;
    if (state_.search.kind == Search::kMassOfRow) {
      state_.needed = Masses::needed(state_.search.amount, total_ * measure.masses.unit);
      if (!is_listed) {
        const double octaves = Masses::octaves_to_tail(length(), state_.search.amount, total_);
        const Value light = measure.tempering.logit_below(top(), octaves);
        state_.interval = Interval<Value>::between(greater(least(), light), top());
      }
    } else if (is_listed) {
      uint64_t total = 0;
      for_each_within(list(), listed_, kept(), [&](Value logit, Bits) { total += measure(logit); });
      state_.needed = needed_of(block_reduce<uint64_t>(total, 0, Sum{}));
    }
    return is_listed && select_listed();
  }

  __device__ bool select_listed() {
    answer(select(list(), listed_, state_.interval, state_.needed, state_.measure));
    return true;
  }

  // The k-th largest top of any disjoint groups is at most the k-th largest logit.
  __device__ Value bound_on_kth(int k) {
    const int groups = lesser<int64_t>(round_up(4 * k, blockDim.x), kListRoom<Value>);
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
      Value group_top = -kInfinity<Value>;
#pragma unroll 8
      for (int64_t strand = group; strand < strands_; strand += groups) {
        group_top = greater(group_top, strand_tops_[strand]);
      }
      list()[group] = group_top;
    }
    __syncthreads();
    listed_ = 0;
    listed_from_ = ~Bits{0};
    return select(list(), groups, kept(), k, state_.measure).value;
  }

  // Lists the logits from `bound` up, if they fit. It first lists the strands that reach the bound,
  // so that all threads share in reading them.
  __device__ __noinline__ bool list_from(Bits bound) {
    __shared__ int64_t strands[kMostStrands];
    __shared__ Atomic64 strand_count;
    __shared__ int listed;
    __syncthreads();
    if (threadIdx.x == 0) {
      strand_count = 0;
      listed = 0;
    }
    __syncthreads();
    bool is_full = false;
#pragma unroll 4
    for (int64_t strand = threadIdx.x; strand < strands_; strand += blockDim.x) {
      if (Ordered<Value>::of(strand_tops_[strand]) >= bound && !is_full) {
        const Atomic64 place = atomicAdd(&strand_count, 1);
        is_full = place >= kMostStrands;
        if (!is_full) {
          strands[place] = strand;
        }
      }
    }
    if (__syncthreads_or(is_full)) {
      return false;
    }
    const int items = strand_count * kStrandLength;
    for (int first = threadIdx.x; first < items; first += kLoadsAtOnce * blockDim.x) {
      Value logits[kLoadsAtOnce];
#pragma unroll
      for (int next = 0; next < kLoadsAtOnce; ++next) {
        const int item = first + next * blockDim.x;
        const uint64_t strand = strands[item < items ? item / kStrandLength : 0];
        const int64_t index = strand / kStrands * kTile + lane() * kStrands + strand % kStrands;
        logits[next] =
            item < items && index < length() ? source_.row.unfiltered(index) : -kInfinity<Value>;
      }
#pragma unroll
      for (const Value logit : logits) {
        const int place =
            Ordered<Value>::of(logit) >= bound ? atomicAdd(&listed, 1) : kListRoom<Value>;
        if (place < kListRoom<Value>) {
          list()[place] = logit;
        }
      }
    }
    __syncthreads();
    if (listed > kListRoom<Value>) {
      return false;
    }
    listed_ = listed;
    listed_from_ = bound;
    return true;
  }

  Filters filters_;
  LogitSource<Value> source_;
  const Value* strand_tops_;
  int64_t strands_;
  Threshold<Value>* threshold_;
  OpenSearch<Value>* open_;
  Tally<Value>* tally_;
  OpenSearch<Value> state_;
  double total_ = 0;
  // The list holds every logit from these bits up.
  Bits listed_from_ = ~Bits{0};
  int listed_ = 0;
};

} // namespace mylib::cuda
