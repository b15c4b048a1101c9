// A Python entry for the commonest call. It goes through the dispatcher like any other, but spares
// the boxing of twelve arguments that torch.ops does, which is most of a small call's time.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ops/multinomial.h"

namespace mylib {
namespace {

// Returns None for arguments that need torch.ops: its conversions, errors or __torch_function__.
PyObject* plain_multinomial(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  if (count != 3 || !THPVariable_CheckExact(arguments[0]) || !PyLong_CheckExact(arguments[1]) ||
      !PyBool_Check(arguments[2]) || at::impl::torch_function_mode_enabled()) {
    Py_RETURN_NONE;
  }
  int overflow = 0;
  const int64_t num_samples = PyLong_AsLongLongAndOverflow(arguments[1], &overflow);
  if (num_samples <= 0) {
    Py_RETURN_NONE;
  }
  static const auto dispatch = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow("mylib::multinomial", "")
                                   .typed<decltype(multinomial)>();
  const at::Tensor& input = THPVariable_Unpack(arguments[0]);
  const bool replacement = arguments[2] == Py_True;
  at::Tensor samples;
  {
    const pybind11::gil_scoped_release unlocked;
    samples = dispatch.call(
        input, num_samples, replacement, {}, {}, 0, {}, "assert", "error", {}, {}, {});
  }
  return THPVariable_Wrap(std::move(samples));
  END_HANDLE_TH_ERRORS
}

PyMethodDef methods[] = {
    {"multinomial", PyCFunction(reinterpret_cast<void (*)()>(plain_multinomial)), METH_FASTCALL,
     nullptr},
    {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_plain_call", nullptr, -1, methods};

} // namespace
} // namespace mylib

PyMODINIT_FUNC PyInit__plain_call() {
  return PyModule_Create(&mylib::definition);
}
