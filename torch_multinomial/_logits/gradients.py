"""The derivatives of the log-probabilities and entropies that the operators return.

See Note [Gradient] and Note [Derivatives from Python] in csrc. The values always come from the
kernels. An ordinary backward pass is an autograd.Function. Forward mode, torch.func, second
derivatives and a learnt temperature take theirs from formulas.py instead.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._calls.float64 import AS_BITS
from .._calls.operators import Options
from .._loading.library import entry_to, ops
from .._torch.private import below_autograd, is_differentiated_otherwise
from .filters import SETTING_TENSORS, filters_in
from .formulas import carrying, inverse_temperature, log_softmax_formula, scores_formula


def _as_called(name: str, *positional: str) -> Callable[..., Any]:
    """The direct entry, with the operator's own keywords."""
    return entry_to(f"mylib::{name}", positional, getattr(ops, name).default)


_score = _as_called("log_prob_and_entropy", "logits", "tokens")
_logit_gradient = _as_called(
    "log_prob_and_entropy_backward", "logits", "tokens", "summary", "grad_logprobs", "grad_entropy"
)


class _Scores(torch.autograd.Function):
    """Its results come inside a tuple, since torch would make views of inputs that it returns."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, given: Any) -> Any:
        tokens, logprobs, entropy, summary, options = given
        context.options = options | {
            name: options[name].clone() for name in SETTING_TENSORS if name in options
        }
        context.set_materialize_grads(False)
        context.save_for_backward(logits, tokens, summary, context.options.pop("mask", None))
        return logprobs, entropy

    @staticmethod
    def backward(context: Any, *arriving: Any) -> Any:
        logits, tokens, summary, mask = context.saved_tensors
        options = context.options | {"mask": mask}
        if torch.is_grad_enabled() or is_differentiated_otherwise():
            return _differentiable_gradient(logits, tokens, arriving, options), None
        if summary is None:
            summary = _score(logits, tokens, **options | {"on_invalid": "mask"} | AS_BITS)[2]
        ignored = options.get("ignore_index")
        gradient = _logit_gradient(
            logits, tokens, summary, *arriving, ignore_index=ignored, mask=mask
        )
        return gradient, None


def _differentiable_gradient(
    logits: torch.Tensor, tokens: torch.Tensor, arriving: Any, options: Options
) -> torch.Tensor | None:
    builds_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Or the hooks on the logits would run twice.
        view = logits.view_as(logits)
        pairs = zip(scores_formula(view, tokens, options), arriving, strict=True)
        used = [(result, gradient) for result, gradient in pairs if gradient is not None]
    if not used:
        return None
    results, gradients = zip(*used, strict=True)
    return torch.autograd.grad(results, view, gradients, create_graph=builds_graph)[0]


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: torch.Tensor, given: Any) -> torch.Tensor:
        logprobs, context.scale = given
        context.save_for_backward(logprobs)
        return logprobs

    @staticmethod
    def backward(context: Any, arriving: Any) -> Any:  # type: ignore[override]
        (logprobs,) = context.saved_tensors
        kept = logprobs > -torch.inf
        own = arriving.where(kept, 0)
        gradient = own.addcmul(logprobs.exp(), own.sum(-1, True), value=-1)
        return gradient.mul_(context.scale).where(kept, 0), None


def _needs_formula(options: Options) -> bool:
    temperature = options.get("temperature_tensor")
    return is_differentiated_otherwise() or (temperature is not None and temperature.requires_grad)


def _values(operator: Any, logits: torch.Tensor, *others: torch.Tensor, **options: Any) -> Any:
    """The operator's results, without a derivative at any level of torch.func."""
    for name in SETTING_TENSORS:
        if name in options:
            options[name] = options[name].detach()
    with below_autograd():
        return operator(logits.detach(), *others, **options)


def _with_derivatives(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    options: Options,
    logprobs: torch.Tensor,
    entropy: torch.Tensor | None = None,
    summary: torch.Tensor | None = None,
) -> tuple[torch.Tensor, Any]:
    """Without a summary, the backward pass makes one. So scores that are only read cost no more."""
    if not _needs_formula(options):
        return _Scores.apply(logits, (tokens, logprobs, entropy, summary, options))
    of_logprobs, of_entropy = scores_formula(logits, tokens, options)
    entropy = None if entropy is None else carrying(entropy, of_entropy)
    return carrying(logprobs, of_logprobs), entropy


def _log_prob_and_entropy(logits: torch.Tensor, tokens: torch.Tensor, **options: Any) -> Any:
    results = _values(_score, logits, tokens, **options)
    return *_with_derivatives(logits, tokens, options, *results), results[2]


def _sample_logits(logits: torch.Tensor, **options: Any) -> Any:
    tokens, logprobs = _values(ops.sample_logits.default, logits, **options)
    if not options.get("return_logprobs"):
        return tokens, logprobs
    # Callers write padding into the tokens that they get.
    return tokens, _with_derivatives(logits, tokens.clone(), filters_in(options), logprobs)[0]


def _token_logprobs(logits: torch.Tensor, tokens: torch.Tensor, **options: Any) -> Any:
    results = _values(ops.token_logprobs.default, logits, tokens, **options)
    logprobs, ranks, entropy, top_tokens, top_logprobs = results
    filters = filters_in(options)
    logprobs, entropy = _with_derivatives(logits, tokens.clone(), filters, logprobs, entropy)
    top_logprobs, _ = _with_derivatives(logits, top_tokens.clone(), filters, top_logprobs)
    return logprobs, ranks, entropy, top_tokens, top_logprobs


def _filtered_log_softmax(logits: torch.Tensor, **options: Any) -> torch.Tensor:
    logprobs = _values(ops.filtered_log_softmax.default, logits, **options)
    scale = inverse_temperature(logits, options)
    if _needs_formula(options):
        return carrying(logprobs, log_softmax_formula(logits, logprobs, scale))
    return _LogSoftmax.apply(logits, (logprobs, scale))


_library = torch.library.Library("mylib", "IMPL")
for _kernel in (_log_prob_and_entropy, _sample_logits, _token_logprobs, _filtered_log_softmax):
    _library.impl(_kernel.__name__.removeprefix("_"), _kernel, "Autograd")
