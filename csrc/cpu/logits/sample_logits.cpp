// sample_logits. See Note [One threshold].
#include "core/jobs/sample_logits.h"

#include "cpu/logits/filtered_row.h"
#include "cpu/support/driver.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

template <class Value>
class LogitsWorker {
 public:
  explicit LogitsWorker(const LogitsJob& job) : job_(job), row_(job, job.draws.count) {}

  bool serve(int64_t row, const Row& values) {
    if (!row_.open(row, values)) {
      return false;
    }
    const LogitSource<Value>& source = row_.source();
    if (row_.filters().is_greedy) {
      // The best token is only missing if the row was written to.
      write_only_token(row, source.row.threshold.last_tie);
      return source.row.threshold.last_tie != kNowhere;
    }
    const Node root = row_.draw(job_.locate(row).stream, job_.draws, row);
    if (!is_valid_total(root.sum)) {
      return false;
    }
    for (int64_t column = 0; job_.logprobs && column < job_.draws.count; ++column) {
      job_.write_logprob(source.row, source.tempering, root, row, column);
    }
    return true;
  }

 private:
  void write_only_token(int64_t row, int64_t token) const {
    std::fill_n(job_.draws.of_row(row), job_.draws.count, token);
    if (job_.logprobs) {
      std::fill_n(job_.logprobs + row * job_.draws.count, job_.draws.count, 0);
    }
  }

  const LogitsJob& job_;
  FilteredRow<Value> row_;
};

} // namespace

template <>
Fault run(const LogitsJob& job) {
  using Source = LogitSource<float>;
  const double work = job.length() * Source::kWork + job.draws.count * Tree<Source>::kWorkPerSearch;
  return serve_by_dtype<LogitsWorker>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
