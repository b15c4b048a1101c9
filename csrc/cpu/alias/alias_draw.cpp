// Draws from alias tables.
#include "core/jobs/alias_draw.h"

#include "core/alias.h"
#include "cpu/support/driver.h"
#include "cpu/support/random.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr double kWorkPerDraw = 30;

class AliasDrawer {
 public:
  explicit AliasDrawer(const AliasDrawJob& job) : job_(job) {}

  bool serve(int64_t row, const Row&) {
    if (job_.is_checked_whole()) {
      Inspection inspection;
      inspect_entries(job_, row, 0, job_.length(), 1, inspection);
      if (inspection.first_bad != kNowhere) {
        return false;
      }
    }
    const Stream stream = job_.locate(row).stream;
    std::atomic<bool> is_valid = true;
    parallel_for(job_.draws.count, kWorkPerDraw, [&](int64_t begin, int64_t end) {
      for (int64_t start = begin; start < end; start += kDrawsAtOnce) {
        if (!draw_group(row, stream, start, std::min<int64_t>(kDrawsAtOnce, end - start))) {
          is_valid = false;
        }
      }
    });
    return is_valid;
  }

 private:
  static constexpr int kDrawsAtOnce = 192;

  // Asks for every column before it reads any, so that the cache misses overlap.
  bool draw_group(int64_t row, Stream stream, int64_t start, int count) const {
    const AliasDrawJob job = job_;
    const AliasColumns table = job.table(row);
    PhiloxBlock blocks[kDrawsAtOnce + kBlocksAtOnce];
    fill_blocks(stream, Purpose::kAlias, start, 1, 0, count, blocks);
    int64_t columns[kDrawsAtOnce];
    double coins[kDrawsAtOnce];
    for (int draw = 0; draw < count; ++draw) {
      const ColumnDraw drawn(blocks[draw], job.length());
      columns[draw] = drawn.column;
      coins[draw] = drawn.coin;
      __builtin_prefetch(&table.share(drawn.column));
      __builtin_prefetch(&table.alias(drawn.column));
    }
    double shares[kDrawsAtOnce];
    int64_t aliases[kDrawsAtOnce];
    for (int draw = 0; draw < count; ++draw) {
      shares[draw] = table.share(columns[draw]);
      aliases[draw] = table.alias(columns[draw]);
    }
    int64_t* indices = job.draws.of_row(row) + start;
    int64_t valid = 0;
    for (int draw = 0; draw < count; ++draw) {
      valid += job.is_valid_column(shares[draw], aliases[draw]);
      indices[draw] = coins[draw] < shares[draw] ? columns[draw] : aliases[draw];
    }
    return valid == count;
  }

  const AliasDrawJob& job_;
};

} // namespace

template <>
Fault run(const AliasDrawJob& job) {
  return serve_rows<AliasDrawer>(job, (job.draws.count + 4) * kWorkPerDraw, Reading::kInPlace);
}

} // namespace mylib::cpu::MYLIB_ISA
