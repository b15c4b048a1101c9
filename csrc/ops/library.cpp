// The schemas, and the registrations that do not depend on a device.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/operators.h"
#include "ops/support/backend.h"

namespace mylib {
namespace {

#define MYLIB_SEED_NUMBERS "Generator? generator=None, SymInt? seed=None, SymInt offset=0"
#define MYLIB_SEED_TENSORS \
  "Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None"
#define MYLIB_MULTINOMIAL_ARGUMENTS                                                  \
  "Tensor input, SymInt num_samples, bool replacement=False, *, " MYLIB_SEED_NUMBERS \
  ", int? dim=None, str on_invalid='assert', str on_shortfall='error', " MYLIB_SEED_TENSORS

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

void register_kernels(torch::Library& library) {
  library.impl("multinomial", TORCH_FN(multinomial));
  library.impl("_draw_slice", TORCH_FN(draw_slice));
  library.impl("alias_setup", TORCH_FN(alias_setup));
  library.impl("alias_draw", TORCH_FN(alias_draw));
  library.impl("sample_logits", TORCH_FN(sample_logits));
}

// A fragment, because other extensions use the namespace too.
TORCH_LIBRARY_FRAGMENT(mylib, library) {
  const std::vector<at::Tag> random = {
      at::Tag::nondeterministic_seeded, at::Tag::pt2_compliant_tag};
  library.def("multinomial(" MYLIB_MULTINOMIAL_ARGUMENTS ") -> Tensor", random);
  library.def(
      "multinomial.out(" MYLIB_MULTINOMIAL_ARGUMENTS ", Tensor(a!) out) -> Tensor(a!)",
      TORCH_FN(WithOut<decltype(multinomial)>::multinomial), random);
  library.def(
      "alias_setup(Tensor weights, *, str on_invalid='assert') -> (Tensor J, Tensor q)",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "alias_draw(Tensor q, Tensor J, SymInt num_samples, *, " MYLIB_SEED_NUMBERS
      ", str on_invalid='assert', " MYLIB_SEED_TENSORS ") -> Tensor",
      random);
  library.def(
      "sample_logits(Tensor logits, *, float temperature=1.0, SymInt top_k=0, float top_p=1.0, "
      "float min_p=0.0, SymInt? num_samples=None, bool return_logprobs=False, " MYLIB_SEED_NUMBERS
      ", str on_invalid='assert', Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, "
      "Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, " MYLIB_SEED_TENSORS
      ") -> (Tensor tokens, Tensor logprobs)",
      random);
  library.def(
      "_draw_slice(Tensor weights, int count, int first, int step, int seed, int offset, "
      "int row_id=0) -> Tensor");
  library.def("_set_override(str? on_shortfall) -> ()", TORCH_FN(set_override));
}

TORCH_LIBRARY_IMPL(mylib, Meta, library) {
  register_kernels(library);
}

// No result is differentiable.
TORCH_LIBRARY_IMPL(mylib, Autograd, library) {
  for (const char* name : kOperatorNames) {
    library.impl(name, torch::CppFunction::makeFallthrough());
  }
}

} // namespace mylib
