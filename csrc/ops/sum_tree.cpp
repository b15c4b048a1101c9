// mylib::sum_tree_build, _update, _read, _total, _sample, _extremes and _min_or_max. A tree is an
// int64 tensor and its length.
#include <pthread.h>

#include <mutex>

#include "ops/support/seeds.h"

namespace mylib {
namespace {

// A CPU tree is used by one thread at a time. Its address chooses its lock.
struct TreeLocks {
  static constexpr int kCount = 61;
  static inline std::mutex all[kCount];

  // So that a forked worker inherits no held lock, and no half of an update.
  TreeLocks() {
    const auto unlock = [] { std::ranges::for_each(all, &std::mutex::unlock); };
    pthread_atfork([] { std::ranges::for_each(all, &std::mutex::lock); }, unlock, unlock);
  }
} tree_locks;

std::unique_lock<std::mutex> lock_if_on_cpu(const at::Tensor& tree) {
  if (!tree.is_cpu()) {
    return {};
  }
  return std::unique_lock(TreeLocks::all[uintptr_t(tree.const_data_ptr()) % TreeLocks::kCount]);
}

template <class Job>
Fault run_locked(const at::Tensor& tree, const Batch& batch, Job& job) {
  job.rows.count = 1;
  const auto lock = lock_if_on_cpu(tree);
  return batch.run(job);
}

// Levels' count of tiles, without a branch, so that one compiled graph serves every length.
c10::SymInt cells_for(const c10::SymInt& length, bool is_double) {
  const c10::SymInt leaf_tiles = (length + (kTile - 1)) / kTile;
  c10::SymInt all_tiles = leaf_tiles;
  c10::SymInt tiles = leaf_tiles;
  for (int level = 1; level < kMaxLevels; ++level) {
    // No level lies above a single tile.
    tiles = ((tiles + (kTile - 1)) / kTile).min((tiles - 1).max(0));
    all_tiles += tiles;
  }
  return SumTreeMemory::layout_for(leaf_tiles, all_tiles, is_double).end;
}

SumTreeMemory memory_of(const at::Tensor& tree, int64_t length) {
  check_categories(length, kMaxCategories);
  TORCH_CHECK(
      tree.scalar_type() == at::kLong, "tree must be int64, as sum_tree_build made it, but is ",
      tree.scalar_type());
  check_one_axis("tree", tree);
  SumTreeMemory memory = {nullptr, length, false};
  memory.is_double = tree.sym_size(0) != memory.layout().end;
  TORCH_CHECK(
      tree.sym_size(0) == memory.layout().end, "a tensor of ", tree.sym_size(0),
      " cells is not a tree of ", length,
      " weights; pass the length that sum_tree_build was given");
  if (!tree.is_meta()) {
    memory.cells = const_cast<int64_t*>(tree.const_data_ptr<int64_t>());
    TORCH_CHECK(tree.is_contiguous(), "tree must be contiguous, but has stride ", tree.stride(0));
    TORCH_CHECK(uintptr_t(memory.cells) % 8 == 0, "tree must be aligned to 8 bytes, but is not");
  }
  return memory;
}

void check_extremes(const at::Tensor& extremes) {
  TORCH_CHECK(
      extremes.scalar_type() == at::kLong && extremes.dim() == 1 && extremes.sym_size(0) > 2 &&
          (extremes.is_meta() ||
           (extremes.is_contiguous() && uintptr_t(extremes.const_data_ptr()) % 8 == 0)),
      "extremes must be contiguous and aligned int64 cells, as sum_tree_extremes makes them, but "
      "is ",
      extremes.scalar_type(), " of shape ", extremes.sym_sizes());
}

at::Tensor sum_tree_build(const at::Tensor& weights, std::string_view on_invalid) {
  TreeBuildJob job;
  job.on_invalid = parse_on_invalid(on_invalid, false);
  check_one_axis("weights", weights);
  check_rows_of_weights("weights", weights);
  Batch batch(weights, 0);
  const bool is_double = weights.scalar_type() == at::kDouble;
  const at::Tensor tree = batch.empty(cells_for(weights.sym_size(0), is_double), at::kLong);
  if (!weights.is_meta()) {
    job.rows = batch.rows();
    job.tree = {tree.mutable_data_ptr<int64_t>(), weights.size(0), is_double};
    raise_if_faulty(batch.run(job), weights.scalar_type());
  }
  return tree;
}

void sum_tree_update(
    const at::Tensor& tree,
    int64_t length,
    const at::Tensor& indices,
    const at::Tensor& weights,
    std::string_view on_invalid,
    const OptionalTensor& extremes) {
  TreeUpdateJob job = {};
  job.on_invalid = parse_on_invalid(on_invalid, false);
  job.tree = memory_of(tree, length);
  if (extremes) {
    check_extremes(*extremes);
    TORCH_CHECK(
        extremes->sym_size(0) == cells_of_extremes(job.tree) && extremes->device() == tree.device(),
        "extremes must have ", cells_of_extremes(job.tree), " cells on ", tree.device(),
        ", as sum_tree_extremes makes them for this tree, but has ", extremes->sym_size(0), " on ",
        extremes->device());
  }
  Batch batch(tree, 0);
  batch.check_indices("indices", indices);
  check_weights_dtype(weights);
  check_device("weights", weights, tree);
  TORCH_CHECK(
      weights.dim() == 0 || weights.sym_sizes().equals(indices.sym_sizes()),
      "weights must be a scalar, or have the indices' shape ", indices.sym_sizes(),
      ", but have shape ", weights.sym_sizes());
  if (tree.is_meta() || indices.numel() == 0) {
    return;
  }
  TORCH_CHECK(
      indices.numel() <= kMaxUpdates, "an update may have at most ", kMaxUpdates,
      " entries, but got ", indices.numel(), "; split it into several");
  job.tree.cells = tree.mutable_data_ptr<int64_t>();
  job.extremes = extremes ? extremes->mutable_data_ptr<int64_t>() : nullptr;
  job.indices = batch.indices_in_place(indices.flatten());
  job.rows.first =
      batch.flat_row(weights.dim() == 0 ? weights.expand(indices.numel()) : weights.flatten());
  raise_if_faulty(run_locked(tree, batch, job), weights.scalar_type());
}

at::Tensor sum_tree_read(
    const at::Tensor& tree,
    int64_t length,
    const OptionalTensor& indices,
    std::string_view on_invalid) {
  TreeReadJob job = {};
  job.on_invalid = parse_on_invalid(on_invalid, false);
  job.tree = memory_of(tree, length);
  Batch batch(tree, 0);
  const at::ScalarType dtype = job.tree.is_double ? at::kDouble : at::kFloat;
  if (indices) {
    batch.check_indices("indices", *indices);
  }
  const at::Tensor weights =
      indices ? batch.empty_of(indices->sym_sizes(), dtype) : batch.empty(length, dtype);
  if (!tree.is_meta() && weights.numel() > 0) {
    job.indices = indices ? batch.indices_in_place(indices->flatten()) : Indices{};
    job.rows.first.length = weights.numel();
    job.weights = weights.mutable_data_ptr();
    raise_if_faulty(run_locked(tree, batch, job), dtype);
  }
  return weights;
}

// Reading a cell takes an operator, since Inductor would take a copy of the cell for a view of it,
// and read it too late.
at::Tensor double_in_cell(const at::Tensor& cells, int64_t place) {
  const at::Tensor value = Batch(cells, 0).empty(std::nullopt, at::kDouble);
  if (cells.is_cpu()) {
    const auto lock = lock_if_on_cpu(cells);
    *value.mutable_data_ptr<double>() = bit_cast<double>(cells.const_data_ptr<int64_t>()[place]);
  } else if (!cells.is_meta()) {
    value.copy_(cells[place].view(at::kDouble));
  }
  return value;
}

at::Tensor sum_tree_total(const at::Tensor& tree, int64_t length) {
  memory_of(tree, length);
  return double_in_cell(tree, 0);
}

at::Tensor sum_tree_extremes(const at::Tensor& tree, int64_t length) {
  TreeExtremesJob job = {};
  job.tree = memory_of(tree, length);
  const Batch batch(tree, 0);
  const at::Tensor extremes = batch.empty(cells_of_extremes(job.tree), at::kLong);
  if (!tree.is_meta()) {
    job.extremes = extremes.mutable_data_ptr<int64_t>();
    run_locked(tree, batch, job);
  }
  return extremes;
}

// An update writes each of the two once, so this sees it wholly or not at all.
at::Tensor sum_tree_min_or_max(const at::Tensor& extremes, bool is_max) {
  check_extremes(extremes);
  return double_in_cell(extremes, is_max);
}

// Sees an update by another thread wholly or not at all.
at::Tensor sum_tree_clone(const at::Tensor& tree) {
  const auto lock = lock_if_on_cpu(tree);
  return tree.clone();
}

at::Tensor sum_tree_sample(
    const SeedArguments& seeds,
    const at::Tensor& tree,
    int64_t length,
    c10::SymInt num_samples,
    std::string_view on_invalid,
    std::string_view method) {
  TreeSampleJob job = {};
  job.is_stratified = parse_choice("method", method, {"independent", "stratified"});
  job.on_invalid = parse_on_invalid(on_invalid, true);
  job.tree = memory_of(tree, length);
  check_num_samples(num_samples);
  Batch batch(tree, 0);
  seeds.check(batch);
  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!tree.is_meta()) {
    job.seeding = seeds.take(batch);
    job.draws = {samples.mutable_data_ptr<int64_t>(), samples.size(0)};
    raise_if_faulty(run_locked(tree, batch, job), at::kDouble);
  }
  return samples;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  define_operator<sum_tree_build>(
      library, "sum_tree_build(Tensor weights, *, str on_invalid='assert') -> Tensor");
  define_operator<sum_tree_update>(
      library,
      "sum_tree_update(Tensor(a!) tree, int length, Tensor indices, Tensor weights, *, str "
      "on_invalid='assert', Tensor(b!)? extremes=None) -> ()");
  define_operator<sum_tree_read>(
      library,
      "sum_tree_read(Tensor tree, int length, Tensor? indices=None, *, str on_invalid='assert') -> "
      "Tensor");
  define_operator<sum_tree_total>(library, "sum_tree_total(Tensor tree, int length) -> Tensor");
  define_operator<sum_tree_extremes>(
      library, "sum_tree_extremes(Tensor tree, int length) -> Tensor");
  define_operator<sum_tree_min_or_max>(
      library, "sum_tree_min_or_max(Tensor extremes, bool is_max) -> Tensor");
  define_operator<sum_tree_clone>(library, "_sum_tree_clone(Tensor tree) -> Tensor");
  define_operator<sum_tree_sample>(
      library,
      "sum_tree_sample(Tensor tree, int length, SymInt num_samples, *, str on_invalid='assert', "
      "str method='independent') -> Tensor");
}

} // namespace mylib
