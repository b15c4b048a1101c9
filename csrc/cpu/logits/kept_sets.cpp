#include "core/jobs/kept_sets.h"

#include "cpu/support/driver.h"
#include "cpu/support/memory.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

class KeptSetsWorker {
 public:
  explicit KeptSetsWorker(const KeptSetsJob& job) : job_(job) {
    if (!job.packed_masks) {
      std::fill_n(own_words_.reserve(job.words_per_row()), job.words_per_row(), 0);
    }
  }

  bool serve(int64_t row, const Row&) {
    uint32_t* words = own_words_.data();
    if (job_.packed_masks) {
      words = job_.packed_masks + row * job_.words_per_row();
      std::fill_n(words, job_.words_per_row(), 0);
    }
    KeptSetsJob::Places places;
    bool is_valid = job_.look_up(row, places).cause == Cause::kNone;
    int64_t end = places.begin;
    for (int64_t place = places.begin; place < places.end; ++place) {
      const int64_t id = job_.ids.at(place);
      is_valid &= job_.mark(id, words, KeptSetsJob::set_bits_alone) == Cause::kNone;
      end = id >= 0 ? place + 1 : end;
    }
    const TokenMask mask = job_.token_mask(row);
    for (int64_t place = places.begin; place < end; ++place) {
      if (const int64_t id = job_.ids.at(place); job_.is_to_clear(id, mask, is_valid)) {
        words[id / 32] &= ~(1u << id % 32);
      }
    }
    if (job_.extents) {
      job_.extents[row] = is_valid ? end - places.begin : 0;
    }
    return is_valid;
  }

 private:
  const KeptSetsJob& job_;
  Buffer<uint32_t> own_words_;
};

} // namespace

template <>
Fault run(const KeptSetsJob& job) {
  const double work =
      8.0 * job.id_count / job.rows.count + (job.packed_masks ? job.words_per_row() : 0);
  return serve_rows<KeptSetsWorker>(job, work, Reading::kInPlace);
}

} // namespace mylib::cpu::MYLIB_ISA
