// The arguments that choose an operator's random streams.
#pragma once

#include "ops/support/registry.h"

namespace mylib {

struct SeedArguments {
  const std::optional<at::Generator>& generator;
  std::optional<c10::SymInt> seed = {};
  c10::SymInt offset = 0;
  OptionalTensor seed_tensor = {};
  OptionalTensor offset_tensor = {};
  OptionalTensor row_ids = {};

  bool is_seeded() const {
    return seed || seed_tensor;
  }

  void check(const Batch& batch) const {
    TORCH_CHECK(!(seed && seed_tensor), "pass seed or seed_tensor, not both");
    TORCH_CHECK(!(is_seeded() && generator), "pass seed or generator, not both");
    TORCH_CHECK(
        is_seeded() || !offset_tensor,
        "offset was given without a seed; pass seed= too, or leave offset out");
    TORCH_CHECK(
        is_seeded() || offset == 0, "offset=", offset,
        " was given without a seed; pass seed= too, or leave offset out");
    TORCH_CHECK(
        !generator || batch.device().is_meta() ||
            generator->device().type() == batch.device().type(),
        "Expected a '", batch.device().type(), "' device type for generator but found '",
        generator->device().type(), "'; pass a torch.Generator on the input's device");
    batch.check_per_row("seed", seed_tensor, PerRow::kInteger);
    batch.check_per_row("offset", offset_tensor, PerRow::kInteger);
    batch.check_per_row("row_ids", row_ids, PerRow::kInteger);
  }

  // Advances the generator, if there is no seed.
  Seeding take(Batch& batch) const {
    Seeding seeding;
    if (is_seeded()) {
      seeding.seed = batch.integers(seed ? seed->expect_int() : 0, seed_tensor);
      seeding.offset = batch.integers(offset.expect_int(), offset_tensor);
    } else {
      seeding = backend_of(batch.device().type()).take_key(generator);
    }
    const bool has_own_seeds = seed_tensor && seed_tensor->dim() > 0;
    seeding.row_id = batch.integers(0, row_ids);
    seeding.row_step = has_own_seeds || row_ids ? 0 : 1;
    seeding.derive_shared_key();
    return seeding;
  }
};

template <auto kKernel, class Result, class... Own>
struct Ungrouped<kKernel, Result (*)(const SeedArguments&, Own...)> {
  using Tensor = const OptionalTensor&;

  static Result call(
      Own... own,
      const std::optional<at::Generator>& generator,
      std::optional<c10::SymInt> seed,
      c10::SymInt offset,
      Tensor seeds,
      Tensor offsets,
      Tensor row_ids) {
    return kKernel({generator, seed, offset, seeds, offsets, row_ids}, std::forward<Own>(own)...);
  }

  using Kernel = TORCH_FN_TYPE(call);

  static std::string keywords() {
    return ", Generator? generator=None, SymInt? seed=None, SymInt offset=0, Tensor? "
           "seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None";
  }
};

} // namespace mylib
