// Deals with bad rows on the device. See Note [Detect, then explain].
#pragma once

#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <stdexcept>

#include "core/jobs/job.h"
#include "cuda/support/block.cuh"
#include "cuda/support/launcher.cuh"

namespace mylib::cuda {

// Starts as zeros.
struct Report {
  Atomic64 inverted_first_bad_row;
  Fault fault;
};

template <class Job>
struct Checked : Job {
  // Only for on_invalid="raise".
  Report* report;
};

// Lets one bad row speak for the launch. Its assert ends the context, so this is never reset.
static __device__ int has_spoken;

// Called by a whole warp, of which lane 0 gets the fault.
template <class Job>
__device__ Fault find_fault(const Job& job, int64_t row) {
  constexpr int64_t kStretch = 4096;
  Inspection inspection;
  const int64_t length = from_lane(entries_in(job, row), 0);
  for (int64_t start = 0; start < length; start += kStretch) {
    inspect_entries(job, row, start + lane(), lesser(start + kStretch, length), kWarp, inspection);
    if (__any_sync(kAllLanes, inspection.first_bad != kNowhere)) {
      break;
    }
  }
  inspection.first_bad = warp_reduce(inspection.first_bad, Least{});
  inspection.drawable = warp_reduce(inspection.drawable, Sum{});
  return lane() == 0 ? job.explain(row, inspection) : Fault{};
}

struct Printer {
  __device__ Printer& operator<<(const char* text) {
    printf("%s", text);
    return *this;
  }

  __device__ Printer& operator<<(int64_t integer) {
    printf("%lld", static_cast<long long>(integer));
    return *this;
  }

  __device__ Printer& operator<<(double value) {
    printf("%.9g", value);
    return *this;
  }
};

static __device__ __noinline__ void assert_on(Fault fault) {
  Printer printer;
  describe(fault, printer << headline(fault) << ": ") << "\n";
  __assert_fail(headline(fault), __FILE__, __LINE__, "torch_multinomial");
}

// Called by a whole warp. Out of line, to keep the rare path out of the kernels' hot code.
template <class Job>
__device__ __noinline__ void reject(const Checked<Job>& job, int64_t row) {
  if (job.on_invalid == OnInvalid::kMask) {
    mask_columns(job, row, lane(), kWarp);
  } else if (job.on_invalid == OnInvalid::kRaise) {
    if (lane() == 0) {
      atomicMax(&job.report->inverted_first_bad_row, ~Atomic64(row));
    }
  } else if (__any_sync(kAllLanes, lane() == 0 && atomicExch(&has_spoken, 1) == 0)) {
    const Fault fault = find_fault(job, row);
    if (lane() == 0) {
      assert_on(fault);
    }
  }
}

// Called by a whole block.
template <class Job>
__device__ void reject_by_block(const Checked<Job>& job, int64_t row) {
  if (warp_in_block() == 0) {
    reject(job, row);
  }
}

// Called by a whole warp whose lanes have rows of their own, in rising order, and have masked the
// bad ones. Only the first that is to be reported is.
template <class Job>
__device__ void report_first(const Checked<Job>& job, int64_t row, bool is_reported) {
  if (const unsigned lanes = __ballot_sync(kAllLanes, is_reported)) {
    reject(job, from_lane(row, __ffs(lanes) - 1));
  }
}

// Called by a whole warp, for a draw that it cannot make. Each draw answers for itself, since
// another may have read the row before it was written to.
template <class Job>
__device__ void reject_draw(
    const Checked<Job>& job, int64_t row, int64_t column, OnInvalid treatment) {
  if (treatment != OnInvalid::kMask) {
    reject(job, row);
  } else if (lane() == 0) {
    job.mask(row, column);
  }
}

template <class Job>
__global__ void explain_first_bad_row(const __grid_constant__ Checked<Job> job) {
  await_earlier_kernels();
  const Atomic64 inverted = job.report->inverted_first_bad_row;
  if (inverted != 0) {
    const Fault fault = find_fault(job, ~inverted);
    if (lane() == 0) {
      job.report->fault = fault;
    }
  }
}

struct KeyCopy {
  Seeding from;
  int64_t* to;
};

static __global__ void copy_key(KeyCopy copy) {
  await_earlier_kernels();
  copy.to[0] = *copy.from.seed.data;
  copy.to[1] = *copy.from.offset.data;
}

// Graphs that were captured with one generator may share its seed and offset on the device, and a
// replay on any stream rewrites those. So a call works from a copy, unless each draw reads them
// once and depends on no other.
enum class Key : int { kCopied, kReadByEachDraw };

inline Seeding with_own_key(Seeding seeding, Launcher& launcher) {
  if (seeding.domain == Domain::kGenerator && seeding.seed.data) {
    int64_t* key = launcher.array<int64_t>(2);
    launcher.launch<copy_key>({1, 1}, {seeding, key});
    seeding.seed.data = key;
    seeding.offset.data = key + 1;
  }
  return seeding;
}

// Calls serve(checked job, launcher). Only on_invalid="raise" then waits for the device.
template <class Job, class Serve>
Fault run_checked(
    const Job& job,
    const Context& context,
    const Problem& problem,
    Serve serve,
    Key key = Key::kCopied) {
  const bool raises = job.on_invalid == OnInvalid::kRaise;
  Launcher launcher(context, problem);
  if (raises && is_capturing(context.stream)) {
    throw std::runtime_error(
        R"(on_invalid="raise" waits for the device, which a CUDA graph cannot capture; use "assert" or "mask")");
  }
  Checked<Job> checked{job, nullptr};
  launcher.measure_and_run([&] {
    checked.report = launcher.zeros<Report>(raises);
    if constexpr (std::is_base_of_v<SamplingJob, Job>) {
      checked.seeding = key == Key::kCopied ? with_own_key(job.seeding, launcher) : job.seeding;
    }
    serve(checked, launcher);
    if (raises) {
      launcher.launch<explain_first_bad_row<Job>>({1, kWarp}, checked);
    }
  });
  Fault fault;
  if (raises) {
    context.copy_to_host(context.device, &fault, &checked.report->fault, sizeof fault);
  }
  return fault;
}

} // namespace mylib::cuda
