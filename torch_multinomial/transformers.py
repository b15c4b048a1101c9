"""Samples inside an unmodified `generate`. Importing this module needs `transformers`."""

import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Any, SupportsFloat

import torch
import transformers

from ._calls.arguments import as_int64, as_size, without_data
from ._calls.operators import FILTERS, Options
from ._calls.types import (
    CountSetting,
    Integer,
    IntegerOrTensor,
    Method,
    OnInvalid,
    RealSetting,
    Ties,
)
from ._generate.call import Settings, criteria_for, processors_for
from ._logits.decoding import sample_logits
from ._logits.penalties import apply_penalties_

__all__ = ["GenerateOverride", "override"]

_Real = RealSetting | Sequence[SupportsFloat | None]

_PROCESSORS, _CRITERIA = "_get_logits_processor", "_get_stopping_criteria"

_lock = threading.Lock()


class GenerateOverride(AbstractContextManager["GenerateOverride"]):
    """A running `override`. It lasts until `restore()` or the end of its `with` block.

    Args:
        models: The modules whose `generate` it reaches. `override` is the way to make one.
        settings: What `override` was given.

    Example:
        >>> config = transformers.GPT2Config(n_layer=1, n_embd=12)
        >>> running = override(transformers.GPT2LMHeadModel(config), seed=1)
        >>> running.restore()
    """

    def __init__(self, models: list[Any], settings: Settings) -> None:
        self._models, self._settings, self._thread = models, settings, threading.current_thread()
        with _lock:
            for model in self._models:
                if not isinstance(vars(model).get(_PROCESSORS), _Hook):
                    overrides: list[GenerateOverride] = []
                    setattr(
                        model, _PROCESSORS, _Hook(model, _PROCESSORS, processors_for, overrides)
                    )
                    setattr(model, _CRITERIA, _Hook(model, _CRITERIA, criteria_for, overrides))
                vars(model)[_PROCESSORS].overrides.append(self)

    def restore(self) -> None:
        """Ends this override. The latest one that is left decides, or else transformers does."""
        with _lock:
            while self._models:
                model = self._models.pop()
                overrides = vars(model)[_PROCESSORS].overrides
                overrides.remove(self)
                if not overrides:
                    vars(model)[_PROCESSORS].remove()
                    vars(model)[_CRITERIA].remove()

    def __exit__(self, *exception: object) -> None:
        self.restore()


def override(
    model: torch.nn.Module,
    *,
    seed: IntegerOrTensor | Sequence[Integer] | None = None,
    offset: IntegerOrTensor | Sequence[Integer] = 0,
    generator: torch.Generator | None = None,
    temperature: _Real | EllipsisType = ...,
    top_k: CountSetting | Sequence[Integer | None] | EllipsisType = ...,
    top_p: _Real | EllipsisType = ...,
    min_p: _Real | EllipsisType = ...,
    presence_penalty: _Real = 0.0,
    frequency_penalty: _Real = 0.0,
    mask: torch.Tensor | None = None,
    order: Sequence[str] | None = None,
    ties: Ties = "keep",
    method: Method = "cdf",
    on_invalid: OnInvalid = "assert",
) -> GenerateOverride:
    """Makes a model's `generate` draw its tokens with `sample_logits`, wherever it would sample.

    That reaches pipelines and trainers too. `generate`'s other processors still apply. Greedy
    decoding and beam search stay transformers' own, and take none of these settings.

    A filter that is left out has the value that `generate` would use, and None turns it off. The
    filters, the penalties, `seed` and `offset` may each be a list with one value for each prompt.

    Args:
        model: A model of transformers, or a module that wraps one.
        seed: With an int, each call gets fresh random bits, and a rerun of the same calls gives the
            same texts. With a list, a prompt's text depends on no other prompt or call.
        offset: With `seed`, a step's offset is this plus the number of tokens generated so far.
        generator: The source of randomness when there is no `seed`. The default is torch's own.
        temperature: Divides the logits. 0 always picks the largest, and the first of equal ones.
        top_k: Keeps the k largest logits. 0 and -1 keep all.
        top_p: Keeps a token if the tokens that are more likely hold less than this probability.
        min_p: Keeps a token that is at least this many times as likely as the best one.
        presence_penalty: Is subtracted from the logit of each token that has been generated.
        frequency_penalty: Is subtracted from it once for each time.
        mask: The allowed tokens, for all prompts or for each: bool, or int32 with token i at bit
            i % 32 of word i // 32. Tokens past its end are not allowed.
        order: The four filters' names, in the order in which to apply them.
        ties: "keep" keeps all the tokens that tie at a cut. "first" prefers the lower index, so
            that `top_k` keeps exactly k.
        method: "cdf" draws by the inverse CDF, and "race" by Gumbel-max.
        on_invalid: What an unfinished row with NaN, +inf or no allowed token does. "assert" raises
            on the CPU, and fires a device-side assert on CUDA. "raise", or "error", raises on both.
            "mask" ends it with the first `eos_token_id`, or else gives it token 0.

    Returns:
        A `GenerateOverride`. End it with a `with` block, or with its `restore()`.

    Raises:
        TypeError: If the model has no `generate` of transformers.
        RuntimeError: For a setting that is out of range, or a release of transformers that lacks
            the methods that this wraps. From `generate`, for an invalid row.

    Example:
        >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=12))
        >>> with override(model, seed=[1], mask=torch.arange(50_257) == 7):
        ...     model.generate(torch.tensor([[5]]), do_sample=True, max_new_tokens=2)
        tensor([[5, 7, 7]])
    """
    filters = dict(zip(FILTERS, (temperature, top_k, top_p, min_p), strict=True))
    penalties = {"presence": presence_penalty, "frequency": frequency_penalty}
    filters = _as_settings({name: value for name, value in filters.items() if value is not ...})
    penalties = {
        name: value
        for name, value in _as_settings(penalties).items()
        if isinstance(value, torch.Tensor) or value not in (0, None)
    }
    options = _as_settings({"seed": seed, "offset": offset})
    options |= {"generator": generator, "method": method, "on_invalid": on_invalid}
    options |= {"mask": mask, "order": order, "ties": ties}
    _check_numbers(filters | options, penalties)
    return GenerateOverride(_models_in(model), Settings(filters, options, penalties))


def _models_in(model: torch.nn.Module) -> list[Any]:
    """A wrapper such as PEFT's or torch.compile's hands `generate` on to a module inside it."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else []
    models = [one for one in modules if isinstance(one, transformers.GenerationMixin)]
    if not models:
        raise TypeError(
            f"model must be a transformers model that can generate, but got {type(model).__name__}"
        )
    for one, name in itertools.product(models, (_PROCESSORS, _CRITERIA)):
        if not callable(getattr(one, name, None)):
            raise RuntimeError(
                f"transformers {transformers.__version__} has no {name}, which torch_multinomial "
                "wraps. Upgrade torch_multinomial, or install an earlier transformers"
            )
    return models


def _as_settings(given: Options) -> Options:
    """With a tensor for each list."""

    def as_setting(name: str, value: Any) -> Any:
        is_array = hasattr(value, "__array_interface__") and value.ndim > 0
        if not isinstance(value, (list, tuple)) and not is_array:
            is_number = name == "offset" and not isinstance(value, torch.Tensor)
            return as_int64(name, value) if is_number else value
        if name in ("seed", "offset"):
            return torch.tensor([as_int64(name, one) for one in value], device="cpu")
        off = FILTERS.get(name, 0)
        entries: list[Any] = [off if one is None else one for one in value]
        if name == "top_k":
            return torch.tensor([as_size(name, one) for one in entries], device="cpu")
        return torch.tensor(entries, dtype=torch.float64, device="cpu")

    return {name: as_setting(name, value) for name, value in given.items()}


def _check_numbers(options: Options, penalties: Options) -> None:
    """Calls without data find a bad one now, and not in the middle of `generate`."""

    def for_one_row(given: Options) -> Options:
        return {
            name: without_data(value.new_empty(())) if isinstance(value, torch.Tensor) else value
            for name, value in given.items()
            if name != "mask"
        }

    logits = torch.empty(1, device="meta")
    sample_logits(logits, **for_one_row(options))
    apply_penalties_(logits, logits.long(), **for_one_row(penalties))


class _Hook:
    """Stands in for a method of one model, as an attribute of that model."""

    def __init__(
        self, model: Any, name: str, call: Callable[..., Any], overrides: list[GenerateOverride]
    ) -> None:
        self._model, self._name, self._call, self.overrides = model, name, call, overrides
        self._displaced = vars(model).get(name)
        self._method = getattr(model, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with _lock:
            everyones = list(self.overrides)
        # Threads that each serve a request on one model must not get each other's settings.
        own = [one for one in everyones if one._thread is threading.current_thread()] or everyones
        build = functools.partial(self._method, *arguments, **options)
        if not own:
            return build()
        # Some models' own versions only pass their arguments on.
        base = getattr(transformers.GenerationMixin, self._name)
        names = list(inspect.signature(base).parameters)[1:]
        return self._call(
            own[-1]._settings, build, **dict(zip(names, arguments, strict=False)) | options
        )

    def remove(self) -> None:
        delattr(self._model, self._name)
        if self._displaced is not None:
            setattr(self._model, self._name, self._displaced)

    def __reduce__(self) -> Any:
        """A copy or a pickle of the model is another model, and so gets the plain method."""
        if self._displaced is not None:
            return functools.partial, (self._displaced,)
        return functools.partial, (getattr(type(self._model), self._name), self._model)
