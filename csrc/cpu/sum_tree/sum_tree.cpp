// See Note [Sum tree]. Each step is taken for a whole batch, so that the cache misses overlap.
#include "core/jobs/sum_tree.h"

#include "cpu/support/driver.h"
#include "cpu/support/random.h"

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
void draw_batch(
    const SumTree<Value>& tree, Stream stream, int64_t first, int count, int64_t* indices) {
  PhiloxBlock blocks[kDrawsAtOnce + kBlocksAtOnce];
  Landing landings[kDrawsAtOnce];
  std::fill_n(indices, count, 0);
  for (int level = tree.levels.count - 1; level >= 0; --level) {
    if (level == tree.levels.count - 1 || level % 2 == 1) {
      fill_blocks(stream, purpose_of_level(level), first, 1, 0, count, blocks);
    }
    for (int draw = 0; draw < count; ++draw) {
      landings[draw] = tree.land(level, indices[draw], uniform_of_level(blocks[draw], level));
      tree.with_strand(level, landings[draw].strand, [](auto* entries) { prefetch_32(entries); });
    }
    for (int draw = 0; draw < count; ++draw) {
      indices[draw] = tree.pick(level, landings[draw]);
      if (level > 0) {
        prefetch_32(tree.strand_sums(level - 1, indices[draw]));
      }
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
    tree.refresh(kNowhere, [](int64_t) { return int64_t{0}; }, kForEach);
    return bool(are_valid);
  });
}

template <>
Fault run(const TreeUpdateJob& job) {
  return serve_tree(job, [&]<class Value>(const SumTree<Value>& tree) {
    const int64_t count = job.length();
    Buffer<Change<Value>> memory;
    Change<Value>* changes = memory.reserve(count);
    for (int64_t place = 0; place < count; ++place) {
      const int64_t index = (changes[place] = job.change<Value>(place)).index;
      if (index < 0) {
        return false;
      }
      tree.with_strand(0, strand_of(index), [](auto* entries) { prefetch_32(entries); });
      prefetch_32(tree.strand_sums(0, index / kTile));
    }
    for (int64_t place = 0; place < count; ++place) {
      tree.leaf(changes[place].index) = changes[place].weight;
    }
    tree.refresh(count, [&](int64_t place) { return changes[place].index; }, kForEach);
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
    const Stream stream = job.locate(0).stream;
    const double work = 2 * kWorkPerStrand * tree.levels.count;
    parallel_for(job.draws.count, work, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kDrawsAtOnce) {
        const int count = std::min<int64_t>(kDrawsAtOnce, end - first);
        draw_batch(tree, stream, first, count, job.draws.indices + first);
      }
    });
    return true;
  });
}

} // namespace mylib::cpu::MYLIB_ISA
