// Runs one job on the CPU kernels, without torch: rows come on stdin, and results go to stdout.
//
// kernel_runner JOB INSTRUCTION_SET DTYPE ROWS LENGTH COUNT SEED OFFSET [TEMPERATURE TOP_K TOP_P
// MIN_P [MASK]]
//
// With MASK, every token whose index is a multiple of it is removed.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "cpu/library.h"

using namespace mylib;

namespace {

// Three threads' parts, run in turn.
constexpr cpu::Host kHost = {
    [](size_t bytes) { return std::aligned_alloc(64, round_up(bytes, 64)); }, std::free,
    []() -> int64_t { return 3; },
    [](int64_t count, void (*task)(int64_t, const void*), const void* context) {
      for (int64_t index = 0; index < count; ++index) {
        task(index, context);
      }
    }};

template <class T>
void write(const std::vector<T>& values) {
  std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

std::vector<int64_t> indices;
std::vector<float> floats;

Fault draw_from_alias_table(const Kernels& kernels, SamplingJob job) {
  const int64_t length = job.length();
  std::vector<int64_t> aliases(job.rows.count * length);
  std::vector<double> shares(aliases.size());
  kernels.run(AliasSetupJob{job.rows, job.on_invalid, aliases.data(), shares.data()});
  job.rows.first = row_over(shares.data(), length);
  job.rows.byte_strides[0] = length * sizeof(double);
  return kernels.run(AliasDrawJob{job, aliases.data(), length, 1});
}

// Segment i has 1 + 37 i % length of the weights, so they take about half.
Fault draw_from_segments(const Kernels& kernels, SamplingJob job, bool replacement) {
  std::vector<int64_t> ptr = {0};
  for (int64_t row = 0; row < job.rows.count; ++row) {
    ptr.push_back(ptr.back() + 1 + 37 * row % job.length());
  }
  job.rows.first.length = ptr.back();
  job.rows.byte_strides[0] = 0;
  return kernels.run(
      SegmentJob{{job, replacement, OnShortfall::kPad}, {ptr.data(), 1}, job.rows.count});
}

// Writes the log-probability of token 0, the entropy, and the gradient of their sum, in float32.
Fault train(const Kernels& kernels, const LogitsJob& job) {
  const int64_t rows = job.rows.count;
  const std::vector<float> ones(rows, 1);
  std::vector<RowSummary> summaries(rows);
  floats.resize(rows * (2 + job.length()));
  TokenLogprobsJob forward = {{job}};
  forward.take_tokens(indices.data(), 1, 0);
  forward.logprobs = floats.data();
  forward.entropies = floats.data() + rows;
  forward.summaries = summaries.data();
  const Fault fault = kernels.run(forward);
  kernels.run(
      LogitGradientJob{
          forward, nullptr, summaries.data(), ones.data(), ones.data(), floats.data() + 2 * rows});
  return fault;
}

Fault run_on_logits(const Kernels& kernels, const std::string& name, LogitsJob job) {
  if (name == "train") {
    return train(kernels, job);
  }
  floats.resize(
      name == "tokens" ? 0 : job.rows.count * (name == "logits" ? job.draws.count : job.length()));
  job.logprobs = floats.data();
  if (name == "log_softmax") {
    job.draws = {nullptr, job.length()};
    return kernels.run(LogSoftmaxJob{job});
  }
  return kernels.run(job);
}

} // namespace

int main(int given, char** arguments) {
  const std::string name = arguments[1];
  const Kernels& kernels = *cpu::mylib_cpu_kernels(arguments[2], &kHost);
  const auto integer = [&](int position) -> int64_t { return std::atoll(arguments[position]); };
  const int64_t rows = integer(4), length = integer(5), count = integer(6);

  SamplingJob job = {};
  job.rows = {{nullptr, length, 1, Dtype(integer(3))}, rows, 1, {rows}, {}};
  job.rows.byte_strides[0] = length * job.rows.first.element_bytes();
  std::vector<char> input(rows * job.rows.byte_strides[0]);
  if (std::fread(input.data(), 1, input.size(), stdin) != input.size()) {
    return -1;
  }
  job.rows.first.data = input.data();
  job.seeding.seed.constant = integer(7);
  job.seeding.offset.constant = integer(8);
  job.seeding.derive_shared_key();
  indices.resize(rows * count);
  job.draws = {indices.data(), count};

  Fault fault;
  if (given > 9) {
    LogitsJob logits = {job};
    for (int filter = 0; filter < kFilterCount; ++filter) {
      logits.settings[filter].constant = std::atof(arguments[9 + filter]);
    }
    logits.derive_shared_filters();
    std::vector<uint8_t> mask;
    if (given > 9 + kFilterCount) {
      for (int64_t index = 0; index < length; ++index) {
        mask.push_back(index % integer(9 + kFilterCount) != 0);
      }
      logits.masks = {{mask.data(), length, 1, {}}, rows, 1, {rows}, {0}};
    }
    fault = run_on_logits(kernels, name, logits);
  } else if (name == "alias") {
    fault = draw_from_alias_table(kernels, job);
  } else if (name.starts_with("segments")) {
    fault = draw_from_segments(kernels, job, name.ends_with("with"));
  } else {
    fault = kernels.run(MultinomialJob{job, name == "with", OnShortfall::kFill});
  }
  write(indices);
  write(floats);
  return int(fault.cause);
}
