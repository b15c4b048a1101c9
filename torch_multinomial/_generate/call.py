"""The start of a call of transformers' `generate`, where our steps join its own."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from .._calls.operators import Options
from .steps import OFFSET_PER_TEXT, Drawing, Filtering, Generation, Stopping

# For each of our filters: transformers' warper, and a value that switches it on.
_WARPERS: dict[str, tuple[type, float]] = {
    "temperature": (transformers.TemperatureLogitsWarper, 0.5),
    "top_k": (transformers.TopKLogitsWarper, 1),
    "top_p": (transformers.TopPLogitsWarper, 0.5),
    "min_p": (transformers.MinPLogitsWarper, 0.5),
}

# From `processors_for` to `criteria_for`: a call's config and its `Generation`.
_starting = threading.local()


@dataclasses.dataclass
class Settings:
    """What an override was given."""

    # Only those that were not left out.
    filters: Options
    # The other keywords of `sample_logits`.
    options: Options
    # Only those that are on.
    penalties: Options
    calls: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def options_for_a_call(self) -> Options:
        """A seed that all prompts share would repeat its texts, so each call moves its offset."""
        seed, offset = self.options["seed"], self.options["offset"]
        if seed is None or (isinstance(seed, torch.Tensor) and seed.ndim > 0):
            return self.options
        return self.options | {"offset": offset + next(self.calls) * OFFSET_PER_TEXT}


def processors_for(
    settings: Settings,
    build: Callable[[], Any],
    generation_config: Any,
    input_ids_seq_length: int | None = None,
    logits_processor: Any = None,
    **_: Any,
) -> Any:
    """A call's processors, with ours in place of the four warpers. The config is its own copy."""
    config = generation_config
    if not config.do_sample or (config.num_beams or 1) > 1:
        return build()
    if (
        input_ids_seq_length is None
        or getattr(config, "assistant_ensemble_weight", None) is not None
    ):
        what = (
            "continuous batching" if input_ids_seq_length is None else "assistant_ensemble_weight"
        )
        raise RuntimeError(
            f"{what} samples in its own way; call it outside torch_multinomial's override"
        )
    filters = {name: getattr(config, name) for name in _WARPERS} | settings.filters
    # transformers then shows where each of our filters belongs. The temperature comes first.
    for name in settings.filters:
        setattr(config, name, _WARPERS[name][1])
    if config.temperature in (None, 1):
        config.temperature = _WARPERS["temperature"][1]
    # Our scores are normalised already.
    config.renormalize_logits = False
    built = build()
    config.do_sample = False
    # An assistant gets this config, and would warn of settings that greedy decoding ignores.
    config.temperature = config.top_k = config.top_p = config.min_p = None

    generation = Generation(
        input_ids_seq_length,
        config.num_return_sequences or 1,
        getattr(config, "_eos_token_tensor", None),
        bool(config.return_dict_in_generate and config.output_scores),
    )
    _starting.call = config, generation
    users = [id(one) for one in logits_processor or ()]
    names = {warper: name for name, (warper, _) in _WARPERS.items()}
    steps = [one if id(one) in users else names.get(type(one), one) for one in built]
    return _with_ours(steps, generation, filters, settings.options_for_a_call(), settings.penalties)


def _with_ours(
    steps: list[Any], generation: Generation, filters: Options, options: Options, penalties: Options
) -> Any:
    """Each run of filters' names among the steps becomes one processor. The last one draws."""
    runs = [
        (is_ours, list(run))
        for is_ours, run in itertools.groupby(steps, lambda one: isinstance(one, str))
    ]
    if not runs or not runs[-1][0]:
        runs.append((True, []))
    # A model's own version of the method may have left a warper out.
    runs[-1][1].extend(name for name in filters if name not in steps)
    processors, mask = transformers.LogitsProcessorList(), options["mask"]
    for number, (is_ours, run) in enumerate(runs, 1):
        if not is_ours:
            processors.extend(run)
            continue
        own = {name: filters[name] for name in run} | {"mask": mask}
        if number == len(runs):
            processors.append(Drawing(generation, options | own, penalties))
        else:
            rules = {name: options[name] for name in ("order", "ties", "on_invalid")}
            processors.append(Filtering(generation, rules | own, penalties))
        # These two come before every warper.
        mask, penalties = None, {}
    return processors


def criteria_for(_: Settings, build: Callable[[], Any], generation_config: Any, **__: Any) -> Any:
    config, generation = vars(_starting).pop("call", (None, None))
    return Stopping(build(), generation) if config is generation_config else build()
