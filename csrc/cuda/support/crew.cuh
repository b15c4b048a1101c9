// Blocks that take a job through several steps in one launch.
//
// Note [Crews]
// A barrier across blocks needs them all resident at once, and beside another stream's kernel that
// can deadlock. So a step's parts belong to no block: each goes to whichever block draws its ticket
// from a counter. A block then only ever waits for blocks that hold a ticket, and those are
// running. One block alone would do all the parts, and a block that starts late finds none left.
#pragma once

#include "cuda/support/block.cuh"

namespace mylib::cuda {

// These three order the calling thread's accesses, and so its block's up to a barrier.
__device__ inline Atomic64 increment_in_order(Atomic64* counter) {
#ifdef __CUDACC__
  Atomic64 old;
  asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], 1;" : "=l"(old) : "l"(counter) : "memory");
  return old;
#else
  return atomicAdd(counter, 1);
#endif
}

__device__ inline void store_release(Atomic64* flag, Atomic64 value) {
#ifdef __CUDACC__
  asm volatile("st.release.gpu.u64 [%0], %1;" : : "l"(flag), "l"(value) : "memory");
#else
  *flag = value;
#endif
}

// Waits until the counter gets to `least`, and returns it. Only the last load is in order, since
// that empties the cache, which a working block may share.
__device__ inline Atomic64 await_count(const Atomic64* counter, Atomic64 least) {
  Atomic64 value;
#ifdef __CUDACC__
  const auto load = [&] {
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(counter) : "memory");
  };
  for (load(); value < least; load()) {
    __nanosleep(32);
  }
  asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(counter) : "memory");
#else
  if (value = *counter; value < least) {
    __nanosleep(32);
  }
#endif
  return value;
}

// Called by a whole block, when it has done one of `parts` parts. The last block gets true, and
// sees what all the others wrote. `finished` starts as 0.
__device__ inline bool is_last_to_finish(Atomic64* finished, uint64_t parts) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 && increment_in_order(finished) + 1 == parts);
}

// How the parts of a job went, which blocks take once each. Starts as zeros.
struct Outcome {
  Atomic64 finished;
  unsigned worst;

  // As is_last_to_finish. `worst` is then the greatest of all the threads' grades.
  __device__ bool is_last_with(unsigned grade, uint64_t parts) {
    if (grade = warp_reduce(grade, Greatest{}); grade > 0 && lane() == 0) {
      atomicMax(&worst, grade);
    }
    return is_last_to_finish(&finished, parts);
  }
};

// Starts as zeros. Each counts through all the steps.
struct Progress {
  Atomic64 tickets;
  Atomic64 finished;
  Atomic64 released;
};

// Every thread of every block makes the same calls. After each step one block leads, which may
// work on alone and must then call `release` or `dismiss`. The other blocks call `wait`.
class Crew {
 public:
  // Null for a block that works alone.
  __device__ explicit Crew(Progress* progress) : progress_(progress) {
    draw_ticket();
  }

  __device__ bool is_alone() const {
    return !progress_;
  }

  // Calls work(part) for some of the parts, of which there is at least one. Returns whether this
  // block finished the last, and so can lead.
  template <class Work>
  __device__ bool take_parts(int parts, Work work) {
    const uint64_t first = end_;
    end_ += parts;
    parts_ += parts;
    bool leads = is_alone();
    for (int turn = 0;; ++turn) {
      const uint64_t part = is_alone() ? turn : from_first_thread(ticket_) - first;
      if (part >= uint64_t(parts)) {
        break;
      }
      work(int(part));
      draw_ticket();
      leads = is_alone() || is_last_to_finish(&progress_->finished, parts_);
    }
    __syncthreads();
    return leads;
  }

  // For a block that is to lead whoever finishes the last part.
  __device__ void wait_for_parts() const {
    if (threadIdx.x == 0) {
      await_count(&progress_->finished, parts_);
    }
    __syncthreads();
  }

  __device__ void release() const {
    __syncthreads();
    if (!is_alone() && threadIdx.x == 0) {
      store_release(&progress_->released, end_);
    }
  }

  // Tells the others that there is no further step.
  __device__ void dismiss() const {
    if (!is_alone() && threadIdx.x == 0) {
      atomicExch(&progress_->released, kDismissed);
    }
  }

  // Returns false if the crew was dismissed.
  __device__ bool wait() const {
    return !__syncthreads_or(
        threadIdx.x == 0 && await_count(&progress_->released, end_) == kDismissed);
  }

  // A whole step: calls work(first, step) so that the calls cover `count` items of a thread each.
  template <class Work>
  __device__ void share(int64_t count, Work work) {
    const int parts = is_alone() ? 1 : lesser<int64_t>(gridDim.x, divide_up(count, blockDim.x));
    if (count == 0) {
      return;
    }
    const bool leads = take_parts(parts, [&](int part) {
      work(int64_t{part} * blockDim.x + threadIdx.x, int64_t{parts} * blockDim.x);
    });
    leads ? release() : void(wait());
  }

 private:
  static constexpr Atomic64 kDismissed = ~Atomic64{0};

  __device__ void draw_ticket() {
    if (!is_alone() && threadIdx.x == 0) {
      ticket_ = atomicAdd(&progress_->tickets, 1);
    }
  }

  Progress* progress_;
  // Only the first thread's counts.
  uint64_t ticket_ = 0;
  // The tickets and the parts of all the steps so far.
  uint64_t end_ = 0;
  uint64_t parts_ = 0;
};

} // namespace mylib::cuda
