"""Exact, checked and fast weighted sampling for PyTorch, on CPU and CUDA.

multinomial            draws from rows of weights, as `torch.multinomial` does
sample_logits          draws tokens from logits, with a temperature, top-k, top-p or min-p
token_logprobs         gives log-probabilities, ranks and the best tokens
filtered_log_softmax   gives every token's log-probability
apply_penalties_       applies repetition, presence and frequency penalties to logits
verify_draft           accepts drafted tokens in speculative decoding
log_prob_and_entropy   gives log-probabilities and entropy with gradients, for training
linear_log_prob_and_entropy
                       gives the same from hidden states, without holding all the logits
kept_tokens            gives the tokens that the filters keep, to score against later
Categorical            replaces torch's distribution, and takes a mask of legal actions
multinomial_counts     gives how often each category is drawn
Multinomial            replaces torch's distribution of those counts
resample               draws systematic or stratified samples, as for a particle filter
AliasTable             draws often from weights that stay the same
SumTree                draws often from weights that change
segment_multinomial    draws from rows of different lengths
WeightedRandomSampler  weights a dataset
override               puts our kernels under `torch.multinomial`

`torch_multinomial.transformers.override` samples inside `generate`.
"""

from ._alias import AliasTable, alias_draw, alias_setup
from ._categorical import Categorical
from ._counts import Multinomial, multinomial_counts
from ._head.linear import linear_log_prob_and_entropy
from ._loading.library import build_config
from ._logits import gradients as _gradients  # noqa: F401 (it registers the derivatives)
from ._logits.decoding import (
    TokenLogprobs,
    VerifiedDraft,
    filtered_log_softmax,
    sample_logits,
    token_logprobs,
    verify_draft,
)
from ._logits.kept import kept_tokens
from ._logits.penalties import SavedLogits, apply_penalties_
from ._logits.scoring import LogProbAndEntropy, log_prob_and_entropy
from ._sampler import WeightedRandomSampler
from ._sum_tree import SumTree
from ._torch import vmap as _vmap  # noqa: F401 (it registers the vmap rules)
from ._weights.multinomial import multinomial
from ._weights.override import Override, override
from ._weights.resample import resample
from ._weights.segments import segment_multinomial

__version__ = "0.2.0"

__all__ = [
    "AliasTable",
    "Categorical",
    "LogProbAndEntropy",
    "Multinomial",
    "Override",
    "SavedLogits",
    "SumTree",
    "TokenLogprobs",
    "VerifiedDraft",
    "WeightedRandomSampler",
    "alias_draw",
    "alias_setup",
    "apply_penalties_",
    "build_config",
    "filtered_log_softmax",
    "kept_tokens",
    "linear_log_prob_and_entropy",
    "log_prob_and_entropy",
    "multinomial",
    "multinomial_counts",
    "override",
    "resample",
    "sample_logits",
    "segment_multinomial",
    "token_logprobs",
    "verify_draft",
]
