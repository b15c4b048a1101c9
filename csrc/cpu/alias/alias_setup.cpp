// Builds alias tables. See Note [Apportioning] and Note [Sweep].
#include "core/jobs/alias_setup.h"

#include <utility>

#include "core/alias.h"
#include "core/tiles.h"
#include "cpu/support/driver.h"
#include "cpu/support/read.h"
#include "cpu/support/scan.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr double kWorkPerCategory = 20;
constexpr int kWordBits = 64;
constexpr int kLine = 8;

// For loops that only compute, so that the next tile's first loop need not wait for memory.
MYLIB_INLINE void prefetch_next_tile(const void* place, int lines = 1) {
  prefetch_ahead(place, 64 * lines, kTile * sizeof(double));
}

// Walks the set bits of a bitmap. The caller knows that there is a next one.
class BitWalk {
 public:
  BitWalk(const uint64_t* words, int64_t from)
      : words_(words),
        word_(from / kWordBits),
        bits_(words[word_] & ~uint64_t{0} << from % kWordBits) {}

  int64_t next() {
    while (bits_ == 0) {
      bits_ = words_[++word_];
    }
    const int64_t index = word_ * kWordBits + __builtin_ctzll(bits_);
    bits_ &= bits_ - 1;
    return index;
  }

 private:
  const uint64_t* words_;
  int64_t word_;
  uint64_t bits_;
};

// The weights are read once, into the shares' place (see Note [Other writers]), where their Quotas
// then replace them. Until the sweep, a category's alias holds its mass.
template <class Value>
class AliasBuilder {
 public:
  explicit AliasBuilder(const AliasSetupJob& job)
      : job_(job),
        length_(job.length()),
        tiles_(divide_up(length_, kTile)),
        size_(length_),
        parts_(tiles_, kTile * kWorkPerCategory) {
    totals_.reserve(tiles_ + 1);
    lights_.reserve(divide_up(length_, kWordBits));
    heavies_.reserve(divide_up(length_, kWordBits));
  }

  bool serve(int64_t row, const Row& values) {
    row_ = values;
    aliases_ = job_.aliases + row * length_;
    shares_ = job_.shares + row * length_;
    const double heaviest = find_heaviest();
    if (!is_valid_total(heaviest)) {
      return false;
    }
    settle_masses(apportion(Magnitudes(heaviest)));
    sweep();
    return true;
  }

 private:
  struct TileTotals {
    double heaviest;
    FixedPointSum weight;
    // These become the totals of the tiles before.
    int64_t wholes;
    int64_t rounded_down;
    int64_t deficit;
    int64_t surplus;
  };

  // Where the sweep stands: the heavy category that is giving, and what it has left.
  struct Giver {
    int64_t index;
    int64_t left;
  };

  // Calls use(tile's totals, first index, size) for each tile, in parallel.
  template <class Use>
  void for_each_tile(Use use) {
    parts_.run([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        use(totals_[tile], tile * kTile, tile_size(length_, tile));
      }
    });
  }

  Value* copy_of(int64_t first) const {
    return reinterpret_cast<Value*>(shares_ + first);
  }

  template <class Use>
  void for_each_tile_of_weights(Use use) {
    for_each_tile([&](TileTotals& totals, int64_t first, int size) {
      use(totals, first, copy_of(first), size);
    });
  }

  void accumulate(int64_t TileTotals::* field) {
    int64_t sum = 0;
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      sum += std::exchange(totals_[tile].*field, sum);
    }
    totals_[tiles_].*field = sum;
  }

  // Infinite if a weight is invalid.
  double find_heaviest() {
    for_each_tile([&](TileTotals& totals, int64_t first, int size) {
      Value* weights = copy_of(first);
      if (const Value* stored = read(row_, first, size, weights); stored != weights) {
        convert(stored, size, weights);
      }
      seal(weights);
      std::conditional_t<sizeof(Value) == 4, int32_t, int64_t> valid = 0;
      for (int index = 0; index < size; ++index) {
        valid += is_valid_weight(weights[index]);
      }
      totals.heaviest = valid == size ? largest(weights, size) : kInfinity<double>;
    });
    int64_t tile = 0;
    for (int64_t other = 1; other < tiles_; ++other) {
      tile = totals_[other].heaviest > totals_[tile].heaviest ? other : tile;
    }
    const Value* weights = copy_of(tile * kTile);
    const Value* end = weights + tile_size(length_, tile);
    heaviest_index_ = tile * kTile + (std::find(weights, end, totals_[tile].heaviest) - weights);
    return totals_[tile].heaviest;
  }

  // Returns the quanta that are left over.
  int64_t apportion(Magnitudes magnitudes) {
    for_each_tile_of_weights([=](TileTotals& totals, int64_t, const Value* weights, int size) {
      FixedPointSum sum = {};
      for (int index = 0; index < size; ++index) {
        sum.add(magnitudes, weights[index]);
      }
      totals.weight = sum;
    });
    FixedPointSum weight = {};
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      weight = weight + totals_[tile].weight;
    }
    const Apportioner shared(magnitudes, weight.total(), size_);
    for_each_tile_of_weights(
        [&](TileTotals& totals, int64_t first, const Value* weights, int size) {
          const Apportioner apportioner = shared;
          alignas(64) uint64_t quotas[kTile];
          std::fill(quotas + size, quotas + round_up(size, kLine), 0);
          for (int index = 0; index < size; ++index) {
            quotas[index] = apportioner.mantissa(weights[index]);
          }
          for (int start = 0; start < size; start += kLine) {
            prefetch_next_tile(weights + start);
#pragma GCC unroll 8
            for (int index = start; index < start + kLine; ++index) {
              quotas[index] = apportioner.product(quotas[index]);
            }
          }
          int64_t wholes = 0;
          int64_t rounded_down = 0;
          for (int index = 0; index < size; ++index) {
            const Quota quota = apportioner.quota(weights[index], quotas[index]);
            quotas[index] = quota.packed;
            wholes += quota.whole();
            rounded_down += quota.was_rounded_down();
          }
          memcpy(shares_ + first, quotas, size * sizeof(double));
          totals.wholes = wholes;
          totals.rounded_down = rounded_down;
        });
    accumulate(&TileTotals::wholes);
    accumulate(&TileTotals::rounded_down);
    return size_.quanta - totals_[tiles_].wholes;
  }

  void settle_masses(int64_t leftover) {
    for_each_tile([&](TileTotals& totals, int64_t first, int size) {
      const TableSize table = size_;
      int64_t* __restrict masses = aliases_ + first;
      double* __restrict shares = shares_ + first;
      int64_t earlier = totals.rounded_down;
      const bool runs_out_here = earlier < leftover && (&totals + 1)->rounded_down > leftover;
      if (runs_out_here || first == heaviest_index_ / kTile * kTile) {
        for (int index = 0; index < size; ++index) {
          const Quota quota{bit_cast<uint64_t>(shares[index])};
          masses[index] = quota.mass(leftover, earlier, first + index == heaviest_index_);
          earlier += quota.was_rounded_down();
        }
      } else {
        for (int index = 0; index < size; ++index) {
          masses[index] = Quota{bit_cast<uint64_t>(shares[index])}.mass(leftover, earlier, false);
        }
      }
      int64_t deficit = 0;
      int64_t surplus = 0;
      for (int index = 0; index < size; ++index) {
        shares[index] = table.share(masses[index]);
        deficit += table.deficit(masses[index]);
        surplus += table.surplus(masses[index]);
      }
      totals.deficit = deficit;
      totals.surplus = surplus;
      for (int start = 0; start < size; start += kWordBits) {
        const int count = std::min(kWordBits, size - start);
        const int64_t word = (first + start) / kWordBits;
        prefetch_next_tile(shares + start, kWordBits / kLine);
        prefetch_next_tile(masses + start, kWordBits / kLine);
        lights_[word] =
            match_bits(masses + start, count, [=](auto mass) { return mass < table.capacity; });
        heavies_[word] =
            match_bits(masses + start, count, [=](auto mass) { return mass > table.capacity; });
        const uint64_t all = ~uint64_t{0} >> (kWordBits - count);
        for (uint64_t full = all & ~lights_[word] & ~heavies_[word]; full != 0; full &= full - 1) {
          const int index = start + __builtin_ctzll(full);
          masses[index] = first + index;
        }
      }
    });
    accumulate(&TileTotals::deficit);
    accumulate(&TileTotals::surplus);
  }

  // The heavy category whose surplus covers a point, or else the last one.
  Giver giver_at(int64_t point) const {
    const int64_t inside = std::min(point, totals_[tiles_].surplus - 1);
    const auto is_before = [&](const TileTotals& totals) { return totals.surplus <= inside; };
    const int64_t tile =
        std::partition_point(&totals_[0], &totals_[tiles_], is_before) - &totals_[1];
    BitWalk heavies(heavies_.data(), tile * kTile);
    int64_t index;
    int64_t end = totals_[tile].surplus;
    do {
      index = heavies.next();
      end += aliases_[index] - size_.capacity;
    } while (end <= inside);
    return {index, end - point};
  }

  // Each part serves its own lights. It stops at the next part's giver, whose mass it never reads.
  void sweep() {
    if (totals_[tiles_].surplus == 0) {
      return;
    }
    Giver givers[kMaxTasks + 1];
    parts_.run([&](int64_t part, int64_t begin, int64_t) {
      givers[part] = giver_at(totals_[begin].deficit);
    });
    givers[parts_.count()] = giver_at(totals_[tiles_].deficit);
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      const TableSize table = size_;
      int64_t* __restrict aliases = aliases_;
      double* __restrict shares = shares_;
      const int64_t last = givers[part + 1].index;
      auto [giver, left] = givers[part];
      left = giver == last ? kNowhere : left;
      BitWalk heavies(heavies_.data(), giver);
      heavies.next();
      const int64_t end_word = divide_up(std::min(length_, end * kTile), kWordBits);
      for (int64_t word = begin * kTile / kWordBits; word < end_word; ++word) {
        prefetch_ahead(aliases + word * kWordBits, kWordBits * sizeof(int64_t));
        for (uint64_t bits = lights_[word]; bits != 0; bits &= bits - 1) {
          const int64_t light = word * kWordBits + __builtin_ctzll(bits);
          left -= table.capacity - std::exchange(aliases[light], giver);
          while (left <= 0) {
            shares[giver] = table.share(table.capacity + left);
            const int64_t next = heavies.next();
            aliases[std::exchange(giver, next)] = next;
            left = next == last ? kNowhere : left + aliases[next] - table.capacity;
          }
        }
      }
    });
    // The last heavy category ends with the last deficit, and keeps its whole column.
    aliases_[givers[parts_.count()].index] = givers[parts_.count()].index;
  }

  const AliasSetupJob& job_;
  int64_t length_;
  int64_t tiles_;
  TableSize size_;
  Parts parts_;
  Row row_;
  int64_t* aliases_;
  double* shares_;
  int64_t heaviest_index_;
  Buffer<TileTotals> totals_;
  Buffer<uint64_t> lights_;
  Buffer<uint64_t> heavies_;
};

} // namespace

template <>
Fault run(const AliasSetupJob& job) {
  const double work = job.length() * kWorkPerCategory;
  return serve_by_dtype<AliasBuilder>(job, work);
}

} // namespace mylib::cpu::MYLIB_ISA
