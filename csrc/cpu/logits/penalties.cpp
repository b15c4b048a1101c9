// The kernel of apply_penalties_. See Note [Tallies].
#include "core/jobs/penalties.h"

#include "cpu/support/driver.h"
#include "cpu/support/memory.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

class PenaltiesWorker {
 public:
  explicit PenaltiesWorker(const PenaltiesJob& job) : job_(job) {
    table_.reserve(int64_t{1} << job.table_bits());
  }

  bool serve(int64_t row, const Row& values) {
    const Penalties penalties = job_.penalties(row);
    return penalties.fault(row).cause == Cause::kNone &&
        values.visit_any([&](auto* logits) { return serve(row, logits, penalties); });
  }

 private:
  template <class Stored>
  bool serve(int64_t row, const Stored* logits, const Penalties penalties) {
    // A copy, which no store can alias.
    const PenaltiesJob job = job_;
    const int bits = job.table_bits();
    Tally* table = table_.data();
    std::fill_n(table, int64_t{1} << bits, Tally{});
    const int64_t first = row * job.history;
    for (int64_t column = 0; column < job.history; ++column) {
      const int64_t token = job.token(row, column);
      if (!job.is_valid(token)) {
        return false;
      }
      const int64_t index = greater<int64_t>(token, 0);
      __builtin_prefetch(logits + index * job.rows.first.stride);
      const int64_t slot = job.find(table, bits, index, [](auto* key, auto) { return *key; });
      Tally& tally = table[slot];
      tally.key = index + 1;
      tally.in_history += token >= 0;
      tally.after_prompt += (token >= 0) & (column >= penalties.prompt_length);
      job.indices[first + column] = slot;
    }
    for (int64_t column = 0; column < job.history; ++column) {
      job.write(logits, penalties, table, first + column);
    }
    return true;
  }

  const PenaltiesJob& job_;
  Buffer<Tally> table_;
};

} // namespace

template <>
Fault run(const PenaltiesJob& job) {
  constexpr double kWorkPerToken = 40;
  return serve_rows<PenaltiesWorker>(job, kWorkPerToken * job.history, Reading::kInPlace);
}

} // namespace mylib::cpu::MYLIB_ISA
