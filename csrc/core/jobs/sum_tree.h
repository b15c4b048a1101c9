// What is asked of a tree. See Note [Sum tree]. Each job has one row.
#pragma once

#include "core/jobs/job.h"
#include "core/tree_extremes.h"
#include "core/weights.h"

namespace mylib {

// So that a position in the batch fits beside a float's sign bit.
constexpr int64_t kMaxUpdates = int64_t{1} << 31;

// Its row holds the weights. It writes every cell.
struct TreeBuildJob : JobOnRows {
  SumTreeMemory tree;

  MYLIB_INLINE Entry classify(int64_t, int64_t index) const {
    return classify_weight(rows.first.widened(index));
  }

  // All zeros are no fault here.
  MYLIB_INLINE Fault explain(int64_t row, Inspection inspection) const {
    return explain_weights(rows.first, row, {inspection.first_bad, 1});
  }
};

// A job on some of the leaves. Its row has an entry for each.
struct TreeEntriesJob : JobOnRows {
  SumTreeMemory tree;
  Indices indices;

  MYLIB_INLINE bool is_in_range(int64_t index) const {
    return uint64_t(index) < uint64_t(tree.length);
  }

  MYLIB_INLINE Fault fault_of_index(int64_t place) const {
    const int64_t index = indices.at(place);
    return {
        is_in_range(index) ? Cause::kChanged : Cause::kBadIndex, 0, place, 0, index, tree.length};
  }
};

template <class Value>
struct Change {
  int64_t index;
  Value weight;
};

// Its row holds the new weights. The last of repeated indices wins, and a fault changes nothing.
struct TreeUpdateJob : TreeEntriesJob {
  // The cells of its TreeExtremes, or null.
  int64_t* extremes;

  // The index is -1 if the change is invalid. A weight has no sign bit, not even a zero.
  template <class Value>
  MYLIB_INLINE Change<Value> change(int64_t place) const {
    const int64_t index = indices.at(place);
    const double weight = rows.first.widened(place);
    const bool is_valid = is_in_range(index) && weight >= 0 && is_valid_weight(Value(weight));
    return {is_valid ? index : -1, Value(fabs(weight))};
  }

  MYLIB_INLINE Entry classify(int64_t, int64_t place) const {
    const int64_t index = tree.is_double ? change<double>(place).index : change<float>(place).index;
    return index < 0 ? Entry::kBad : Entry::kDrawable;
  }

  MYLIB_INLINE Fault explain(int64_t, Inspection inspection) const {
    const int64_t place = lesser(inspection.first_bad, length() - 1);
    const Fault of_index = fault_of_index(place);
    const double weight = rows.first.widened(place);
    if (of_index.cause == Cause::kBadIndex || classify(0, place) != Entry::kBad) {
      return of_index;
    }
    Fault fault = is_valid_weight(weight) ? Fault{Cause::kWeightTooLarge, 0, place, weight}
                                          : explain_weights(rows.first, 0, {place});
    fault.is_of_update = true;
    fault.integer = of_index.integer;
    return fault;
  }
};

// Its row is the result, which is contiguous. Without indices it reads every leaf.
struct TreeReadJob : TreeEntriesJob {
  void* weights;

  template <class Value>
  MYLIB_INLINE bool read(const SumTree<Value>& sums, int64_t place) const {
    const int64_t index = indices.data ? indices.at(place) : place;
    static_cast<Value*>(weights)[place] = is_in_range(index) ? sums.leaf(index) : Value(kNan);
    return is_in_range(index);
  }

  MYLIB_INLINE Entry classify(int64_t, int64_t place) const {
    return is_in_range(indices.at(place)) ? Entry::kDrawable : Entry::kBad;
  }

  MYLIB_INLINE Fault explain(int64_t, Inspection inspection) const {
    return fault_of_index(lesser(inspection.first_bad, length() - 1));
  }
};

// Writes every cell of a tree's TreeExtremes. Its row is empty, so nothing can be invalid.
struct TreeExtremesJob : TreeBuildJob {
  int64_t* extremes;
};

// Its row is empty: only a tree of zeros is invalid.
struct TreeSampleJob : SamplingJob {
  SumTreeMemory tree;
  // Whether draw j lands in the j-th equal slice of the buckets. One point is then carried down all
  // the levels, in place of a fresh uniform for each.
  bool is_stratified;

  // From the draw's block for level 0.
  MYLIB_INLINE double uniform_in_stratum(int64_t column, PhiloxBlock block) const {
    return lesser(kLargestUniform, (column + uniform_of_level(block, 0)) / draws.count);
  }

  MYLIB_INLINE Entry classify(int64_t, int64_t) const {
    return Entry::kUndrawable;
  }

  MYLIB_INLINE Fault explain(int64_t, Inspection) const {
    return {Cause::kNoPositiveWeight};
  }
};

} // namespace mylib
