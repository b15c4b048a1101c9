// Deals with bad rows on the device. See Note [Detect, then explain].
#pragma once

#undef NDEBUG
#include <cassert>
#include <cstdio>

#include "cuda/support/threads.cuh"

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

template <class Job>
__device__ Fault find_fault(const Job& job, int64_t row) {
  constexpr int64_t kStretch = 4096;
  Inspection inspection;
  for (int64_t start = 0; start < job.length(); start += kStretch) {
    inspect_entries(
        job, row, start + lane(), lesser(start + kStretch, job.length()), kWarp, inspection);
    if (__any_sync(kAllLanes, inspection.first_bad != kNowhere)) {
      break;
    }
  }
  inspection.first_bad = warp_reduce(inspection.first_bad, Least{});
  inspection.drawable = warp_reduce(inspection.drawable, Sum{});
  return job.explain(row, inspection);
}

__device__ inline void assert_on(Fault fault) {
  const long long row = fault.row;
  const long long index = fault.index;
  const char* cause = headline(fault.cause);
  switch (fault.cause) {
    case Cause::kNegativeWeight:
    case Cause::kNonFiniteWeight:
      printf(
          "%s: row %lld, index %lld holds %.9g; " MYLIB_BAD_WEIGHT "\n", cause, row, index,
          fault.value);
      break;
    case Cause::kBadLogit:
    case Cause::kBadAlias:
    case Cause::kBadShare:
      printf("%s: row %lld, index %lld holds %.10g\n", cause, row, index, fault.value);
      break;
    case Cause::kNoPositiveWeight:
    case Cause::kAllLogitsMasked:
      printf("%s: row %lld\n", cause, row);
      break;
    default:
      printf("%s: row %lld has %.10g\n", cause, row, fault.value);
  }
  __assert_fail(cause, __FILE__, __LINE__, "torch_multinomial");
}

// Called by a whole warp. Out of line, to keep the rare path out of the kernels' hot code.
template <class Job>
__device__ __noinline__ void reject(const Checked<Job>& job, int64_t row) {
  if (job.on_invalid == OnInvalid::kMask) {
    job.mask(row, lane(), kWarp);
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

template <class Job>
__global__ void explain_first_bad_row(const __grid_constant__ Checked<Job> job) {
  const Atomic64 inverted = job.report->inverted_first_bad_row;
  if (inverted != 0) {
    const Fault fault = find_fault(job, ~inverted);
    if (lane() == 0) {
      job.report->fault = fault;
    }
  }
}

// Calls run(checked job). Only on_invalid="raise" then waits for the device.
template <class Job, class Run>
Fault run_checked(const Job& job, Run run) {
  Checked<Job> checked{job, nullptr};
  if (job.on_invalid != OnInvalid::kRaise) {
    run(checked);
    return {};
  }
  check_can_synchronize();
  const Workspace workspace(array_of(checked.report, 1));
  zero(checked.report, sizeof(Report));
  run(checked);
  launch(explain_first_bad_row<Job>, {1, kWarp}, checked);
  Fault fault;
  copy_to_host(&fault, &checked.report->fault, sizeof fault);
  return fault;
}

} // namespace mylib::cuda
