"""The two passes as operators, so that a compiler sees neither their loops nor the logits."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._calls.arguments import check_memory, without_data
from .._calls.float64 import AS_BITS
from .._calls.operators import Options
from .._loading.library import ops
from .._logits.filters import SETTING_TENSORS, filters_in, per_row_setting
from .._torch.private import below_autograd, schema_arguments, schema_keywords
from . import passes

_HEAD = "Tensor hidden, Tensor weight, Tensor tokens, Tensor? bias"
_KEYWORDS = (
    "float logit_scale=1., float? softcap=None, Tensor? kept_ids=None, Tensor? kept_offsets=None, "
    "int? chunk_size=None, int? ignore_index=None, "
    + schema_keywords(ops.filtered_log_softmax.default)
)
_library = torch.library.Library("mylib", "FRAGMENT")
# A pass may wait for the device, which a CUDA graph cannot replay.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
_library.define(
    f"linear_log_prob_and_entropy({_HEAD}, *, {_KEYWORDS})"
    " -> (Tensor logprobs, Tensor entropy, Tensor summary)",
    tags=_TAGS,
)
_library.define(
    f"linear_log_prob_and_entropy_backward({_HEAD}, Tensor summary, Tensor? grad_logprobs, "
    f"Tensor? grad_entropy, bool[4] wanted, *, {_KEYWORDS})"
    " -> (Tensor grad_hidden, Tensor grad_weight, Tensor grad_bias, Tensor grad_temperature)",
    tags=_TAGS,
)


def _check(hidden: torch.Tensor, weight: torch.Tensor, bias: Any, options: Options) -> None:
    if hidden.ndim == 0 or weight.ndim != 2 or hidden.size(-1) != weight.size(1):
        raise RuntimeError(
            "hidden must have shape [..., width] and weight [vocabulary, width], but they have "
            f"{list(hidden.shape)} and {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bias must have shape [{weight.size(0)}], but has {list(bias.shape)}")
    for name, one in ({"weight": weight, "bias": bias} | options).items():
        is_number = name in SETTING_TENSORS and one.ndim == 0 and one.is_cpu
        if isinstance(one, torch.Tensor) and one.device != hidden.device and not is_number:
            raise RuntimeError(
                f"{name} must be on the device of hidden, {hidden.device}, but is on {one.device}"
            )
    if not math.isfinite(scale := options.get("logit_scale", 1.0)):
        raise RuntimeError(f"logit_scale must be finite, but got {scale}")
    if (cap := options.get("softcap")) is not None and not 0 < cap < math.inf:
        raise RuntimeError(f"softcap must be finite and above 0, or None, but got {cap}")
    if (size := options.get("chunk_size")) is not None and size < 1:
        raise RuntimeError(f"chunk_size must be at least 1, but got {size}")


def _check_memory(arguments: Sequence[Any], options: Options) -> None:
    names = schema_arguments(ops.linear_log_prob_and_entropy_backward.default)
    for name, one in (dict(zip(names, arguments, strict=False)) | options).items():
        if isinstance(one, torch.Tensor):
            check_memory(name, one)


def _scores_of(logits: torch.Tensor, tokens: torch.Tensor, options: Options) -> Any:
    filters, on_invalid = filters_in(options), options.get("on_invalid", "assert")
    if (ids := options.get("kept_ids")) is not None:
        filters["mask"] = ops.kept_mask.default(
            logits,
            ids,
            options.get("kept_offsets"),
            mask=filters.get("mask"),
            on_invalid=on_invalid,
        )
    return ops.log_prob_and_entropy.default(
        logits,
        tokens,
        ignore_index=options.get("ignore_index"),
        on_invalid=on_invalid,
        **filters | AS_BITS,
    )


def scores_of_whole_logits(
    hidden: torch.Tensor, weight: torch.Tensor, tokens: torch.Tensor, bias: Any, **options: Any
) -> Any:
    """The same scores, which torch can differentiate in any mode and to any order."""
    _check(hidden, weight, bias, options)
    own_bias = None if bias is None else bias.to(hidden.dtype)
    logits = torch.nn.functional.linear(hidden, weight.to(hidden.dtype), own_bias)
    logits = logits * options.get("logit_scale", 1.0)
    if (cap := options.get("softcap")) is not None:
        logits = (logits / cap).tanh() * cap
    return _scores_of(logits, tokens, options)


def _empty_scores(
    hidden: torch.Tensor, weight: torch.Tensor, tokens: torch.Tensor, bias: Any, **options: Any
) -> Any:
    """For meta tensors. The operators that would serve the whole logits check their arguments."""
    _check(hidden, weight, bias, options)
    return _scores_of(hidden.new_empty(*hidden.shape[:-1], weight.size(0)), tokens, options)


def _forward(*arguments: Any, **options: Any) -> Any:
    hidden, weight, tokens, bias = arguments
    _check(hidden, weight, bias, options | {"tokens": tokens})
    _check_memory(arguments, options)
    shapes = _empty_scores(
        *map(without_data, arguments), **{name: without_data(one) for name, one in options.items()}
    )
    results = [torch.zeros_like(one, device=hidden.device) for one in shapes]
    with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
        passes.forward(hidden, weight, tokens, bias, results, options)
    return tuple(results)


def _zero_gradients(
    hidden: torch.Tensor, weight: torch.Tensor, wanted: Sequence[bool]
) -> list[torch.Tensor]:
    """Those that are sums over rows are at least float32."""
    wide = torch.promote_types(hidden.dtype, torch.float32)
    shapes = hidden.shape, weight.shape, weight.shape[:1], hidden.shape[:-1]
    return [
        passes.large_empty(hidden, shape if is_wanted else [0], dtype).zero_()
        for shape, is_wanted, dtype in zip(
            shapes, wanted, (hidden.dtype, wide, wide, wide), strict=True
        )
    ]


def _backward(*arguments: Any, **options: Any) -> Any:
    hidden, weight, tokens, bias, *of_rows, wanted = arguments
    gradients = _zero_gradients(hidden, weight, wanted)
    if not hidden.is_meta:
        _check_memory(arguments, options)
        own = [one if is_wanted else None for one, is_wanted in zip(gradients, wanted, strict=True)]
        with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
            passes.backward(hidden, weight, tokens, bias, of_rows, own, options)
    return tuple(gradients)


class _LinearScores(torch.autograd.Function):
    """`temperatures` has one for each row if they are learnt. It only takes their gradient."""

    @staticmethod
    def forward(
        context: Any, hidden: Any, weight: Any, bias: Any, temperatures: Any, given: Any
    ) -> Any:
        tokens, options = given
        with below_autograd():
            results = ops.linear_log_prob_and_entropy.default(
                hidden, weight, tokens, bias, **options
            )
        tensors = {name: one for name, one in options.items() if isinstance(one, torch.Tensor)}
        context.names = list(tensors)
        context.others = {name: one for name, one in options.items() if name not in tensors}
        # A schedule may change a setting in place before the backward pass.
        saved = [one.clone() if name in SETTING_TENSORS else one for name, one in tensors.items()]
        context.save_for_backward(hidden, weight, bias, temperatures, tokens, results[2], *saved)
        context.mark_non_differentiable(results[2])
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        hidden, weight, bias, temperatures, tokens, summary, *tensors = context.saved_tensors
        options = context.others | dict(zip(context.names, tensors, strict=True))
        arguments, wanted = (hidden, weight, tokens, bias), context.needs_input_grad[:4]
        if torch.is_grad_enabled():
            return *_differentiable_gradients(
                arguments, temperatures, arriving[:2], wanted, options
            ), None
        gradients = ops.linear_log_prob_and_entropy_backward.default(
            *arguments, summary, *arriving[:2], wanted, **options
        )
        pairs = zip(gradients, wanted, strict=True)
        return *(one if is_wanted else None for one, is_wanted in pairs), None


def _differentiable_gradients(
    arguments: Any, temperatures: Any, arriving: Any, wanted: Sequence[bool], options: Options
) -> list[torch.Tensor | None]:
    hidden, weight, tokens, bias = arguments
    # Views, or the inputs' hooks would run twice, and a tied weight's other uses would count.
    views: list[Any] = [
        one if one is None else one.view_as(one) for one in (hidden, weight, bias, temperatures)
    ]
    if temperatures is not None:
        options = options | {"temperature_tensor": views[3]}
    results = scores_of_whole_logits(
        views[0], views[1], tokens, views[2], **options | {"on_invalid": "mask"}
    )
    used = [pair for pair in zip(results, arriving, strict=False) if pair[1] is not None]
    inputs = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    outputs, gradients = zip(*used, strict=True) if used else ((), ())
    found = iter(
        torch.autograd.grad(outputs, inputs, gradients, create_graph=True, allow_unused=True)
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _with_gradients(hidden: Any, weight: Any, tokens: Any, bias: Any, **options: Any) -> Any:
    temperatures = options.get("temperature_tensor")
    if temperatures is not None and temperatures.requires_grad:
        temperatures = per_row_setting(temperatures.to(hidden.device), hidden.shape[:-1])
    else:
        temperatures = None
    return _LinearScores.apply(hidden, weight, bias, temperatures, (tokens, options))


_library.impl("linear_log_prob_and_entropy", _forward, "CompositeExplicitAutograd")
_library.impl("linear_log_prob_and_entropy", _empty_scores, "Meta")
_library.impl("linear_log_prob_and_entropy", _with_gradients, "Autograd")
_library.impl("linear_log_prob_and_entropy_backward", _backward, "CompositeExplicitAutograd")
_library.impl("linear_log_prob_and_entropy_backward", _backward, "Meta")
