"""Checks on what users store."""

from collections.abc import Mapping
from typing import Any

import torch

from ._calls.arguments import check_memory
from ._torch.private import is_still_loading

# Of a pickled Categorical or Multinomial. Format 1 had no number, and held the caller's tensors.
DISTRIBUTION_FORMAT = 2


def check_format(what: str, found: object, latest: int) -> None:
    if type(found) is not int or found < 1:
        raise RuntimeError(f"this is not a saved {what}: its format_version is {found!r}")
    if found > latest:
        raise RuntimeError(
            f"this {what} has format version {found}, but this release reads versions up to "
            f"{latest}; upgrade torch_multinomial"
        )


def distribution_format(what: str, attributes: dict[str, Any]) -> int:
    """Takes the version out of an unpickled distribution's attributes."""
    version = attributes.pop("_format_version", 1)
    check_format(what, version, DISTRIBUTION_FORMAT)
    return version


def unshared(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of an unpickled tensor, which something else in the pickle may hold too."""
    return tensor if is_still_loading(tensor) else tensor.clone()


def check_mapping(what: str, state: object) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"a saved {what} is a dict, but got {type(state).__name__}")


def has_values(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().device.type != "meta"


def saved_tensor(what: str, state: Mapping[str, Any], prefix: str, name: str) -> torch.Tensor:
    if prefix + name not in state:
        raise RuntimeError(f"the saved {what} lacks {prefix}{name}")
    saved = state[prefix + name]
    if not isinstance(saved, torch.Tensor) or saved.layout != torch.strided:
        found = saved.layout if isinstance(saved, torch.Tensor) else type(saved).__name__
        raise RuntimeError(f"the saved {what}'s {name} must be a dense tensor, but is {found}")
    check_memory(f"the saved {what}'s {name}", saved)
    return saved


def check_module_format(what: str, state: Mapping[str, Any], prefix: str, latest: int) -> None:
    """A module holds its version as a tensor."""
    check_mapping(what, state)
    version = state.get(prefix + "format_version")
    if version is None:
        check_format(what, None, latest)
    elif has_values(saved_tensor(what, state, prefix, "format_version")):
        check_format(what, version.tolist(), latest)
