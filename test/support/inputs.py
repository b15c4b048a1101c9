"""Seeded inputs of the kinds that users have, and of those that break samplers."""

import random

import torch

KINDS = ["softmax", "flat", "zipf", "sparse", "ascending", "descending", "ties", "wide"]
# For each filter, a setting that changes any row of normal logits.
STRONG_FILTERS = {"temperature": 0.5, "top_k": 3, "top_p": 0.6, "min_p": 0.4}


def weights(kind, rows, length, dtype=torch.float32, seed=0):
    """Every row has a positive weight."""
    generator = torch.Generator().manual_seed(seed)
    normal = torch.randn(rows, length, generator=generator, dtype=torch.float64)
    uniform = torch.rand(rows, length, generator=generator, dtype=torch.float64)
    if kind == "softmax":
        values = (3 * normal).softmax(-1)
    elif kind == "flat":
        values = torch.ones_like(normal)
    elif kind == "zipf":
        values = 1000 / (1 + normal.argsort(-1)).double()
    elif kind == "sparse":
        values = uniform * (normal > 1.5)
    elif kind == "ties":
        values = (4 * uniform).floor()
    elif kind == "wide":
        limit = {torch.float16: 15, torch.float64: 800}.get(dtype, 127)
        values = 2 ** (limit * (2.2 * uniform - 1.2))
    else:
        values = (2 * normal).clamp(max=10).exp().sort(descending=kind == "descending").values
    values = values.to(dtype)
    values[:, length // 2] += (values == 0).all(-1)
    return values


def logits(kind, rows, length, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    normal = torch.randn(rows, length, generator=generator, dtype=torch.float64)
    values = {
        "peaked": lambda: 3 * normal,
        "flat": lambda: normal / 10,
        "narrow": lambda: 5 + normal / 10_000,
        "equal": lambda: normal * 0,
        "ties": lambda: (2 * normal).round(),
        "sorted": lambda: (3 * normal).sort().values,
        "masked": lambda: normal.masked_fill(normal < normal.amax(-1, True) - 1.5, -torch.inf),
        "few": lambda: normal.masked_fill(normal < normal.amax(-1, True) - 0.7, -6e4),
        "two values": lambda: normal.sign(),
        "lowest": lambda: normal.masked_fill(normal < 0, torch.finfo(dtype).min),
    }[kind]()
    return values.to(dtype)


LOGIT_KINDS = [
    "peaked",
    "flat",
    "narrow",
    "equal",
    "ties",
    "sorted",
    "masked",
    "lowest",
    "few",
    "two values",
]


KEPT_FORMS = ["padded", "scattered", "csr", "csr of int32"]


def kept_sets(is_kept, form, device="cpu"):
    """The `kept` of the scoring functions, with each set in a random order."""
    sizes = is_kept.sum(-1)
    shuffled = (torch.rand(is_kept.shape) + is_kept).argsort(descending=True)
    padded = shuffled.where(is_kept.gather(-1, shuffled), -1)[..., : sizes.max() + 3]
    if form == "scattered":
        return padded[..., torch.randperm(padded.size(-1))].int().to(device)
    if form == "padded":
        return padded.to(device)
    offsets = torch.nn.functional.pad(sizes.flatten().cumsum(0), (1, 0))
    dtype = torch.int64 if form == "csr" else torch.int32
    return padded[padded >= 0].to(device, dtype), offsets.to(device, dtype)


def layouts(tensor):
    """The same 2-d values, laid out as users may have them."""
    rows, length = tensor.shape
    yield "transposed", tensor.t().contiguous().t()
    yield "every other", torch.stack([tensor, tensor * torch.nan], -1).flatten(1)[:, ::2]
    wider = tensor.new_full((rows, length + 3), torch.nan)
    wider[:, 1 : length + 1] = tensor
    yield "unaligned slice", wider[:, 1 : length + 1]


def packed(allowed):
    """A bool mask as int32 words. The spare bits are set, since they must not matter."""
    bits = torch.nn.functional.pad(allowed, (0, -allowed.size(-1) % 32), value=True)
    return (
        (bits.unflatten(-1, (-1, 32)).long() << torch.arange(32, device=bits.device)).sum(-1).int()
    )


def filtered_logits(case, rows=2, lengths=(1, 5, 33, 700, 1024, 2500, 4097, 9000, 40_000)):
    """Random logits, and random settings for them."""
    rng = random.Random(case)
    choose = rng.choice
    dtype = choose([torch.float16, torch.bfloat16, torch.float32, torch.float32, torch.float64])
    values = logits(LOGIT_KINDS[case % len(LOGIT_KINDS)], rows, choose(lengths), dtype, case)
    return values, {
        "temperature": choose([1.0, 1.0, 0.3, 2.5, 0.7, 0.0]),
        "top_k": choose([0, 0, 1, 3, 50, 600, 5000]),
        "top_p": choose([1.0, 0.9123, 0.9123, 0.3123, 0.0, 0.99912]),
        "min_p": choose([0.0, 0.0, 0.03, 0.6]),
        "order": tuple(rng.sample(["temperature", "top_k", "top_p", "min_p"], 4)),
        "ties": choose(["keep", "first"]),
    }
