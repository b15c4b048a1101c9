"""The derivatives of `mylib::log_prob_and_entropy`. See Note [Gradient] in csrc/core/jobs.

A first derivative is one native operator. Where that derivative may itself be differentiated, and
in forward mode, the same formula goes through torch's operations.
"""

import functools
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ._after_import import after_import
from ._filters import DEFAULT_ORDER, allowed_tokens
from ._library import ops, plain_call
from ._torch_private import below_autograd, is_under_transform, may_need_derivative

Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

_forward_operator = ops.log_prob_and_entropy.default
_backward_operator = ops.log_prob_and_entropy_backward.default
_SETTINGS = tuple(f"{name}_tensor" for name in DEFAULT_ORDER)
_TENSORS = ("mask", *_SETTINGS)
# What the direct entry takes after the tokens, in its order.
_PLAIN_DEFAULTS: dict[str, Any] = {
    "allow_padding": True,
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "mask": None,
}
# A logit that lies this far below the best one has probability 0 in any dtype.
_FARTHEST = -1e4


def _refuse_derivative(setting: str) -> RuntimeError:
    name = setting.removesuffix("_tensor")
    return RuntimeError(
        f"{name} requires grad, but log_prob_and_entropy only has a gradient for the logits. Pass "
        f"{name}.detach(). To learn a temperature, divide the logits by it before the call"
    )


class _Distribution:
    """The filtered distribution as differentiable tensors, with the kept set as a constant."""

    def __init__(
        self,
        logits: torch.Tensor,
        tokens: torch.Tensor,
        summary: torch.Tensor,
        mask: torch.Tensor | None,
        ignore_index: int | None,
    ) -> None:
        length = logits.size(-1)
        dtype = torch.promote_types(logits.dtype, torch.float32)
        values = logits.to(dtype)
        top, total, _, temperature, least, last_tie = summary.split(1, -1)
        least = least.to(dtype)
        is_tie = (values == least) & (torch.arange(length, device=logits.device) <= last_tie)
        self.kept = ((values > least) | is_tie) & (values > -torch.inf) & (total > 0)
        if mask is not None:
            self.kept = self.kept & allowed_tokens(mask, length)
        self.scale = (1 / temperature).clamp(max=torch.finfo(dtype).max).to(dtype)
        gaps = (self.only_kept(values - top.to(dtype)) * self.scale).clamp(min=_FARTHEST)
        logprobs = torch.where(self.kept, gaps, _FARTHEST).log_softmax(-1)
        self.probs = logprobs.exp()
        # The entropy's derivative by each tempered logit.
        self.of_entropy = -self.probs * (logprobs - (self.probs * logprobs).sum(-1, keepdim=True))
        self._has_several = tokens.ndim == logits.ndim
        given = self.as_columns(tokens).long()
        self.tokens = given.clamp(0, length - 1)
        self.is_scored = (given == self.tokens) & self.kept.gather(-1, self.tokens)
        if ignore_index is not None:
            self.is_scored = self.is_scored & (given != ignore_index)

    def only_kept(self, values: torch.Tensor) -> torch.Tensor:
        return torch.where(self.kept, values, 0)

    def as_columns(self, values: torch.Tensor) -> torch.Tensor:
        return values if self._has_several else values[..., None]

    def pull_back(
        self, of_logprobs: torch.Tensor | None, of_entropy: torch.Tensor | None
    ) -> torch.Tensor:
        gradient = torch.zeros_like(self.probs)
        if of_logprobs is not None:
            own = torch.where(self.is_scored, self.as_columns(of_logprobs), 0).to(gradient.dtype)
            gradient = (-self.probs * own.sum(-1, keepdim=True)).scatter_add(-1, self.tokens, own)
        if of_entropy is not None:
            gradient = gradient + self.of_entropy * of_entropy[..., None]
        return self.only_kept(gradient * self.scale)

    def push_forward(self, tangent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tempered = self.only_kept(tangent) * self.scale
        own = tempered.gather(-1, self.tokens) - (self.probs * tempered).sum(-1, keepdim=True)
        own = torch.where(self.is_scored, own, 0).float()
        entropy = (self.of_entropy * tempered).sum(-1).float()
        return own if self._has_several else own.squeeze(-1), entropy


def _forward(logits: torch.Tensor, tokens: torch.Tensor, **options: Any) -> Results:
    plain = _PLAIN_DEFAULTS | options
    is_plain = plain.pop("on_invalid", "assert") == "assert" and len(plain) == len(_PLAIN_DEFAULTS)
    with below_autograd():
        if is_plain and not is_dynamo_compiling():
            results = plain_call.log_prob_and_entropy(logits, tokens, *plain.values())
            if results is not None:
                return results
        return _forward_operator(logits, tokens, **options)


def _backward(
    *tensors: torch.Tensor | None, ignore_index: int | None, mask: torch.Tensor | None
) -> torch.Tensor:
    if ignore_index is None and not is_dynamo_compiling():
        gradient = plain_call.log_prob_and_entropy_backward(*tensors, mask)
        if gradient is not None:
            return gradient
    return _backward_operator(*tensors, ignore_index=ignore_index, mask=mask)


def _run(operator: functools.partial[Results], *tensors: Any) -> Results:
    """Takes the operator with its numbers bound, and then each tensor, for transforms to see."""
    logits, tokens, *others = tensors
    given = {name: one for name, one in zip(_TENSORS, others, strict=True) if one is not None}
    return operator(logits, tokens, **given)


def _save(context: Any, inputs: Any, output: Results) -> None:
    operator, logits, tokens, mask = inputs[:4]
    context.ignore_index = operator.keywords.get("ignore_index")
    context.mark_non_differentiable(output[2])
    context.set_materialize_grads(False)
    context.save_for_backward(logits, tokens, output[2], mask)
    context.save_for_forward(logits, tokens, output[2], mask)


class _LogProbAndEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Any) -> Results:
        output = _run(*inputs)
        _save(context, inputs, output)
        return output

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        logits, tokens, summary, mask = context.saved_tensors
        if any(one is not None and may_need_derivative(one) for one in (logits, *arriving)):
            gradient = _Distribution(logits, tokens, summary, mask, context.ignore_index).pull_back(
                *arriving[:2]
            )
            gradient = gradient.to(logits.dtype)
        else:
            gradient = _backward(
                logits, tokens, summary, *arriving[:2], ignore_index=context.ignore_index, mask=mask
            )
        return None, gradient, None, None, *[None] * len(_SETTINGS)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        for setting, tangent in zip(_SETTINGS, tangents[4:], strict=True):
            if tangent is not None:
                raise _refuse_derivative(setting)
        logits, tokens, summary, mask = context.saved_tensors
        distribution = _Distribution(logits, tokens, summary, mask, context.ignore_index)
        return *distribution.push_forward(tangents[1]), None


class _UnderTransforms(_LogProbAndEntropy):
    """The form that torch.func needs. Applying it costs more than all the rest of a small call."""

    generate_vmap_rule = True
    forward: Any = staticmethod(_run)
    setup_context: Any = staticmethod(_save)


def differentiable(logits: torch.Tensor, tokens: torch.Tensor, **options: Any) -> Results:
    """The operator, with its derivatives."""
    for setting in _SETTINGS:
        tensor = options.get(setting)
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise _refuse_derivative(setting)
    if not may_need_derivative(logits):
        return _forward(logits, tokens, **options)
    tensors = [options.pop(name, None) for name in _TENSORS]
    function = _UnderTransforms if is_under_transform() else _LogProbAndEntropy
    return function.apply(functools.partial(_forward, **options), logits, tokens, *tensors)


# An exported program calls the operator itself, and must not lose the gradient.
_library = torch.library.Library("mylib", "IMPL")
for _key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
    _library.impl("log_prob_and_entropy", differentiable, _key)
# Dynamo refuses a Function with forward mode. The tracer after it takes one.
after_import("torch._dynamo", lambda _: torch.compiler.allow_in_graph(differentiable))
