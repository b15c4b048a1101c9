// Puts our kernels under aten::multinomial, for as long as a library that holds them lives.
#include <ATen/ops/multinomial_native.h>
#include <torch/library.h>

#include <atomic>

#include "ops/multinomial.h"
#include "ops/support/checks.h"
#include "ops/support/out.h"

namespace mylib {
namespace {

std::atomic<OnShortfall> override_shortfall;

template <c10::DeviceType kDevice>
at::Tensor rerouted(
    const at::Tensor& input,
    int64_t num_samples,
    bool replacement,
    std::optional<at::Generator> generator) {
  check_memory("input", input);
  const c10::OptionalDeviceGuard guard(input.device());
  // Known only on a device's first use: asking sooner would start CUDA on every card.
  if (backend_of(kDevice).obstacle(std::max<int>(0, input.get_device()))) {
    return at::native::multinomial(input, num_samples, replacement, std::move(generator));
  }
  const std::string_view on_shortfall = kOnShortfall[int(override_shortfall.load())];
  return multinomial({generator}, input, num_samples, replacement, {}, "assert", on_shortfall);
}

template <c10::DeviceType kDevice>
at::Tensor& rerouted_out(
    const at::Tensor& input,
    int64_t num_samples,
    bool replacement,
    std::optional<at::Generator> generator,
    at::Tensor& out) {
  check_out(out, input);
  return write_out(out, rerouted<kDevice>(input, num_samples, replacement, std::move(generator)));
}

template <c10::DeviceType kDevice>
void reroute(torch::Library& library) {
  if (backend_of(kDevice).kernels) {
    library.impl("multinomial", torch::dispatch(kDevice, TORCH_FN(rerouted<kDevice>)));
    library.impl("multinomial.out", torch::dispatch(kDevice, TORCH_FN(rerouted_out<kDevice>)));
  }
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
  // Otherwise this would use up a warning that torch gives once a process.
  const c10::WarningUtils::WarnAlways always;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  library.emplace(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  reroute<c10::kCPU>(*library);
  reroute<c10::kCUDA>(*library);
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mylib, library) {
  library.def("_set_override(str? on_shortfall) -> ()", TORCH_FN(set_override));
}

} // namespace mylib
