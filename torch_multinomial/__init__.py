"""Exact, checked and fast weighted sampling for PyTorch, on CPU and CUDA."""

from . import _transforms  # noqa: F401 (registers the vmap rules)
from ._alias import AliasTable, alias_draw, alias_setup
from ._library import build_config
from ._logits import (
    TokenLogprobs,
    filtered_log_softmax,
    sample_logits,
    token_logprobs,
    verify_draft,
)
from ._multinomial import multinomial
from ._override import Override, override
from ._sampler import WeightedRandomSampler
from ._segments import segment_multinomial
from ._sum_tree import SumTree

__version__ = "0.1.0"

__all__ = [
    "AliasTable",
    "Override",
    "SumTree",
    "TokenLogprobs",
    "WeightedRandomSampler",
    "alias_draw",
    "alias_setup",
    "build_config",
    "filtered_log_softmax",
    "multinomial",
    "override",
    "sample_logits",
    "segment_multinomial",
    "token_logprobs",
    "verify_draft",
]
