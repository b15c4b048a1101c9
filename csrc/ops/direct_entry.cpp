// The direct entry from Python to any operator. It goes through the dispatcher like torch.ops, but
// works out once where each argument belongs, which is most of a small call's time.
//
// A call with any argument that is not plain goes to a fallback in Python, which has the
// conversions, the errors and __torch_function__.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>

namespace mylib {
namespace {

using torch::jit::Stack;

// See `as_traced_by_fx` in the Python package.
bool is_fx_tracing() {
  static PyObject* const names =
      PyModule_GetDict(PyImport_ImportModule("torch.fx._symbolic_trace"));
  static PyObject* const name = PyUnicode_InternFromString("CURRENT_PATCHER");
  return PyDict_GetItem(names, name) != Py_None;
}

struct Parameter {
  // Places in the schema. A tensor for `x` goes to `x_tensor`, if there is one.
  std::optional<int> place;
  std::optional<int> tensor_place;
  c10::TypeKind kind = c10::TypeKind::NoneType;
  bool takes_none = true;

  Parameter(const c10::FunctionSchema& schema, const std::string& name)
      : place(schema.argumentIndexWithName(name)) {
    if (place) {
      const c10::TypePtr& type = schema.arguments()[*place].type();
      const auto optional = type->cast<c10::OptionalType>();
      kind = (optional ? optional->getElementType() : type)->kind();
      takes_none = optional || kind == c10::TypeKind::FloatType;
      tensor_place = kind == c10::TypeKind::TensorType
          ? place
          : schema.argumentIndexWithName(name + "_tensor");
    }
  }

  // Returns whether the value was plain. The stack starts with the defaults.
  bool store(PyObject* given, Stack& stack) const {
    const auto put = [&](std::optional<int> where, c10::IValue value) {
      stack[*where] = std::move(value);
      return true;
    };
    if (given == Py_None) {
      return takes_none;
    } else if (PyBool_Check(given)) {
      return kind == c10::TypeKind::BoolType && put(place, given == Py_True);
    } else if (PyFloat_CheckExact(given)) {
      return kind == c10::TypeKind::FloatType && put(place, PyFloat_AS_DOUBLE(given));
    } else if (PyLong_CheckExact(given)) {
      int overflow = 0;
      const int64_t value = PyLong_AsLongLongAndOverflow(given, &overflow);
      return overflow == 0 &&
          (kind == c10::TypeKind::FloatType ? put(place, double(value))
                                            : kind == c10::TypeKind::IntType && put(place, value));
    } else if (PyUnicode_CheckExact(given)) {
      // The one optional string is `order`, which users give as a sequence.
      return kind == c10::TypeKind::StringType && !takes_none && PyUnicode_IS_ASCII(given) &&
          (stack[*place].toStringView() == ascii(given) || put(place, ascii(given)));
    } else if (PyTuple_CheckExact(given) || PyList_CheckExact(given)) {
      const auto joined = pybind11::reinterpret_steal<pybind11::object>(
          PyUnicode_Join(pybind11::str(",").ptr(), given));
      PyErr_Clear();
      return kind == c10::TypeKind::StringType && takes_none && joined &&
          put(place, joined.cast<std::string>());
    } else if (THPVariable_CheckExact(given)) {
      return tensor_place && put(tensor_place, THPVariable_Unpack(given));
    }
    return kind == c10::TypeKind::GeneratorType &&
        Py_TYPE(given) == (PyTypeObject*)THPGeneratorClass &&
        put(place, THPGenerator_Unwrap(given));
  }

  static std::string_view ascii(PyObject* text) {
    return {static_cast<const char*>(PyUnicode_DATA(text)), size_t(PyUnicode_GET_LENGTH(text))};
  }
};

struct Entry {
  c10::OperatorHandle handle;
  PyObject* fallback;
  std::vector<Parameter> parameters = {};
  Stack defaults = {};
  std::optional<int> logprobs_flag = handle.schema().argumentIndexWithName("return_logprobs");

  // The values come in the order of `parameters`. Any keywords are the schema's own.
  bool store(PyObject* const* given, size_t count, PyObject* keywords, Stack& stack) const {
    bool are_plain =
        count == parameters.size() && !at::impl::torch_function_mode_enabled() && !is_fx_tracing();
    for (size_t index = 0; are_plain && index < count; ++index) {
      are_plain = parameters[index].store(given[index], stack);
    }
    for (Py_ssize_t index = 0; are_plain && keywords && index < PyTuple_GET_SIZE(keywords);
         ++index) {
      const Parameter named(handle.schema(), PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, index)));
      are_plain = named.store(given[count + index], stack);
    }
    return are_plain;
  }
};

PyObject* call(PyObject* capsule, PyObject* const* given, Py_ssize_t count, PyObject* keywords) {
  HANDLE_TH_ERRORS
  const Entry& entry = *static_cast<const Entry*>(PyCapsule_GetPointer(capsule, nullptr));
  Stack stack = entry.defaults;
  if (!entry.store(given, count, keywords, stack)) {
    return PyObject_Vectorcall(entry.fallback, given, count, keywords);
  }
  // Without its log-probabilities, a draw's second result is empty, and not worth an object.
  const bool wants_one = entry.logprobs_flag && !stack[*entry.logprobs_flag].toBool();
  {
    const pybind11::gil_scoped_release unlocked;
    entry.handle.callBoxed(stack);
  }
  if (stack.size() == 1) {
    return THPVariable_Wrap(std::move(stack[0]).toTensor());
  }
  pybind11::tuple results(wants_one ? 1 : stack.size());
  for (size_t index = 0; index < results.size(); ++index) {
    PyTuple_SET_ITEM(results.ptr(), index, THPVariable_Wrap(std::move(stack[index]).toTensor()));
  }
  return results.release().ptr();
  END_HANDLE_TH_ERRORS
}

// Entries last as long as the process, like the operators.
pybind11::object entry_to(
    const char* name, const pybind11::tuple& names, pybind11::object fallback) {
  static PyMethodDef method = {
      "entry", PyCFunction(reinterpret_cast<void (*)()>(call)), METH_FASTCALL | METH_KEYWORDS};
  auto* entry =
      new Entry{c10::Dispatcher::singleton().findSchemaOrThrow(name, ""), fallback.release().ptr()};
  for (const pybind11::handle own : names) {
    entry->parameters.emplace_back(entry->handle.schema(), own.cast<std::string>());
  }
  for (const c10::Argument& argument : entry->handle.schema().arguments()) {
    // A number that has no default is 0 beside its tensor.
    const bool is_number = argument.type()->kind() == c10::TypeKind::IntType;
    entry->defaults.push_back(
        argument.default_value().value_or(is_number ? c10::IValue(0) : c10::IValue()));
  }
  return pybind11::reinterpret_steal<pybind11::object>(
      PyCFunction_New(&method, pybind11::capsule(entry).ptr()));
}

} // namespace
} // namespace mylib

PYBIND11_MODULE(_direct_entry, module) {
  module.def("entry_to", &mylib::entry_to);
}
