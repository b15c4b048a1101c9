// Python entries for the commonest calls. They go through the dispatcher like any other, but spare
// the boxing of a dozen arguments that torch.ops does, which is most of a small call's time.
//
// Each returns None for arguments that need torch.ops: its conversions, errors or
// __torch_function__.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/alias_draw.h"
#include "ops/log_prob_and_entropy.h"
#include "ops/multinomial.h"
#include "ops/multinomial_counts.h"
#include "ops/sample_logits.h"

namespace mylib {
namespace {

// See `as_traced_by_fx` in _torch_private.py.
bool is_fx_tracing() {
  static PyObject* const names =
      PyModule_GetDict(PyImport_ImportModule("torch.fx._symbolic_trace"));
  static PyObject* const name = PyUnicode_InternFromString("CURRENT_PATCHER");
  return PyDict_GetItem(names, name) != Py_None;
}

// Takes a call's arguments in turn, and remembers whether all were plain.
class PlainArguments {
 public:
  PlainArguments(PyObject* const* arguments, Py_ssize_t count)
      : next_(arguments),
        end_(arguments + count),
        are_plain_(!at::impl::torch_function_mode_enabled() && !is_fx_tracing()) {}

  bool are_plain() const {
    return are_plain_ && next_ == end_;
  }

  const at::Tensor* tensor() {
    PyObject* given = take();
    return expect(THPVariable_CheckExact(given)) ? &THPVariable_Unpack(given) : nullptr;
  }

  bool flag() {
    PyObject* given = take();
    return expect(PyBool_Check(given)) && given == Py_True;
  }

  int64_t integer() {
    PyObject* given = take();
    int overflow = 0;
    const int64_t value =
        expect(PyLong_CheckExact(given)) ? PyLong_AsLongLongAndOverflow(given, &overflow) : 0;
    expect(overflow == 0);
    return value;
  }

  std::optional<c10::SymInt> optional_integer() {
    return take_none() ? std::nullopt : std::optional<c10::SymInt>(integer());
  }

  OptionalTensor optional_tensor() {
    const at::Tensor* given = take_none() ? nullptr : tensor();
    return given ? OptionalTensor(*given) : std::nullopt;
  }

  double real() {
    PyObject* given = take();
    return expect(PyFloat_CheckExact(given)) ? PyFloat_AS_DOUBLE(given) : 0;
  }

 private:
  bool take_none() {
    const bool is_none = next_ != end_ && *next_ == Py_None;
    next_ += is_none;
    return is_none;
  }

  PyObject* take() {
    return expect(next_ != end_) ? *next_++ : Py_None;
  }

  bool expect(bool condition) {
    are_plain_ &= condition;
    return condition;
  }

  PyObject* const* next_;
  PyObject* const* end_;
  bool are_plain_;
};

template <class Signature>
auto handle_of(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

PyObject* to_python(at::Tensor tensor) {
  return THPVariable_Wrap(std::move(tensor));
}

// Without a second tensor, it is the first alone.
PyObject* to_python(std::tuple<at::Tensor, at::Tensor> pair) {
  auto& [first, second] = pair;
  return second.defined()
      ? Py_BuildValue("NN", to_python(std::move(first)), to_python(std::move(second)))
      : to_python(std::move(first));
}

PyObject* to_python(std::tuple<at::Tensor, at::Tensor, at::Tensor> triple) {
  auto& [first, second, third] = triple;
  return Py_BuildValue(
      "NNN", to_python(std::move(first)), to_python(std::move(second)),
      to_python(std::move(third)));
}

template <class Call>
PyObject* call_if_plain(const PlainArguments& arguments, Call call) {
  if (!arguments.are_plain()) {
    Py_RETURN_NONE;
  }
  HANDLE_TH_ERRORS
  decltype(call()) result;
  {
    const pybind11::gil_scoped_release unlocked;
    result = call();
  }
  return to_python(std::move(result));
  END_HANDLE_TH_ERRORS
}

PyObject* plain_multinomial(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* input = arguments.tensor();
  const int64_t num_samples = arguments.integer();
  const bool replacement = arguments.flag();
  const auto seed = arguments.optional_integer();
  const int64_t offset = arguments.integer();
  return call_if_plain(arguments, [&] {
    static const auto handle = handle_of<decltype(multinomial)>("mylib::multinomial");
    return handle.call(
        *input, num_samples, replacement, {}, seed, offset, {}, "assert", "error", {}, {}, {});
  });
}

PyObject* plain_sample_logits(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* logits = arguments.tensor();
  const double temperature = arguments.real();
  const int64_t top_k = arguments.integer();
  const double top_p = arguments.real();
  const double min_p = arguments.real();
  const OptionalTensor mask = arguments.optional_tensor();
  const auto num_samples = arguments.optional_integer();
  const bool return_logprobs = arguments.flag();
  const auto seed = arguments.optional_integer();
  const int64_t offset = arguments.integer();
  return call_if_plain(arguments, [&] {
    static const auto handle = handle_of<decltype(sample_logits)>("mylib::sample_logits");
    auto [tokens, logprobs] = handle.call(
        *logits, temperature, top_k, top_p, min_p, num_samples, return_logprobs, {}, seed, offset,
        "assert", {}, {}, {}, {}, {}, {}, {}, "cdf", true, "error", mask, {}, "keep");
    return std::tuple(std::move(tokens), return_logprobs ? std::move(logprobs) : at::Tensor());
  });
}

PyObject* plain_log_prob_and_entropy(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* logits = arguments.tensor();
  const at::Tensor* tokens = arguments.tensor();
  const bool allow_padding = arguments.flag();
  const double temperature = arguments.real();
  const int64_t top_k = arguments.integer();
  const double top_p = arguments.real();
  const double min_p = arguments.real();
  const OptionalTensor mask = arguments.optional_tensor();
  return call_if_plain(arguments, [&] {
    static const auto handle =
        handle_of<decltype(log_prob_and_entropy)>("mylib::log_prob_and_entropy");
    return handle.call(
        *logits, *tokens, {}, allow_padding, "assert", temperature, top_k, top_p, min_p, {}, {}, {},
        {}, mask, {}, "keep");
  });
}

PyObject* plain_log_prob_and_entropy_backward(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* logits = arguments.tensor();
  const at::Tensor* tokens = arguments.tensor();
  const at::Tensor* summary = arguments.tensor();
  const OptionalTensor grad_logprobs = arguments.optional_tensor();
  const OptionalTensor grad_entropy = arguments.optional_tensor();
  const OptionalTensor mask = arguments.optional_tensor();
  return call_if_plain(arguments, [&] {
    static const auto handle =
        handle_of<decltype(log_prob_and_entropy_backward)>("mylib::log_prob_and_entropy_backward");
    return handle.call(*logits, *tokens, *summary, grad_logprobs, grad_entropy, {}, mask);
  });
}

PyObject* plain_multinomial_counts(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* input = arguments.tensor();
  const int64_t total_count = arguments.integer();
  const auto seed = arguments.optional_integer();
  const int64_t offset = arguments.integer();
  return call_if_plain(arguments, [&] {
    static const auto handle = handle_of<decltype(multinomial_counts)>("mylib::multinomial_counts");
    return handle.call(*input, total_count, {}, seed, offset, "assert", {}, {}, {}, {});
  });
}

// It takes q as an AliasTable holds it.
PyObject* plain_alias_draw(PyObject*, PyObject* const* given, Py_ssize_t count) {
  PlainArguments arguments(given, count);
  const at::Tensor* q_bits = arguments.tensor();
  const at::Tensor* J = arguments.tensor();
  const int64_t num_samples = arguments.integer();
  const auto seed = arguments.optional_integer();
  const int64_t offset = arguments.integer();
  return call_if_plain(arguments, [&] {
    static const auto handle = handle_of<decltype(alias_draw)>("mylib::alias_draw");
    return handle.call(*q_bits, *J, num_samples, {}, seed, offset, "assert", {}, {}, {}, true);
  });
}

PyMethodDef entry(
    const char* name, PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, PyCFunction(reinterpret_cast<void (*)()>(function)), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {
    entry("multinomial", plain_multinomial),
    entry("sample_logits", plain_sample_logits),
    entry("log_prob_and_entropy", plain_log_prob_and_entropy),
    entry("log_prob_and_entropy_backward", plain_log_prob_and_entropy_backward),
    entry("multinomial_counts", plain_multinomial_counts),
    entry("alias_draw", plain_alias_draw),
    {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_plain_call", nullptr, -1, methods};

} // namespace
} // namespace mylib

PyMODINIT_FUNC PyInit__plain_call() {
  return PyModule_Create(&mylib::definition);
}
