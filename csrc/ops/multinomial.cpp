// mylib::multinomial.
#include "ops/multinomial.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/support/out.h"

namespace mylib {

at::Tensor multinomial(
    const SeedArguments& seeds,
    const at::Tensor& input,
    c10::SymInt num_samples,
    bool replacement,
    std::optional<int64_t> dim,
    std::string_view on_invalid,
    std::string_view on_shortfall) {
  MultinomialJob job;
  job.replacement = replacement;
  job.on_invalid = parse_on_invalid(on_invalid, true);
  const OnShortfall shortfall = parse_on_shortfall(on_shortfall);
  job.on_shortfall = replacement ? OnShortfall::kError : shortfall;
  if (!dim) {
    check_rank_1_or_2(input, "; for any other rank, pass dim= to name the axis to sample from");
  }
  check_weights_dtype(input);
  const int64_t axis = c10::maybe_wrap_dim(dim.value_or(-1), input.dim(), /*wrap_scalar=*/false);
  const c10::SymInt categories = input.sym_size(axis);
  check_num_samples(num_samples);
  const bool is_padded = job.on_shortfall == OnShortfall::kPad;
  if (!replacement && !is_padded) {
    TORCH_SYM_CHECK(
        num_samples.sym_le(categories),
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement, but got "
        "num_samples=",
        num_samples, " for ", categories,
        R"( categories; draw fewer, or pass replacement=True or on_shortfall="pad")");
  }
  check_categories(categories, kMaxCategories);
  Batch batch(input, axis);
  seeds.check(batch);

  const at::Tensor samples = batch.empty(num_samples, at::kLong);
  if (!input.is_meta()) {
    job.rows = batch.rows();
    job.seeding = seeds.take(batch);
    const bool is_overlong = is_padded && num_samples > categories;
    const at::Tensor drawn = is_overlong ? batch.empty(categories, at::kLong) : samples;
    job.draws = {drawn.mutable_data_ptr<int64_t>(), drawn.size(-1)};
    raise_if_faulty(batch.run(job), input.scalar_type());
    if (is_overlong) {
      samples.fill_(-1).narrow(-1, 0, drawn.size(-1)).copy_(drawn);
    }
  }
  return axis == input.dim() - 1 ? samples : samples.movedim(-1, axis).contiguous();
}

namespace {

// The `out` overload of an operator whose kernel has this signature.
template <class Signature>
struct WithOut;

template <class... Rest>
struct WithOut<at::Tensor(const at::Tensor&, Rest...)> {
  static at::Tensor& multinomial(const at::Tensor& input, Rest... rest, at::Tensor& out) {
    static const auto functional = c10::Dispatcher::singleton()
                                       .findSchemaOrThrow("mylib::multinomial", "")
                                       .typed<at::Tensor(const at::Tensor&, Rest...)>();
    check_out(out, input);
    return write_out(out, functional.call(input, rest...));
  }
};

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  const std::string arguments =
      "Tensor input, SymInt num_samples, bool replacement=False, *, int? dim=None, str "
      "on_invalid='assert', str on_shortfall='error'";
  define_operator<multinomial>(library, "multinomial(" + arguments + ") -> Tensor");
  using Flat = Ungrouped<multinomial>;
  const std::string schema =
      "multinomial.out(" + arguments + Flat::keywords() + ", Tensor(a!) out) -> Tensor(a!)";
  const auto with_out = TORCH_FN(WithOut<decltype(Flat::call)>::multinomial);
  library.def(schema.c_str(), with_out, tags_for(schema));
  // Torch's own fallback refuses a custom operator that returns its `out`.
  library.impl("multinomial.out", torch::dispatch(c10::DispatchKey::Functionalize, with_out));
}

} // namespace mylib
