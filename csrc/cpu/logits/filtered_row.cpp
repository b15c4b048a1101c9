#include "cpu/logits/filtered_row.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
bool FilteredRow<Value>::check(int64_t row, const Row& values) {
  return job_.filters(row).is_valid && tops_.find({values, job_.token_mask(row)});
}

template <class Value>
bool FilteredRow<Value>::open(int64_t row, const Row& values) {
  if (!job_.has_shared_filters) {
    filters_ = job_.filters(row);
  }
  // Part by part, since building a whole source and copying it is a tenth of a short row's time.
  source_.row.stored = values;
  source_.row.mask = job_.token_mask(row);
  source_.row.threshold = {};
  source_.tempering = filters_.first_tempering();
  source_.block_tops = nullptr;
  source_.has_tops = false;
  if (!filters_.is_valid || !filters_.has_threshold()) {
    return filters_.is_valid;
  }
  const double total = filters_.needs_total() ? root().sum : find_tops();
  if (!is_valid_total(total)) {
    return false;
  }
  source_.tempering = filters_.tempering;
  source_.row.threshold = finder_.find(filters_, total);
  return true;
}

template <class Value>
bool FilteredRow<Value>::find_tops() {
  if (!source_.has_tops && tops_.find(source_.row)) {
    use_tops();
  }
  return source_.has_tops;
}

template <class Value>
template <Sums kSums>
Node FilteredRow<Value>::sum_row(float* tile_depths) {
  LogitPass<Value, kSums> pass(
      source_, source_.has_tops ? nullptr : tops_.expect(source_.row), tile_depths);
  tree_.build(pass);
  const Node found = tree_.root(pass);
  if (!source_.has_tops && is_valid_total(found.sum)) {
    use_tops();
  }
  return found;
}

template <class Value>
Node FilteredRow<Value>::root() {
  return sum_row<Sums::kWithTops>(nullptr);
}

template <class Value>
Node FilteredRow<Value>::root_and_depths(uint64_t& depths) {
  const int64_t tiles = divide_up(job_.length(), kTile);
  std::fill_n(tile_depths_.reserve(tiles), tiles, 0);
  const Node found = sum_row<Sums::kWithDepths>(tile_depths_.data());
  const Masses masses(job_.length());
  depths = 0;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const Node node = tiles == 1 ? found : tree_.leaf_node(tile);
    depths += depths_in_row(node, tile_depths_[tile], source_.tempering, found.top, masses);
  }
  return found;
}

template <class Value>
Node FilteredRow<Value>::draw(Stream stream, const Draws& draws, int64_t row) {
  LogitPass<Value> pass(source_);
  tree_.build(pass);
  return tree_.draw(pass, stream, draws, row);
}

template <class Value>
bool FilteredRow<Value>::draw_roughly(Stream stream, const Draws& draws, int64_t row) {
  const int64_t tiles = divide_up(job_.length(), kTile);
  // What is in doubt is summed twice, which must be rare enough to repay the cheaper sums.
  constexpr double kMostInDoubt = 0.25;
  if (!std::is_same_v<Value, float> || tiles <= 2 * draws.count ||
      tree_.share_in_doubt() * kRoughMargin * draws.count > kMostInDoubt) {
    return false;
  }
  tree_.build(LogitPass<Value, Sums::kRough>(source_));
  return tree_.draw_from_rough(LogitPass<Value>(source_), stream, draws, row, kRoughMargin);
}

template <class Value>
void FilteredRow<Value>::copy_weights(int level, int64_t tile, double* to) const {
  tree_.copy_weights(LogitPass<Value>(source_), level, tile, to);
}

template <class Value>
Value FilteredRow<Value>::bound_of_best(int64_t count) {
  const int64_t tiles = divide_up(job_.length(), kTile);
  if (2 * count <= tiles) {
    const Measure<Value> counting({Search::kCount}, tiles, 0);
    const Value low = -kLargest<Value>;
    const Crossing<Value> bound =
        selector_.select(tops_.of_tiles(), tiles, low, source_.row_top, count, counting);
    return bound.is_found ? bound.value : low;
  }
  Settings best = Settings::all_off();
  best.values[kTopK] = count;
  return finder_.find(Filters(best, {}, job_.length()), 0).value;
}

template <class Value>
void FilteredRow<Value>::use_tops() {
  source_.has_tops = true;
  source_.tile_tops = tops_.of_tiles();
  source_.block_tops = tops_.of_blocks();
  source_.row_top = tops_.of_row();
}

template class FilteredRow<float>;
template class FilteredRow<double>;

} // namespace mylib::cpu::MYLIB_ISA
