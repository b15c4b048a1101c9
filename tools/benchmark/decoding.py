"""The rest of a decoding step: masks, penalties, log-probabilities, the race and drafts."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import torch_multinomial as tm

from . import data, peers
from .case import FILTERS, OURS, VOCABULARY, Case, Contender, Setup, named

ROWS, DRAFT_LENGTH, HISTORY = 32, 3, 512
PLAIN = "plain sampling"
BOTH = "sampling and log_softmax"


def _filtered(logits: torch.Tensor, top_k: int = 0, top_p: float = 1.0) -> torch.Tensor:
    logits = peers.keep_top_k(logits, top_k)
    if top_p == 1:
        return logits
    ordered, order = logits.sort(descending=True)
    probabilities = ordered.softmax(-1)
    ordered.masked_fill_(probabilities.cumsum(-1) - probabilities >= top_p, -torch.inf)
    return torch.empty_like(logits).scatter_(-1, order, ordered)


def _score_in_torch(logits: torch.Tensor, tokens: torch.Tensor) -> Any:
    logprobs = logits.log_softmax(-1)
    own = logprobs.gather(1, tokens[:, None])
    return own, (logprobs > own).sum(1) + 1, -(logprobs.exp() * logprobs).sum(1), logprobs.topk(5)


def _penalise(logits: torch.Tensor, history: torch.Tensor) -> None:
    saved = tm.apply_penalties_(logits, history, repetition=1.1, presence=0.5, frequency=0.1)
    logits.scatter_(-1, *saved)


def _penalise_in_torch(logits: torch.Tensor, history: torch.Tensor) -> torch.Tensor:
    counts = torch.zeros_like(logits).scatter_add_(1, history, logits.new_ones(history.shape))
    penalised = torch.where(logits > 0, logits / 1.1, logits * 1.1) - 0.1 * counts - 0.5
    return penalised.where(counts > 0, logits)


def _verify_in_torch(given: Any, **settings: Any) -> Any:
    logits, drafts, draft_probs = given
    probs = _filtered(logits, **settings).softmax(-1)
    target, drafted = (one.gather(2, drafts[..., None])[..., 0] for one in (probs, draft_probs))
    accepted = (torch.rand_like(target) * drafted < target).cumprod(1).sum(1)
    rows = torch.arange(len(logits), device=logits.device)
    rejected = draft_probs[rows, accepted.clamp(max=DRAFT_LENGTH - 1)]
    residual = probs[rows, accepted] - rejected * (accepted < DRAFT_LENGTH)[:, None]
    return accepted, torch.multinomial(residual.clamp_(min=0), 1)


def _label(name: str, settings: dict[str, Any]) -> str:
    return f"{name}, {named(settings)}" if settings else name


def _on_logits(setup: Setup) -> Iterator[Case]:
    make = functools.partial(data.logits, setup, "peaked", ROWS, VOCABULARY, torch.float32)
    rows, length = setup.size(ROWS), setup.size(VOCABULARY)
    words = torch.randint(2**31, (rows, -(-length // 32)), dtype=torch.int32, device=setup.device)
    bits = torch.arange(32, dtype=torch.int32, device=setup.device)
    tokens = torch.randint(length, (rows,), device=setup.device)

    def masked(logits: torch.Tensor) -> torch.Tensor:
        is_removed = (words[..., None] >> bits & 1).flatten(1)[:, :length] == 0
        return logits.masked_fill(is_removed, -torch.inf)

    def case(label: str, limit: float, ours: Contender, theirs: Contender, **others: Any) -> Case:
        contenders = {OURS: ours, "torch": theirs, PLAIN: tm.sample_logits, **others}
        return Case(label, make, contenders, {"flashinfer": 1}, {PLAIN: limit})

    flashinfer = peers.flashinfer(setup, from_logits=True)
    yield case(
        "sample_logits, a packed mask",
        1.5,
        lambda logits: tm.sample_logits(logits, mask=words),
        lambda logits: peers.torch_recipe(masked(logits)),
        **{
            name: functools.partial(lambda call, logits: call(masked(logits)), call)
            for name, call in flashinfer.items()
        },
    )
    yield case(
        "token_logprobs, top_n=5",
        2.5,
        lambda logits: tm.token_logprobs(logits, tokens, top_n=5),
        lambda logits: _score_in_torch(logits, tokens),
    )
    history = torch.randint(length, (rows, setup.size(HISTORY)), device=setup.device)
    yield case(
        f"apply_penalties_ and restoring, {HISTORY} tokens",
        1,
        lambda logits: _penalise(logits, history),
        lambda logits: _penalise_in_torch(logits, history),
    )
    race = functools.partial(tm.sample_logits, method="race")
    yield case("sample_logits, the race", 4, race, peers.torch_recipe, **flashinfer)

    def sample_and_log_softmax(logits: torch.Tensor, **settings: Any) -> Any:
        return tm.sample_logits(logits, **settings), logits.log_softmax(-1)

    for settings in FILTERS[:3]:
        contenders: dict[str, Contender] = {
            OURS: functools.partial(tm.filtered_log_softmax, **settings),
            "torch": functools.partial(
                lambda own, x: _filtered(x, **own).log_softmax(-1), settings
            ),
            BOTH: functools.partial(sample_and_log_softmax, **settings),
            **peers.flashinfer_filtering(setup, **settings),
        }
        label = _label("filtered_log_softmax", settings)
        yield Case(label, make, contenders, {"flashinfer": 1}, {BOTH: 1})


def _on_drafts(setup: Setup) -> Iterator[Case]:
    def make() -> Any:
        logits = data.logits(setup, "peaked", ROWS * (DRAFT_LENGTH + 1), VOCABULARY, torch.float32)
        logits = logits.unflatten(0, (-1, DRAFT_LENGTH + 1))
        probs = (logits[:, :-1] + torch.randn_like(logits[:, :-1]) / 2).softmax(-1)
        return logits, tm.multinomial(probs, 1, dim=-1)[..., 0], probs

    for settings in FILTERS[:2]:
        contenders: dict[str, Contender] = {
            OURS: functools.partial(lambda own, given: tm.verify_draft(*given, **own), settings),
            "torch": functools.partial(_verify_in_torch, **settings),
            **peers.flashinfer_verifying(setup, **settings),
        }
        label = _label(f"verify_draft, {DRAFT_LENGTH} drafted tokens", settings)
        yield Case(label, make, contenders, {"torch": 10, "flashinfer": 1})


def decoding(setup: Setup) -> Iterator[Case]:
    yield from _on_logits(setup)
    yield from _on_drafts(setup)
