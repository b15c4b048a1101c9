"""Exact, checked and fast weighted sampling for PyTorch, on CPU and CUDA."""

from . import _transforms  # noqa: F401 (registers the vmap rules)
from ._alias import AliasTable, alias_draw, alias_setup
from ._library import build_config
from ._logits import sample_logits
from ._multinomial import multinomial
from ._override import Override, override
from ._sampler import WeightedRandomSampler

__version__ = "0.1.0"

__all__ = [
    "AliasTable",
    "Override",
    "WeightedRandomSampler",
    "alias_draw",
    "alias_setup",
    "build_config",
    "multinomial",
    "override",
    "sample_logits",
]
