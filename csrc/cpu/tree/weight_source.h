// A row of weights, as the Source of a Tree.
#pragma once

#include "cpu/support/read.h"
#include "cpu/support/scan.h"
#include "cpu/tree/tree.h"

namespace mylib::cpu::MYLIB_ISA {

template <class Value>
struct WeightSource {
  using Weight = Value;
  static constexpr double kWork = 1;

  Row row;

  const Value* leaf(int64_t tile, int size, Value* buffer, double& top) const {
    const Value* weights = read(row, tile * kTile, size, buffer);
    top = 0;
    if constexpr (std::is_same_v<Value, double>) {
      const WeightScale scale = WeightScale::for_heaviest(largest(weights, size));
      if (scale.is_shrunk) {
        top = scale.top();
        for (int index = 0; index < size; ++index) {
          buffer[index] = scale.applied(weights[index]);
        }
        return buffer;
      }
    }
    return weights;
  }

  void rescale(const Node* nodes, int count, double top, double* __restrict weights) const {
    for (int index = 0; index < count; ++index) {
      weights[index] = WeightScale::rescaled(nodes[index], top);
    }
  }
};

} // namespace mylib::cpu::MYLIB_ISA
