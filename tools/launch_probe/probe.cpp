// Stands in for a device's kernels, to hand them a plan. It is not part of the shipped library.
//
// CMake builds it once over the real CUDA kernels, and once into the emulator.
#include <set>
#include <string>

#include "cuda/library.h"

namespace mylib::cuda {
namespace {

void (*make_context)(Context*);
std::string wanted_route;
int64_t wanted_max_blocks = 0;
std::set<std::string> offered_routes;
std::set<std::string> taken_routes;

Plan forcing_policy(const Problem& problem, const Card& card) {
  Plan plan = choose_plan(problem, card);
  for (int shape = 0; shape <= int(Shape::kOnly); ++shape) {
    if (const ShapeFacts facts = facts_of(Shape(shape), problem); facts.can_serve) {
      offered_routes.insert(facts.name);
      plan = facts.name == wanted_route ? plan_for(Shape(shape), problem, card) : plan;
    }
  }
  taken_routes.insert(facts_of(plan.shape, problem).name);
  plan.max_blocks = wanted_max_blocks > 0 ? wanted_max_blocks : plan.max_blocks;
  return plan;
}

const char* lasting(const std::string& text) {
  static std::string kept;
  return (kept = text).c_str();
}

} // namespace

MYLIB_EXPORT const Kernels* probe_kernels(void (*context_maker)(Context*)) {
  make_context = context_maker;
  static const Kernels kernels([](const auto& job) -> Fault {
    Context context;
    make_context(&context);
    context.policy = forcing_policy;
    return mylib_cuda_kernels()->run(job, context);
  });
  return &kernels;
}

// A route that cannot serve a call is not taken. 0 blocks means the policy's own limit.
MYLIB_EXPORT void probe_force(const char* route, int64_t max_blocks) {
  wanted_route = route;
  wanted_max_blocks = max_blocks;
  offered_routes.clear();
  taken_routes.clear();
}

// The routes that were taken, or that could have been, since probe_force.
MYLIB_EXPORT const char* probe_routes(bool only_taken) {
  std::string names;
  for (const std::string& name : only_taken ? taken_routes : offered_routes) {
    names += name + " ";
  }
  return lasting(names);
}

MYLIB_EXPORT const char* probe_choice(
    int operation,
    int64_t rows,
    int64_t length,
    int64_t draws,
    int element_bytes,
    int multiprocessors) {
  const Problem problem = {Operation(operation), rows, length, draws, element_bytes};
  return facts_of(choose_shape(problem, {multiprocessors}), problem).name;
}

} // namespace mylib::cuda
