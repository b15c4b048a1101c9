// multinomial_counts. See Note [Counts].
#include "core/jobs/counts.h"

#include "cpu/counts/binomials.h"
#include "cpu/support/driver.h"
#include "cpu/tree/weight_source.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr double kWorkPerSplit = 60;

// Splits the counts of some tiles of one size, whose streams share a key. Narrow tiles are taken
// together, so that the vectors are full. Only the nodes that got a count are visited.
class Splitter {
 public:
  // Returns how many tiles of this size it can take.
  int start(int size) {
    size_ = size;
    width_ = width_of_tile(size);
    tiles_ = active_ = 0;
    return kTile / width_;
  }

  // Where the next tile's weights go.
  double* weights() {
    return sums_ + (2 * tiles_ + 1) * width_;
  }

  // Takes the tile, unless its weights are invalid. Its entries' counts will go to `results`.
  bool add(int64_t count, uint64_t row_word, uint64_t first_index, int64_t* results) {
    double* sums = weights() - width_;
    int64_t negatives = 0;
    for (int index = 0; index < size_; ++index) {
      negatives += sums[width_ + index] < 0;
    }
    std::fill(sums + width_ + size_, sums + 2 * width_, 0);
    for (int half = width_ / 2; half > 0; half /= 2) {
      for (int index = 0; index < half; ++index) {
        sums[half + index] = sums[2 * half + index] + sums[3 * half + index];
      }
    }
    if (negatives > 0 || !is_valid_total(sums[1])) {
      return false;
    }
    std::fill_n(results, size_, 0);
    nodes_[active_] = {double(count), int16_t(tiles_), 0};
    active_ += count > 0;
    targets_[tiles_++] = {row_word, position_of(Purpose::kCounts, first_index), results};
    return true;
  }

  void finish(uint64_t key) {
    for (int half = 1; half < width_; half *= 2) {
      split(key, half);
    }
    for (int place = 0; place < active_; ++place) {
      const Active own = nodes_[place];
      targets_[own.tile].results[own.index] = own.count;
    }
  }

 private:
  struct Target {
    uint64_t row_word;
    uint64_t first_position;
    int64_t* results;
  };

  // Node `half + index` of a tile, for the `half` that is being split.
  struct Active {
    double count;
    int16_t tile;
    int16_t index;
  };

  void split(uint64_t key, int half) {
    double wholes[Binomials::kMost];
    int16_t lighter_steps[Binomials::kMost];
    const int parents = active_;
    for (int place = 0; place < parents; ++place) {
      const Active own = nodes_[place];
      const Target& target = targets_[own.tile];
      const int node = half + own.index;
      const double* sums = sums_ + 2 * own.tile * width_ + node;
      wholes[place] = sums[0];
      lighter_steps[place] = half & -int{sums[2 * half] < sums[half]};
      binomials_.trials[place] = own.count;
      binomials_.shares[place] = sums[half + lighter_steps[place]];
      binomials_.positions[place] = target.first_position + (uint64_t(node) << kAttemptBits);
      binomials_.row_words[place] = target.row_word;
    }
    for (int place = 0; place < parents; ++place) {
      binomials_.shares[place] /= wholes[place];
    }
    binomials_.draw(key, parents);
    const double* drawn = binomials_.successes;
    // A node is followed by a child that has a count. If both have one, the other is appended.
    int active = parents;
    for (int place = 0; place < parents; ++place) {
      const Active own = nodes_[place];
      const double rest = own.count - drawn[place];
      const int step = lighter_steps[place];
      const double counts[] = {drawn[place], rest};
      nodes_[active] = {drawn[place], own.tile, int16_t(own.index + step)};
      active += (drawn[place] > 0) & (rest > 0);
      nodes_[place] = {counts[rest > 0], own.tile, int16_t(own.index + (step ^ (rest > 0) * half))};
    }
    active_ = active;
  }

  int size_;
  int width_;
  int tiles_;
  int active_;
  alignas(64) double sums_[2 * kTile];
  Target targets_[kTile];
  Active nodes_[kTile + 1];
  Binomials binomials_;
};

// Too large for a thread's stack.
class OwnSplitter {
 public:
  Splitter* operator->() const {
    return splitter_;
  }

 private:
  Buffer<Splitter> memory_;
  Splitter* splitter_ = new (memory_.reserve(1)) Splitter;
};

// For rows of several tiles.
template <class Value>
class CountsWorker {
 public:
  explicit CountsWorker(const CountsJob& job)
      : job_(job), levels_(job.length()), tree_(job.length(), 0) {
    counts_.reserve(levels_.all_tiles());
  }

  bool serve(int64_t row, const Row& values) {
    const WeightSource<Value> source{values};
    const Stream stream = job_.locate(row).stream;
    const int64_t total = counts_[levels_.all_tiles() - 1] = job_.total(row);
    tree_.build(source);
    std::atomic<bool> is_valid = total >= 0;
    for (int level = levels_.count - 1; level >= 0 && is_valid; --level) {
      int64_t* results =
          level == 0 ? job_.draws.of_row(row) : &counts_[levels_.first_tiles[level - 1]];
      const int64_t tiles = levels_.tiles(level);
      const double work = kTile + kWorkPerSplit * std::min<int64_t>(kTile, 8 * total / tiles);
      parallel_for(tiles, work, [&](int64_t begin, int64_t end) {
        OwnSplitter splitter;
        for (int64_t tile = begin; tile < end; ++tile) {
          const int size = tile_size(levels_.lengths[level], tile);
          const int64_t count = counts_[levels_.first_tiles[level] + tile];
          // The top tile is checked even if it has nothing to split.
          if (count == 0 && tiles > 1) {
            std::fill_n(results + tile * kTile, size, 0);
            continue;
          }
          splitter->start(size);
          tree_.copy_weights(source, level, tile, splitter->weights());
          if (!splitter->add(
                  count, stream.row_word, first_index_of_tile(level, tile),
                  results + tile * kTile)) {
            is_valid = false;
          }
          splitter->finish(stream.key);
        }
      });
    }
    return is_valid;
  }

 private:
  const CountsJob& job_;
  const Levels levels_;
  Tree<WeightSource<Value>> tree_;
  // For each tile, numbered through all levels.
  Buffer<int64_t> counts_;
};

template <class Value>
Fault count_in_short_rows(const CountsJob& job, double work_per_row) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  const Tree<WeightSource<Value>> tree(job.length(), 0);
  parallel_for(job.rows.count, work_per_row, [&](int64_t row, int64_t end) {
    OwnSplitter splitter;
    while (row < end && !bad_rows.is_moot(row)) {
      const int room = splitter->start(job.length());
      const uint64_t key = job.locate(row).stream.key;
      for (const int64_t last = std::min(end, row + room); row < last; ++row) {
        const auto [values, stream] = job.locate(row);
        if (stream.key != key) {
          break;
        }
        tree.copy_weights(WeightSource<Value>{values}, 0, 0, splitter->weights());
        const int64_t total = job.total(row);
        if (total < 0 ||
            !splitter->add(
                total, stream.row_word, first_index_of_tile(0, 0), job.draws.of_row(row))) {
          bad_rows.reject(row);
        }
      }
      splitter->finish(key);
    }
  });
  return bad_rows.fault();
}

} // namespace

template <>
Fault run(const CountsJob& job) {
  const double splits = std::min<double>(job.length(), 8.0 * std::max<int64_t>(1, job.total(0)));
  const double work = 2 * job.length() + kWorkPerSplit * splits;
  if (job.length() > kTile) {
    return serve_by_dtype<CountsWorker>(job, work);
  }
  return with_value_type(
      job.rows, [&]<class Value>(Value) { return count_in_short_rows<Value>(job, work); });
}

} // namespace mylib::cpu::MYLIB_ISA
