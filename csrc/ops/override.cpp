// Puts our kernels under aten::multinomial, for as long as a library that holds them lives.
#include <torch/library.h>

#include <atomic>

#include "ops/multinomial.h"
#include "ops/support/checks.h"
#include "ops/support/out.h"

namespace mylib {
namespace {

std::atomic<OnShortfall> override_shortfall;

at::Tensor rerouted(
    const at::Tensor& input,
    int64_t num_samples,
    bool replacement,
    std::optional<at::Generator> generator) {
  constexpr std::string_view kNames[] = {"error", "pad", "fill"};
  const std::string_view on_shortfall = kNames[int(override_shortfall.load())];
  return multinomial(
      input, num_samples, replacement, generator, {}, 0, {}, "assert", on_shortfall, {}, {}, {});
}

at::Tensor& rerouted_out(
    const at::Tensor& input,
    int64_t num_samples,
    bool replacement,
    std::optional<at::Generator> generator,
    at::Tensor& out) {
  check_out(out, input);
  return write_out(out, rerouted(input, num_samples, replacement, std::move(generator)));
}

// The dispatcher warns that a kernel is being replaced, which here is what was asked for.
struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// Reroutes aten::multinomial with this on_shortfall, or restores it.
void set_override(std::optional<std::string_view> on_shortfall) {
  // Never destroyed: at exit the dispatcher may go first.
  static auto& library = *new std::optional<torch::Library>;
  if (!on_shortfall) {
    library.reset();
    return;
  }
  override_shortfall = parse_on_shortfall(*on_shortfall);
  if (library) {
    return;
  }
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  library.emplace(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::DeviceType device : {c10::DeviceType::CPU, c10::DeviceType::CUDA}) {
    if (backend_of(device).kernels) {
      library->impl("multinomial", torch::dispatch(device, TORCH_FN(rerouted)));
      library->impl("multinomial.out", torch::dispatch(device, TORCH_FN(rerouted_out)));
    }
  }
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  library.def("_set_override(str? on_shortfall) -> ()", TORCH_FN(set_override));
}

} // namespace mylib
