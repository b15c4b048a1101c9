"""A device made in Python, named "small". Importing this registers it for the whole process.

Its tensors lie in the host's memory, and torch's CPU kernels serve them. Like MPS, it has a
generator of its own, refuses to mix with CPU tensors that have axes, and has no float64. With
SMALL_HAS_FLOAT64=1 it has, like most other devices. It has no allocator, so a storage cannot be
copied by itself, as `copy.deepcopy` would.
"""

import os

import torch
from torch.utils import _pytree, backend_registration

HAS_FLOAT64 = os.environ.get("SMALL_HAS_FLOAT64") == "1"
aten = torch.ops.aten
generator = torch.Generator()
_AS_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# Nothing is ever freed.
_memory = []


class Module(backend_registration._DummyBackendModule):
    def manual_seed_all(self, seed):
        generator.manual_seed(seed + 1)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("small", Module())
DEVICE, CPU = torch.device("small", 0), torch.device("cpu")
# A device made in Python cannot serve autograd's own threads.
torch.autograd.set_multithreading_enabled(False)


def _over_memory_of(tensor, blank, device):
    held = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(held.data_ptr(), device, held.nbytes())
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(_AS_ON_CPU, blank, storage, *layout)


def _as_cpu(value):
    if isinstance(value, torch.device):
        return CPU
    if isinstance(value, torch.Tensor) and value.device == DEVICE:
        # An empty one may be an `out`, which must be free to grow.
        blank = torch.empty(value.shape if value.numel() == 0 else 0, dtype=value.dtype, device=CPU)
        return blank if value.numel() == 0 else _over_memory_of(value, blank, CPU)
    return value


def _check_dtype(dtype):
    if dtype == torch.float64 and not HAS_FLOAT64:
        raise TypeError("the small device has no float64")


def _as_small(tensor, blank=None):
    _check_dtype(tensor.dtype)
    _memory.append(tensor)
    blank = torch._C._acc.create_empty_tensor((0,), tensor.dtype) if blank is None else blank
    return _over_memory_of(tensor, blank, DEVICE)


def _kernel(operator, *arguments, **options):
    schema = operator._schema
    aliased = schema.returns and schema.returns[0].alias_info
    if aliased and not aliased.is_write:
        view = operator.redispatch(_AS_ON_CPU, *arguments, **options)
        _check_dtype(view.dtype)
        return view
    tensors = _pytree.tree_leaves((arguments, options))
    if schema.name not in ("aten::copy_", "aten::index", "aten::_index_put_impl_"):
        for one in tensors:
            if isinstance(one, torch.Tensor) and one.is_cpu and one.ndim > 0:
                raise RuntimeError(f"{operator} got tensors on both small and cpu")
    own_arguments, own_options = _pytree.tree_map(_as_cpu, (arguments, options))
    if any(one.name == "generator" for one in schema.arguments):
        if options.get("generator") is not None:
            raise RuntimeError("Expected a 'small' device type for generator but found 'cpu'")
        own_options["generator"] = generator
    # A Python number that was passed for a tensor arrives as a number again.
    pairs = zip(schema.arguments, arguments, strict=False)
    has_number = any(str(one.type) == "Tensor" and not torch.is_tensor(own) for one, own in pairs)
    results = (operator.overloadpacket if has_number else operator)(*own_arguments, **own_options)
    given = dict(
        zip(map(id, _pytree.tree_leaves((own_arguments, own_options))), tensors, strict=False)
    )

    def back(result):
        original = given.get(id(result))
        is_kept = original is not None and (original.is_cpu or original.numel() > 0)
        return original if is_kept else _as_small(result, original)

    return _pytree.tree_map_only(torch.Tensor, back, results)


def _has_plain_kernel(name):
    """Torch makes the other operators from these."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return name.startswith("aten::") and has(name, "CPU")


_library = torch.library.Library("aten", "IMPL")
for _name in [*filter(_has_plain_kernel, torch._C._dispatch_get_all_op_names()), "aten::copy_"]:
    _packet, _, _overload = _name.removeprefix("aten::").partition(".")
    _operator = getattr(getattr(aten, _packet), _overload or "default")
    _library.impl(
        _operator,
        lambda *arguments, _operator=_operator, **options: _kernel(
            _operator, *arguments, **options
        ),
        "PrivateUse1",
    )
