// Builds alias tables. See Note [Apportioning] and Note [Sweep].
#include <utility>

#include "../alias.h"
#include "../tiles.h"
#include "driver.h"
#include "simd.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr double kWorkPerCategory = 20;

template <class Value>
class AliasBuilder {
 public:
  explicit AliasBuilder(const AliasSetupJob& job)
      : job_(job), length_(job.length()), size_(length_), parts_(length_, kWorkPerCategory) {}

  bool serve(int64_t row) {
    row_ = job_.rows[row];
    aliases_ = job_.aliases + row * length_;
    shares_ = job_.shares + row * length_;
    const double heaviest = find_heaviest();
    if (!is_valid_total(heaviest)) {
      return false;
    }
    apportion(heaviest);
    settle_masses();
    list_categories();
    sweep();
    return true;
  }

 private:
  // Totals over the categories before some point.
  struct Tally {
    int64_t lights = 0;
    int64_t heavies = 0;
    uint64_t deficit = 0;
    uint64_t surplus = 0;

    void add(const Tally& other) {
      lights += other.lights;
      heavies += other.heavies;
      deficit += other.deficit;
      surplus += other.surplus;
    }
  };

  template <class Use>
  void for_each_tile(int64_t begin, int64_t end, Use use) const {
    alignas(64) Value buffer[kTile];
    for (int64_t start = begin; start < end; start += kTile) {
      const int size = std::min<int64_t>(kTile, end - start);
      use(start, read(row_, start, size, buffer), size);
    }
  }

  // NaN if a weight is invalid.
  double find_heaviest() const {
    double tops[Parts::kMax];
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      double top = 0;
      for_each_tile(begin, end, [&](int64_t, const Value* weights, int size) {
        int valid = 0;
        for (int index = 0; index < size; ++index) {
          valid += is_valid_weight(weights[index]);
        }
        top = valid == size ? greater<double>(top, largest(weights, size)) : kNan;
      });
      tops[part] = top;
    });
    double top = 0;
    for (int64_t part = 0; part < parts_.count(); ++part) {
      top = std::isnan(tops[part]) ? kNan : greater(top, tops[part]);
    }
    return top;
  }

  // Leaves each category's Quota in its alias's place.
  void apportion(double heaviest) {
    const int top_exponent = Magnitude(heaviest).exponent;
    uint128_t sums[Parts::kMax];
    int64_t firsts[Parts::kMax];
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      uint128_t sum = 0;
      int64_t first = kNowhere;
      for_each_tile(begin, end, [&](int64_t start, const Value* weights, int size) {
        for (int index = 0; index < size; ++index) {
          sum += fixed_point(weights[index], top_exponent);
        }
        if (first == kNowhere && largest(weights, size) == heaviest) {
          first = start + (std::find(weights, weights + size, heaviest) - weights);
        }
      });
      sums[part] = sum;
      firsts[part] = first;
    });
    heaviest_index_ = *std::min_element(firsts, firsts + parts_.count());
    uint128_t total = 0;
    for (int64_t part = 0; part < parts_.count(); ++part) {
      total += sums[part];
    }

    const Apportioner apportioner(total, top_exponent, size_);
    uint64_t wholes[Parts::kMax];
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      const Apportioner own = apportioner;
      int64_t* __restrict quotas = aliases_;
      uint64_t whole = 0;
      int64_t rounded_down = 0;
      for_each_tile(begin, end, [&](int64_t start, const Value* weights, int size) {
        for (int index = 0; index < size; ++index) {
          const Quota quota = own.quota(weights[index]);
          quotas[start + index] = quota.packed;
          whole += quota.whole();
          rounded_down += quota.was_rounded_down();
        }
      });
      wholes[part] = whole;
      rounded_down_before_[part] = rounded_down;
    });
    leftover_ = size_.quanta;
    int64_t rounded_down = 0;
    for (int64_t part = 0; part < parts_.count(); ++part) {
      leftover_ -= wholes[part];
      rounded_down += std::exchange(rounded_down_before_[part], rounded_down);
    }
  }

  // Turns the quotas into masses, in the same place.
  void settle_masses() {
    Tally tallies[Parts::kMax];
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      const TableSize size = size_;
      const int64_t leftover = leftover_;
      const int64_t heaviest_index = heaviest_index_;
      int64_t* __restrict masses = aliases_;
      int64_t earlier = rounded_down_before_[part];
      for (int64_t index = begin; index < end; ++index) {
        const Quota quota{uint64_t(masses[index])};
        masses[index] = quota.mass(leftover, earlier, index == heaviest_index);
        earlier += quota.was_rounded_down();
      }
      Tally tally;
      for (int64_t index = begin; index < end; ++index) {
        const uint64_t mass = masses[index];
        tally.add({mass < size.capacity, mass > size.capacity, size.deficit(mass), size.surplus(mass)});
      }
      tallies[part] = tally;
    });
    total_ = {};
    for (int64_t part = 0; part < parts_.count(); ++part) {
      before_[part] = total_;
      total_.add(tallies[part]);
    }
  }

  // The lists are the lights, each at its deficit's start, then one entry for the end of them all,
  // then the heavies, each at its surplus's end, then a spare entry for each part.
  void list_categories() {
    const int64_t first_heavy = total_.lights + 1;
    const int64_t first_spare = first_heavy + total_.heavies;
    const int64_t room = length_ + 1 + parts_.count();
    uint64_t* __restrict points = points_.reserve(room);
    int32_t* __restrict owners = owners_.reserve(room);
    parts_.run([&](int64_t part, int64_t begin, int64_t end) {
      const TableSize size = size_;
      int64_t* __restrict aliases = aliases_;
      double* __restrict shares = shares_;
      int64_t light = before_[part].lights;
      int64_t heavy = first_heavy + before_[part].heavies;
      uint64_t deficit = before_[part].deficit;
      uint64_t surplus = before_[part].surplus;
      for (int64_t index = begin; index < end; ++index) {
        const uint64_t mass = aliases[index];
        const uint64_t if_light = -uint64_t(mass < size.capacity);
        const uint64_t excess = mass - size.capacity;
        const int64_t not_light = excess != 0 ? heavy : first_spare + part;
        const int64_t place = (light & if_light) | (not_light & ~if_light);
        surplus += excess & ~if_light;
        points[place] = (deficit & if_light) | (surplus & ~if_light);
        owners[place] = index;
        deficit -= excess & if_light;
        light -= if_light;
        heavy += mass > size.capacity;
        aliases[index] = index;
        shares[index] = size.share(size.capacity + (excess & if_light));
      }
    });
    points[total_.lights] = total_.deficit;
  }

  // Merges the two lists. The last heavy ends with the last deficit, and keeps its whole column.
  void sweep() {
    if (total_.heavies == 0) {
      return;
    }
    const uint64_t* starts = points_.data();
    const uint64_t* ends = starts + total_.lights + 1;
    const int32_t* lights = owners_.data();
    const int32_t* heavies = lights + total_.lights + 1;
    parallel_for(total_.lights, kWorkPerCategory, [&](int64_t begin, int64_t end) {
      const TableSize size = size_;
      const int64_t last_heavy = total_.heavies - 1;
      int64_t heavy = std::upper_bound(ends, ends + last_heavy, starts[begin]) - ends;
      for (int64_t light = begin; light < end; ++light) {
        aliases_[lights[light]] = heavies[heavy];
        for (; heavy < last_heavy && ends[heavy] <= starts[light + 1]; ++heavy) {
          shares_[heavies[heavy]] = size.share(size.capacity - (starts[light + 1] - ends[heavy]));
          aliases_[heavies[heavy]] = heavies[heavy + 1];
        }
      }
    });
  }

  const AliasSetupJob& job_;
  int64_t length_;
  TableSize size_;
  Parts parts_;
  Row row_;
  int64_t* aliases_;
  double* shares_;
  int64_t heaviest_index_;
  int64_t leftover_;
  int64_t rounded_down_before_[Parts::kMax];
  Tally before_[Parts::kMax];
  Tally total_;
  Buffer<uint64_t> points_;
  Buffer<int32_t> owners_;
};

} // namespace

Fault alias_setup(const AliasSetupJob& job) {
  const double work = job.length() * kWorkPerCategory;
  return job.rows.first.dtype == Dtype::kFloat64
      ? serve_rows<AliasBuilder<double>>(job, job.rows.count, work)
      : serve_rows<AliasBuilder<float>>(job, job.rows.count, work);
}

} // namespace mylib::cpu::MYLIB_ISA
