// See Note [Sum tree]. Each step is taken for a whole group of draws, so that the cache misses
// overlap.
#include "core/jobs/sum_tree.h"

#include <cassert>

#include "cpu/support/driver.h"
#include "cpu/support/random.h"
#include "cpu/support/read.h"

namespace mylib::cpu::MYLIB_ISA {
namespace {

constexpr double kWorkPerStrand = 100;
constexpr int kDrawsAtOnce = 2 * kBlocksAtOnce;

template <class T>
MYLIB_INLINE void prefetch_32(const T* first) {
  for (size_t line = 0; line < 32; line += 64 / sizeof(T)) {
    __builtin_prefetch(first + line);
  }
  // GCC drops the call of a lambda that only prefetches.
  asm volatile("");
}

constexpr auto kForEach = [](int64_t count, const auto& body) {
  parallel_for(count, kWorkPerStrand, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      body(item);
    }
  });
};

// Calls serve(tree), which says whether the job's row was valid.
template <class Job, class Serve>
Fault serve_tree(const Job& job, Serve serve) {
  const ExactArithmetic exact;
  BadRows bad_rows(job);
  if (!with_sum_tree(job.tree, serve)) {
    bad_rows.reject(0);
  }
  return bad_rows.fault();
}

template <class Value>
void draw_group(const TreeSampleJob& job, const SumTree<Value>& tree, int64_t first, int count) {
  const Stream stream = job.locate(0).stream;
  int64_t* indices = job.draws.indices + first;
  PhiloxBlock blocks[kDrawsAtOnce + kBlocksAtOnce];
  Landing landings[kDrawsAtOnce];
  double carried[kDrawsAtOnce];
  std::fill_n(indices, count, 0);
  if (job.is_stratified) {
    fill_blocks(stream, purpose_of_level(0), first, 1, 0, count, blocks);
    for (int draw = 0; draw < count; ++draw) {
      carried[draw] = job.uniform_in_stratum(first + draw, blocks[draw]);
    }
  }
  for (int level = tree.levels.count - 1; level >= 0; --level) {
    if (!job.is_stratified && (level == tree.levels.count - 1 || level % 2 == 1)) {
      fill_blocks(stream, purpose_of_level(level), first, 1, 0, count, blocks);
    }
    for (int draw = 0; draw < count; ++draw) {
      const double uniform =
          job.is_stratified ? carried[draw] : uniform_of_level(blocks[draw], level);
      landings[draw] = tree.land(level, indices[draw], uniform);
      tree.with_strand(level, landings[draw].strand, [](auto* entries) { prefetch_32(entries); });
    }
    for (int draw = 0; draw < count; ++draw) {
      assert(landings[draw].strand / kStrands == indices[draw]);
      indices[draw] = tree.pick(level, landings[draw]);
      assert(indices[draw] >= 0 && indices[draw] < tree.levels.lengths[level]);
      if (level > 0) {
        prefetch_32(tree.strand_sums(level - 1, indices[draw]));
      }
    }
    for (int draw = 0; job.is_stratified && level > 0 && draw < count; ++draw) {
      carried[draw] = tree.remainder(level, landings[draw], indices[draw]);
    }
  }
}

} // namespace

template <>
Fault run(const TreeBuildJob& job) {
  return serve_tree(job, [&]<class Value>(const SumTree<Value>& tree) {
    std::fill_n(job.tree.cells, job.tree.layout().leaves, 0);
    std::atomic<bool> are_valid = true;
    parallel_for(tree.levels.tiles(0), 2 * kTile, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int size = tile_size(job.length(), tile);
        alignas(64) Value buffer[kTile];
        const Value* weights = read(job.rows.first, tile * kTile, size, buffer);
        Value* leaves = &tree.leaf(tile * kTile);
        for (int index = 0; index < kTile; ++index) {
          tree.leaf(tile * kTile + index) = index < size ? weights[index] + 0 : 0;
        }
        seal(leaves);
        if (std::count_if(
                leaves, leaves + kTile, [](Value own) { return !is_valid_weight(own); })) {
          are_valid = false;
        }
      }
    });
    tree.refresh_all(kForEach, tree);
    return bool(are_valid);
  });
}

template <>
Fault run(const TreeUpdateJob& job) {
  return serve_tree(job, [&]<class Value>(const SumTree<Value>& tree) {
    const int64_t count = job.length();
    const TreeExtremes<Value> extremes(tree, job.extremes);
    Buffer<Change<Value>> memory;
    Change<Value>* changes = memory.reserve(count);
    for (int64_t place = 0; place < count; ++place) {
      const int64_t index = (changes[place] = job.change<Value>(place)).index;
      if (index < 0) {
        return false;
      }
      tree.with_strand(0, strand_of(index), [](auto* entries) { prefetch_32(entries); });
      prefetch_32(tree.strand_sums(0, index / kTile));
      if (extremes.are_kept()) {
        __builtin_prefetch(extremes.of_leaf_strand(strand_of(index)));
      }
    }
    // Few changes move their strand's extremes, and so only those are followed up.
    Buffer<int64_t> moving;
    moving.reserve(extremes.are_kept() ? count : 0);
    int64_t moved = 0;
    for (int64_t place = 0; place < count; ++place) {
      const auto [index, weight] = changes[place];
      if (extremes.are_kept()) {
        moving[moved] = index;
        moved += extremes.may_change(index, weight);
      }
      tree.leaf(index) = weight;
    }
    const auto index_at = [&](int64_t place) { return changes[place].index; };
    tree.refresh(count, index_at, kForEach, tree);
    if (moved >= tree.levels.tiles(0) * kStrands) {
      tree.refresh_all(kForEach, extremes);
      return true;
    }
    for (int64_t place = 0; place < moved; ++place) {
      extremes.refresh_above(moving[place]);
    }
    if (moved > 0) {
      extremes.publish();
    }
    return true;
  });
}

template <>
Fault run(const TreeExtremesJob& job) {
  return serve_tree(job, [&](const auto& tree) {
    tree.refresh_all(kForEach, TreeExtremes(tree, job.extremes));
    return true;
  });
}

template <>
Fault run(const TreeReadJob& job) {
  return serve_tree(job, [&](const auto& tree) {
    std::atomic<bool> are_valid = true;
    parallel_for(job.length(), 4, [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) {
        if (!job.read(tree, place)) {
          are_valid = false;
        }
      }
    });
    return bool(are_valid);
  });
}

template <>
Fault run(const TreeSampleJob& job) {
  return serve_tree(job, [&](const auto& tree) {
    if (!tree.has_weight()) {
      return false;
    }
    const double work = 2 * kWorkPerStrand * tree.levels.count;
    parallel_for(job.draws.count, work, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kDrawsAtOnce) {
        const int count = std::min<int64_t>(kDrawsAtOnce, end - first);
        draw_group(job, tree, first, count);
      }
    });
    return true;
  });
}

} // namespace mylib::cpu::MYLIB_ISA
