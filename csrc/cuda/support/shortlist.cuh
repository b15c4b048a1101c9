// A block keeps the least entries of a stream, in order, however many are wanted.
#pragma once

#include "cuda/support/grid.cuh"
#include "cuda/support/launcher.cuh"

namespace mylib::cuda {

// Where each block keeps its list: in shared memory if that fits, or else in the workspace.
template <class Item>
struct ShortlistRoom {
  static constexpr int64_t kMostSharedBytes = 32 << 10;
  // Bounds the lists that lie in the workspace.
  static constexpr int64_t kMostSpillingBlocks = 256;

  int64_t wanted;
  int64_t capacity;
  Grid grid;
  Item* spilled = nullptr;

  // For a launch of up to `blocks`. Between two sorts the list can double, so each entry pays for
  // its share of one.
  ShortlistRoom(Launcher& launcher, int64_t wanted, int64_t blocks, int threads)
      : wanted(wanted), capacity(2 * wanted + threads), grid{blocks, threads} {
    if (capacity * sizeof(Item) <= kMostSharedBytes) {
      grid.shared_bytes = capacity * sizeof(Item);
    } else {
      grid.blocks = lesser(blocks, kMostSpillingBlocks);
      spilled = launcher.array<Item>(grid.blocks * capacity);
    }
  }
};

// Called by a whole block, between barriers. An Item has a strict total order.
template <class Item>
__device__ __noinline__ void sort_items(Item* items, int64_t count) {
  constexpr int kMostToRank = 128;
  if (count <= lesser<int>(kMostToRank, blockDim.x)) {
    Item own;
    int rank = 0;
    if (threadIdx.x < count) {
      own = items[threadIdx.x];
#pragma unroll 4
      for (int other = 0; other < int(count); ++other) {
        rank += items[other] < own;
      }
    }
    __syncthreads();
    if (threadIdx.x < count) {
      items[rank] = own;
    }
    return;
  }
  // A bitonic network in which every comparison ascends, so missing items need no padding.
  for (int64_t size = 2; size < 2 * count; size *= 2) {
    for (int64_t gap = size / 2; gap > 0; gap /= 2) {
      for (int64_t pair = threadIdx.x;; pair += blockDim.x) {
        const int64_t low = pair + (pair & -gap);
        const int64_t high = low ^ (2 * gap == size ? size - 1 : gap);
        if (low >= count) {
          break;
        }
        if (high < count && items[high] < items[low]) {
          const Item moved = items[low];
          items[low] = items[high];
          items[high] = moved;
        }
      }
      __syncthreads();
    }
  }
}

// Every thread of the block makes the same calls.
template <class Item>
class Shortlist {
 public:
  __device__ explicit Shortlist(const ShortlistRoom<Item>& room)
      : items_(
            room.spilled ? room.spilled + blockIdx.x * room.capacity
                         : reinterpret_cast<Item*>(dynamic_shared())),
        wanted_(room.wanted),
        capacity_(room.capacity) {
    by_first_thread([] { unsorted() = 0; });
  }

  // Offers `count` items. make(number, item) writes one, or returns false if there is none.
  template <class Make>
  __device__ void offer(int64_t count, Make make) {
    for (int64_t first = 0; first < count; first += blockDim.x) {
      Item item;
      const bool enters = first + threadIdx.x < count && make(first + threadIdx.x, item) &&
          (!is_full() || item < last());
      if (enters) {
        items_[sorted_ + atomicAdd(&unsorted(), 1)] = item;
      }
      count_ += __syncthreads_count(enters);
      if (count_ + blockDim.x > capacity_ || (!is_full() && count_ >= wanted_)) {
        cut();
      }
    }
  }

  // Each thread names index_of(bit) for the set bits of its own `bits`, and those are offered. They
  // are gathered first, since they are mostly few and an item takes long to make.
  template <class IndexOf, class Make>
  __device__ void nominate(unsigned bits, IndexOf index_of, Make make) {
    __shared__ int64_t nominees[kMaxRaceThreads];
    __shared__ unsigned taken;
    while (__syncthreads_or(bits != 0)) {
      by_first_thread([&] { taken = 0; });
      for (unsigned place; bits != 0 && (place = atomicAdd(&taken, 1)) < blockDim.x;) {
        nominees[place] = index_of(__ffs(bits) - 1);
        bits &= bits - 1;
      }
      __syncthreads();
      offer(lesser(taken, blockDim.x), [&](int64_t place, Item& item) {
        return make(nominees[place], item);
      });
    }
  }

  // Sorts the list, and drops all but the wanted ones.
  __device__ void cut() {
    if (count_ > sorted_) {
      sort_items(items_, count_);
      by_first_thread([] { unsorted() = 0; });
      sorted_ = count_ = lesser(count_, wanted_);
    }
  }

  // Whether an item must come before `last()` to enter.
  __device__ bool is_full() const {
    return sorted_ == wanted_;
  }

  __device__ const Item& last() const {
    return items_[wanted_ - 1];
  }

  __device__ int64_t wanted() const {
    return wanted_;
  }

  __device__ int64_t count() const {
    return count_;
  }

  __device__ const Item& operator[](int64_t place) const {
    return items_[place];
  }

 private:
  // Hands out the places after the sorted items.
  static __device__ unsigned& unsorted() {
    __shared__ unsigned count;
    return count;
  }

  Item* items_;
  int64_t wanted_;
  int64_t capacity_;
  int64_t count_ = 0;
  int64_t sorted_ = 0;
};

// The lists that several blocks made of one row's parts, for one block to merge.
template <class Item>
struct PartialLists {
  Item* items;
  int64_t* counts;

  PartialLists(Launcher& launcher, int64_t lists, int64_t wanted)
      : items(launcher.array<Item>(lists * wanted)), counts(launcher.array<int64_t>(lists)) {}

  __device__ void save(int64_t number, const Shortlist<Item>& list) const {
    for (int64_t place = threadIdx.x; place < list.count(); place += blockDim.x) {
      items[number * list.wanted() + place] = list[place];
    }
    if (threadIdx.x == 0) {
      counts[number] = list.count();
    }
  }

  // The lists' best items fill the list first, so that the later ones mostly fail to enter.
  __device__ void merge(int64_t first, int64_t lists, Shortlist<Item>& list) const {
    const int64_t best = divide_up(list.wanted(), lists);
#pragma unroll 1
    for (int64_t from = 0, end = best; from < end; from = std::exchange(end, list.wanted())) {
      list.offer((end - from) * lists, [&](int64_t number, Item& item) {
        const Part part(number, lists);
        const int64_t own = first + part.number;
        const bool is_there = from + part.row < counts[own];
        if (is_there) {
          item = items[own * list.wanted() + from + part.row];
        }
        return is_there;
      });
    }
    list.cut();
  }
};

} // namespace mylib::cuda
