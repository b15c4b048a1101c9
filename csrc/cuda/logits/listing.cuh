// The ways in which a block fills its list from a row. A whole block calls each function.
#pragma once

#include "cuda/logits/candidates.cuh"

namespace mylib::cuda {

// A block takes so many lines a turn. One of under kSearchThreads has a thread for each line.
constexpr int kLinesPerThread = 16;
constexpr int kLinesAtOnce = kLinesPerThread * kSearchThreads;
// A queue of lines has the bins' place.
constexpr int kMostLines = kSearchThreads * kBinsPerThread * sizeof(SharedSum) / 2;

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

// Appends the indices of the logits from `least` up in `count` lines, which are numbered from index
// `first` on. One instruction loads kWidth neighbours. The row's length is a multiple of that.
template <int kWidth, int kTurns, class Value, class Stored>
__device__ void list_lines(
    const LogitRow<Value>& row,
    const Stored* stored,
    int64_t first,
    const uint16_t* lines,
    int count,
    Value least,
    int& listed) {
  struct alignas(kWidth * sizeof(Stored)) Pack {
    Stored values[kWidth];
  };
  constexpr int kPacksInLine = kStrands / kWidth;
  constexpr int kLinesInTurn = kSearchThreads / kPacksInLine;
  const int64_t stride = kWidth > 1 ? 1 : row.stored.stride;
  const Stored* from = stored + first * stride;
  const int last = lesser<int64_t>(row.length() - first - kWidth, 1 << 30);
#pragma unroll 1
  for (int start = threadIdx.x / kPacksInLine; start < count; start += kTurns * kLinesInTurn) {
    const auto place_of = [&](int turn) -> int {
      return lines[lesser(start + turn * kLinesInTurn, count - 1)] * kStrands +
          threadIdx.x % kPacksInLine * kWidth;
    };
    // Past the last line or the row's end it reads the last again, which is quicker than a branch.
    Pack packs[kTurns];
    unsigned loaded = 0, found = 0;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int place = place_of(turn);
      packs[turn] = read_input(reinterpret_cast<const Pack*>(from + lesser(place, last) * stride));
      const bool is_there = start + turn * kLinesInTurn < count && place <= last;
      loaded |= is_there ? ((1u << kWidth) - 1) << turn * kWidth : 0;
    }
#pragma unroll
    for (int bit = 0; bit < kTurns * kWidth; ++bit) {
      found |= Value(packs[bit / kWidth].values[bit % kWidth]) >= least ? 1u << bit : 0;
    }
    const auto index_of = [&](unsigned bit) {
      return first + place_of(bit / kWidth) + bit % kWidth;
    };
    found &= loaded;
    for_each_bit(row.mask.data ? found : 0, [&](int bit) {
      found ^= row.mask.allows(index_of(bit)) ? 0 : 1u << bit;
    });
    int place = Candidates<Value>::reserve(listed, found);
    for_each_bit(found, [&](int bit) { Candidates<Value>::set_index(place++, index_of(bit)); });
  }
}

// Lists the logits from `least` up, which is finite, and returns how many there are. It reads only
// the lines that have one, and gives -1 if those or the logits are too many.
template <int kAtOnce, class Value>
__device__ int list_from(
    const LogitRow<Value>& shared_row, const Value* line_tops, Value least, int most_lines) {
  using List = Candidates<Value>;
  const LogitRow<Value> row = {shared_row.stored, shared_row.mask};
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
    row.stored.template visit<Value>([&](auto* stored) {
      constexpr int kWide = 4;
      row.stored.stride == 1 && (uintptr_t(stored) / sizeof *stored | row.length()) % kWide == 0
          ? list_lines<kWide, 2 * kAtOnce>(
                row, stored, first * kStrands, queue, queued, least, listed)
          : list_lines<1, 8>(row, stored, first * kStrands, queue, queued, least, listed);
    });
  }
  __syncthreads();
  const int count = listed <= List::room() ? listed : -1;
  // From the cache. That is quicker than to pick a few out of many registers.
  row.stored.template visit<Value>([&](auto* stored) {
    for_own_places<kAtOnce>(
        count,
        [&](int place) { return read_input(stored + List::index(place) * row.stored.stride); },
        [&](int place, Value logit) { List::logits()[place] = fmax(logit, least); });
  });
  __syncthreads();
  return count;
}

template <class Value>
__device__ __noinline__ int list_many_from(
    const LogitRow<Value>& row, const Value* line_tops, Value least, int most_lines) {
  return list_from<kPlacesAtOnce>(row, line_tops, least, most_lines);
}

} // namespace mylib::cuda
