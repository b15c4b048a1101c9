// A block keeps the least entries of a stream, in order, however many are wanted.
#pragma once

#include "cuda/support/block.cuh"
#include "cuda/support/device.h"

namespace mylib::cuda {

// Where each block keeps its list: in shared memory if that fits, or else in the workspace.
template <class Item>
struct ShortlistRoom {
  static constexpr int64_t kMostSharedBytes = 32 << 10;
  // Bounds the lists that lie in the workspace.
  static constexpr int64_t kMostSpillingBlocks = 256;

  int64_t wanted;
  int threads;
  int64_t capacity;
  Item* spilled = nullptr;

  // Between two sorts the list can double, so each entry pays for its share of one.
  ShortlistRoom(int64_t wanted, int threads)
      : wanted(wanted), threads(threads), capacity(2 * wanted + threads) {}

  size_t shared_bytes() const {
    return capacity * sizeof(Item) <= kMostSharedBytes ? capacity * sizeof(Item) : 0;
  }

  Grid grid(int64_t lists) const {
    return {
        shared_bytes() > 0 ? lists : lesser(lists, kMostSpillingBlocks), threads, shared_bytes()};
  }

  int64_t spilled_count(int64_t blocks) const {
    return shared_bytes() > 0 ? 0 : blocks * capacity;
  }
};

// Every thread of the block makes the same calls. An Item has a strict total order.
template <class Item>
class Shortlist {
 public:
  __device__ explicit Shortlist(const ShortlistRoom<Item>& room)
      : items_(
            room.spilled ? room.spilled + blockIdx.x * room.capacity
                         : reinterpret_cast<Item*>(dynamic_shared())),
        wanted_(room.wanted),
        capacity_(room.capacity) {
    __syncthreads();
  }

  // Each thread offers item_at(bit) for the set bits of its own `bits`.
  template <class ItemAt>
  __device__ void offer(unsigned bits, ItemAt item_at) {
    while (__syncthreads_or(bits != 0)) {
      const Item item = bits != 0 ? item_at(__ffs(bits) - 1) : Item{};
      const bool enters = bits != 0 && (!is_full_ || item < last_);
      bits &= bits - 1;
      const Prefix<int> prefix = block_prefix<int>(enters);
      if (enters) {
        items_[count_ + prefix.before] = item;
      }
      count_ += prefix.total;
      if (count_ + blockDim.x > capacity_ || (!is_full_ && count_ >= wanted_)) {
        cut();
      }
    }
  }

  // Sorts the list, and drops all but the wanted ones.
  __device__ __noinline__ void cut() {
    __syncthreads();
    if (wanted_ == 1 && count_ > 0) {
      Item least = items_[0];
      for (int64_t place = threadIdx.x; place < count_; place += blockDim.x) {
        least = lesser(least, items_[place]);
      }
      least = block_reduce(least, least, Least{});
      if (threadIdx.x == 0) {
        items_[0] = least;
      }
      __syncthreads();
    } else {
      sort();
    }
    if (count_ >= wanted_) {
      count_ = wanted_;
      is_full_ = true;
      last_ = items_[wanted_ - 1];
    }
  }

  // Whether an item must come before `last()` to enter.
  __device__ bool is_full() const {
    return is_full_;
  }

  __device__ const Item& last() const {
    return last_;
  }

  __device__ int64_t count() const {
    return count_;
  }

  __device__ const Item& operator[](int64_t place) const {
    return items_[place];
  }

 private:
  // A bitonic network in which every comparison ascends, so missing items need no padding.
  __device__ void sort() {
    for (int64_t size = 2; size < 2 * count_; size *= 2) {
      for (int64_t gap = size / 2; gap > 0; gap /= 2) {
        for (int64_t pair = threadIdx.x;; pair += blockDim.x) {
          const int64_t low = pair + (pair & -gap);
          const int64_t high = low ^ (2 * gap == size ? size - 1 : gap);
          if (low >= count_) {
            break;
          }
          if (high < count_ && items_[high] < items_[low]) {
            const Item moved = items_[low];
            items_[low] = items_[high];
            items_[high] = moved;
          }
        }
        __syncthreads();
      }
    }
  }

  Item* items_;
  int64_t wanted_;
  int64_t capacity_;
  int64_t count_ = 0;
  bool is_full_ = false;
  Item last_ = {};
};

} // namespace mylib::cuda
