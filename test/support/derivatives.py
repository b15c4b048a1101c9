"""Log-probabilities in float64 autograd, and the ways in which torch takes derivatives."""

import math

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


def restated(logits, tokens, kept, temperature, ignore_index=None):
    if isinstance(temperature, torch.Tensor):
        scale = 1 / temperature.double().view(-1, 1)
    else:
        scale = 1 / temperature if temperature else 0
    logprobs = (logits.double().masked_fill(~kept, 0) * scale).masked_fill(~kept, -math.inf)
    logprobs = logprobs.log_softmax(-1)
    finite = logprobs.masked_fill(~kept, 0)
    own = finite.gather(-1, tokens.clamp(min=0))
    own = own.masked_fill(~kept.gather(-1, tokens.clamp(min=0)), -math.inf)
    own = own.masked_fill(tokens < 0, math.nan)
    if ignore_index is not None:
        own = own.masked_fill(tokens == ignore_index, 0)
    return own, -(finite.exp() * finite).sum(-1)


def assert_near(actual, expected, scale=1.0):
    rtol = max(1e-4, torch.finfo(actual.dtype).eps)
    torch.testing.assert_close(
        actual.double().cpu(), expected.double(), rtol=rtol, atol=2e-5 * scale, equal_nan=True
    )


def gradient_of(loss):
    def gradient(logits):
        leaf = logits.clone().requires_grad_()
        return torch.autograd.grad(loss(leaf), leaf)[0]

    return gradient


def direction(logits):
    return torch.arange(logits.numel(), device=logits.device).view_as(logits).cos()


def dual_product(loss, logits):
    """A Hessian-vector product, by forward mode over a backward pass that builds no graph."""
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(logits.clone().requires_grad_(), direction(logits))
        return forward_ad.unpack_dual(torch.autograd.grad(loss(dual), dual)[0]).tangent


def under_autocast(loss, logits):
    with torch.autocast(logits.device.type, torch.bfloat16):
        return gradient_of(loss)(logits)


def pair(logits):
    return torch.stack([logits, logits + 1])


def without_grad(function):
    return torch.no_grad()(function)


USES = {
    "grad": lambda loss, x: torch.func.grad(loss)(x),
    "jacrev": lambda loss, x: without_grad(torch.func.jacrev(loss))(x),
    "jvp": lambda loss, x: torch.func.jvp(loss, (x,), (direction(x),))[1],
    "vmap": lambda loss, x: torch.vmap(loss)(pair(x)),
    "vmap of grad": lambda loss, x: torch.vmap(torch.func.grad(loss))(pair(x)),
    "backward of vmap": lambda loss, x: gradient_of(lambda y: torch.vmap(loss)(y).sum())(pair(x)),
    "hessian": lambda loss, x: torch.func.hessian(loss)(x),
    "forward twice": lambda loss, x: torch.func.jacfwd(torch.func.jacfwd(loss))(x),
    "reverse twice": lambda loss, x: torch.func.jacrev(torch.func.jacrev(loss))(x),
    "reverse over forward": lambda loss, x: torch.func.jacrev(torch.func.jacfwd(loss))(x),
    "functionalize": lambda loss, x: gradient_of(torch.func.functionalize(loss))(x),
    "batched backward": lambda loss, x: torch.autograd.functional.jacobian(loss, x, vectorize=True),
    "double backward": lambda loss, x: torch.autograd.functional.hessian(loss, x),
    "forward over backward": dual_product,
    "autocast": under_autocast,
    "checkpoint": lambda loss, x: gradient_of(lambda y: checkpoint(loss, y, use_reentrant=False))(
        x
    ),
}
