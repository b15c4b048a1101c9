// The arguments that choose an operator's random streams.
#pragma once

#include "ops/support/batch.h"

namespace mylib {

#define MYLIB_SEED_NUMBERS "Generator? generator=None, SymInt? seed=None, SymInt offset=0"
#define MYLIB_SEED_NUMBER_PARAMETERS \
  const std::optional<at::Generator>&generator, std::optional<c10::SymInt> seed, c10::SymInt offset

#define MYLIB_SEED_TENSORS \
  "Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None"
#define MYLIB_SEED_TENSOR_PARAMETERS                                      \
  const OptionalTensor &seed_tensor, const OptionalTensor &offset_tensor, \
      const OptionalTensor &row_ids

#define MYLIB_SEED_ARGUMENTS {generator, seed, offset, seed_tensor, offset_tensor, row_ids}

struct SeedArguments {
  const std::optional<at::Generator>& generator;
  const std::optional<c10::SymInt>& seed;
  const c10::SymInt& offset;
  const OptionalTensor& seed_tensor;
  const OptionalTensor& offset_tensor;
  const OptionalTensor& row_ids;

  bool is_seeded() const {
    return seed || seed_tensor;
  }

  void check(const Batch& batch) const;
  // Advances the generator, if there is no seed.
  Seeding take(Batch& batch) const;
};

} // namespace mylib
