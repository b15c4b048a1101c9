"""The types of the arguments that several functions share."""

from collections.abc import Sequence
from typing import Literal, SupportsFloat, SupportsIndex, TypedDict

import torch

Integer = SupportsIndex | torch.SymInt
IntegerOrTensor = Integer | torch.Tensor
CountOrShape = Integer | Sequence[Integer]

# A filter's setting: one for all rows, a tensor with one for each, or None for off.
RealSetting = SupportsFloat | torch.Tensor | None
CountSetting = IntegerOrTensor | None

# "error" is another name for "raise". A table or a tree has no way to mask a bad weight.
OnInvalidWithoutMask = Literal["assert", "raise", "error"]
OnInvalid = Literal[OnInvalidWithoutMask, "mask"]
OnShortfall = Literal["error", "pad", "fill"]
Ties = Literal["keep", "first"]
# Each row's tokens: padded with -1, or as a pair of ids and offsets.
Kept = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
Method = Literal["cdf", "race"]
ResampleMethod = Literal["systematic", "stratified"]
TreeMethod = Literal["independent", "stratified"]


class SamplingKeywords(TypedDict, total=False):
    """The keywords of `sample_logits`, less `return_logprobs`, which decides its result's type."""

    temperature: RealSetting
    top_k: CountSetting
    top_p: RealSetting
    min_p: RealSetting
    mask: torch.Tensor | None
    order: Sequence[str] | None
    ties: Ties
    method: Method
    replacement: bool
    on_shortfall: OnShortfall
    num_samples: Integer | None
    generator: torch.Generator | None
    seed: IntegerOrTensor | None
    offset: IntegerOrTensor
    on_invalid: OnInvalid
