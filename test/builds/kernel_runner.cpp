// Runs one job on the CPU kernels, without torch: rows come on stdin, and results go to stdout.
//
// kernel_runner JOB INSTRUCTION_SET DTYPE ROWS LENGTH COUNT SEED OFFSET [TEMPERATURE TOP_K TOP_P
// MIN_P]
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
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

} // namespace

int main(int, char** arguments) {
  const std::string name = arguments[1];
  const Kernels& kernels = *cpu::mylib_cpu_kernels(arguments[2], &kHost);
  const auto integer = [&](int position) -> int64_t { return std::atoll(arguments[position]); };
  const int64_t rows = integer(4), length = integer(5), count = integer(6);
  const std::vector<char> input(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<int64_t> indices(rows * count);

  SamplingJob job = {};
  job.rows = {{input.data(), length, 1, Dtype(integer(3))}, rows, 1, {rows}, {}};
  job.rows.byte_strides[0] = input.size() / rows;
  job.seeding.seed.constant = integer(7);
  job.seeding.offset.constant = integer(8);
  job.seeding.derive_shared_key();
  job.draws = {indices.data(), count};

  Fault fault;
  std::vector<float> logprobs;
  if (name == "logits") {
    logprobs.resize(indices.size());
    LogitsJob logits = {job};
    logits.logprobs = logprobs.data();
    for (int filter = 0; filter < kFilterCount; ++filter) {
      logits.settings[filter].constant = std::atof(arguments[9 + filter]);
    }
    fault = kernels.run(logits);
  } else if (name == "alias") {
    std::vector<int64_t> aliases(rows * length);
    std::vector<double> shares(rows * length);
    kernels.run(AliasSetupJob{job.rows, job.on_invalid, aliases.data(), shares.data()});
    job.rows.first = row_over(shares.data(), length);
    job.rows.byte_strides[0] = length * sizeof(double);
    fault = kernels.run(AliasDrawJob{job, aliases.data(), length, 1});
  } else {
    fault = kernels.run(MultinomialJob{job, name == "with", OnShortfall::kError});
  }
  write(indices);
  write(logprobs);
  return int(fault.cause);
}
