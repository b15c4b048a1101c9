// The one list of jobs, and a device's table of kernels for them.
#pragma once

#include <tuple>

#include "core/jobs/alias_draw.h"
#include "core/jobs/alias_setup.h"
#include "core/jobs/counts.h"
#include "core/jobs/kept_sets.h"
#include "core/jobs/log_softmax.h"
#include "core/jobs/logit_gradient.h"
#include "core/jobs/logit_race.h"
#include "core/jobs/multinomial.h"
#include "core/jobs/penalties.h"
#include "core/jobs/resample.h"
#include "core/jobs/sample_logits.h"
#include "core/jobs/segments.h"
#include "core/jobs/sum_tree.h"
#include "core/jobs/token_logprobs.h"
#include "core/jobs/verify_draft.h"

namespace mylib {

using Jobs = TypeList<
    MultinomialJob,
    AliasSetupJob,
    AliasDrawJob,
    LogitsJob,
    LogitRaceJob,
    LogSoftmaxJob,
    TokenLogprobsJob,
    LogitGradientJob,
    KeptSetsJob,
    VerifyJob,
    PenaltiesJob,
    SegmentJob,
    CountsJob,
    ResampleJob,
    TreeBuildJob,
    TreeExtremesJob,
    TreeUpdateJob,
    TreeReadJob,
    TreeSampleJob>;

template <class List, class... Context>
struct KernelTable;

// A kernel returns the first bad row's fault, if the host is to raise it.
template <class... Job, class... Context>
struct KernelTable<TypeList<Job...>, Context...> {
  std::tuple<Fault (*)(const Job&, Context...)...> entries;

  // `kernel` is a lambda without captures that takes every job.
  template <class Kernel>
  constexpr explicit KernelTable(Kernel kernel)
      : entries(static_cast<Fault (*)(const Job&, Context...)>(kernel)...) {}

  template <class Own>
  Fault run(const Own& job, Context... context) const {
    return std::get<Fault (*)(const Own&, Context...)>(entries)(job, context...);
  }
};

using Kernels = KernelTable<Jobs>;

} // namespace mylib
