// The ways in which a block fills its list from a row. A whole block calls each function.
#pragma once

#include "cuda/logits/candidates.cuh"

namespace mylib::cuda {

// A block takes so many lines a turn. One of under kSearchThreads has a thread for each line.
constexpr int kLinesPerThread = 16;
constexpr int kLinesAtOnce = kLinesPerThread * kSearchThreads;
// A queue of lines has the bins' place, less what list_lines may read past its end.
constexpr int kMostLines = kSearchThreads * kBinsPerThread * sizeof(SharedSum) / 2 - 8;

// Calls use(turn, value) for the entries threadIdx.x + turn * kSearchThreads of an array that has
// one for each line, and with -inf past its end. They are all loaded first.
template <class Value, class Use>
__device__ void for_own_lines(const Value* entries, int64_t lines, Use use) {
  const int left = int(lesser<int64_t>(lines, kLinesAtOnce)) - threadIdx.x;
  const Value* own = entries + threadIdx.x;
  Value values[kLinesPerThread];
#pragma unroll
  for (int turn = 0; turn < kLinesPerThread; ++turn) {
    const int place = turn * kSearchThreads;
    values[turn] = place < left ? read_input(own + place) : -kInfinity<Value>;
  }
#pragma unroll
  for (int turn = 0; turn < kLinesPerThread; ++turn) {
    use(turn, values[turn]);
  }
}

// For a row that fits the list.
template <class Value>
__device__ void list_whole_row(const LogitRow<Value>& row) {
  for (int tile = warp_in_block(); tile * kTile < row.length(); tile += warps_in_block()) {
    const Strand<Value> logits = load_strand(row, tile);
    logits.for_each([&](int depth, Value logit) {
      if (const int place = depth * kStrands + lane(); place < logits.size) {
        Candidates<Value>::set(tile * kTile + place, logit, tile * kTile + place);
      }
    });
  }
  __syncthreads();
}

// The largest logit of this thread's group, which is every kSearchThreads-th line.
template <class Value>
__device__ Value top_of_own_group(const Value* line_tops, int64_t lines) {
  Value top = -kInfinity<Value>;
  for (int64_t first = 0; first < lines; first += kLinesAtOnce) {
    for_own_lines(line_tops + first, lines - first, [&](int, Value own) { top = fmax(top, own); });
  }
  return top;
}

// Lists the tops of the groups, or of pairs of them, without indices. Returns how many.
template <class Value>
__device__ int list_group_tops(Value own, bool are_paired) {
  const Value of_pair = fmax(own, from_lane(own, lane() ^ 1));
  __syncthreads();
  if (!are_paired || lane() % 2 == 0) {
    Candidates<Value>::logits()[threadIdx.x >> are_paired] = are_paired ? of_pair : own;
  }
  __syncthreads();
  return kSearchThreads >> are_paired;
}

// Called by a whole warp. Appends the logits from `least` up in at most 32 lines, which are
// numbered from index `first` on. It may read seven more entries of `lines`.
template <class Value>
__device__ void list_lines(
    const LogitRow<Value>& row,
    int64_t first,
    const uint16_t* lines,
    int count,
    Value least,
    int& listed) {
  // Past the row's end it reads the last logit again, which is quicker than to leave a load out.
  const int last = lesser<int64_t>(row.length() - 1 - first - lane(), 1 << 30);
  const int64_t stride = row.stored.stride;
  Strand<Value> logits = {{}, count * kStrands};
  row.stored.template visit<Value>([&](auto* stored) {
    const auto load = [&, own = stored + (first + lane()) * stride](auto step) {
      logits.for_each([&](int depth, Value& logit) {
        logit = read_input(own + lesser(lines[depth] * kStrands, last) * step);
      });
    };
    stride == 1 ? load(1) : load(stride);
  });
  for_each_bit(logits.depths_from(least) & ~0u >> (kStrandLength - count), [&](int depth) {
    const int place = lines[depth] * kStrands;
    if (place <= last && row.mask.allows(first + lane() + place)) {
      Candidates<Value>::append(listed, logits.at(depth), first + lane() + place);
    }
  });
}

// Lists the logits from `least` up, which is finite, and returns how many there are. It reads only
// the lines that have one, and gives -1 if those or the logits are too many.
template <class Value>
__device__ __noinline__ int list_from(
    const LogitRow<Value>& shared_row, const Value* line_tops, Value least, int most_lines) {
  using List = Candidates<Value>;
  const LogitRow<Value> row = {shared_row.stored, shared_row.mask};
  constexpr int kWarps = kSearchThreads / kWarp;
  uint16_t* queue = List::template bins<uint16_t>();
  __shared__ int listed;
  by_first_thread([&] { listed = 0; });
  const int64_t lines = lines_in(row.length());
  int lines_read = 0;
  for (int64_t first = 0; first < lines; first += kLinesAtOnce) {
    unsigned turns = 0;
    for_own_lines(line_tops + first, lines - first, [&](int turn, Value top) {
      turns |= top >= least ? 1u << turn : 0;
    });
    const auto [place, queued] = block_prefix(__popc(turns));
    if ((lines_read += queued) > most_lines) {
      return -1;
    }
    uint16_t* next = queue + place;
    for_each_bit(turns, [&](int turn) { *next++ = turn * kSearchThreads + threadIdx.x; });
    __syncthreads();
    const int share = lesser(kStrandLength, (queued + kWarps - 1) / kWarps);
    for (int start = warp_in_block() * share; start < queued; start += kWarps * share) {
      list_lines(
          row, first * kStrands, queue + start, lesser(share, queued - start), least, listed);
    }
  }
  __syncthreads();
  return listed <= List::room() ? listed : -1;
}

} // namespace mylib::cuda
