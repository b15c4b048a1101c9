"""Slow, obvious versions of what docs/algorithms.md specifies, in NumPy and Python integers."""

import itertools
from fractions import Fraction

import numpy as np

WORD = 2**32 - 1
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
SEED_DOMAIN = 0x6D756C7469000000
LOW_LEVELS, HIGH_LEVELS, RACE_COARSE, RACE_FINE, ALIAS = range(5)


def round_keys(key):
    return [
        ((key + n * KEY_STEPS[0]) & WORD, ((key >> 32) + n * KEY_STEPS[1]) & WORD)
        for n in range(10)
    ]


def philox(key, low, high):
    """Works on Python integers and on uint64 arrays."""
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    for key0, key1 in round_keys(key):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (
            (second >> 32) ^ b ^ key0,
            second & WORD,
            (first >> 32) ^ d ^ key1,
            first & WORD,
        )
    return b << 32 | a, d << 32 | c


def counter_that_gives(key, low, high):
    """Runs Philox backwards."""
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    for key0, key1 in reversed(round_keys(key)):
        old_a = d * pow(MULTIPLIERS[0], -1, 2**32) & WORD
        old_c = b * pow(MULTIPLIERS[1], -1, 2**32) & WORD
        b = a ^ (old_c * MULTIPLIERS[1] >> 32) ^ key0
        d = c ^ (old_a * MULTIPLIERS[0] >> 32) ^ key1
        a, c = old_a, old_c
    return b << 32 | a, d << 32 | c


def stream(seed, offset, row):
    key, row_word = philox(seed % 2**64, offset % 2**64, SEED_DOMAIN)
    return key, (row_word + row) % 2**64


def blocks(stream, purpose, indices):
    key, row_word = stream
    positions = np.asarray(indices, np.uint64) | np.uint64(purpose << 61)
    return philox(key, positions, np.full_like(positions, row_word))


def unit(bits):
    return (bits >> 11) * 2.0**-53


def with_replacement(weights, count, stream):
    """For weights whose sums are neither huge nor subnormal."""
    levels = []
    while True:
        tiles = np.pad(weights, (0, -len(weights) % 1024)).reshape(-1, 32, 32)
        prefixes = np.cumsum(tiles, axis=1)
        sums = prefixes[:, -1]
        bases = np.pad(np.cumsum(sums, axis=1)[:, :-1], ((0, 0), (1, 0)))
        levels.append((bases[:, None] + prefixes).transpose(0, 2, 1).reshape(-1, 1024))
        while sums.shape[1] > 1:
            sums = np.add(*np.split(sums, 2, axis=1))
        weights = sums[:, 0]
        if len(weights) == 1:
            break
    draws = np.arange(count)
    bits = [*blocks(stream, LOW_LEVELS, draws), *blocks(stream, HIGH_LEVELS, draws)]
    samples = []
    for draw in draws:
        index = 0
        for level in reversed(range(len(levels))):
            ends = levels[level][index]
            bucket = np.searchsorted(ends, unit(bits[level][draw]) * ends[-1], side="right")
            index = index * 1024 + bucket % 32 * 32 + bucket // 32
        samples.append(int(index))
    return samples


def exponentials(length, stream):
    indices = np.arange(length, dtype=np.uint64)
    low, high = blocks(stream, RACE_COARSE, indices // 8)
    coarse = np.where(indices % 8 < 4, low, high) >> (indices % 4 * 16) & 0xFFFF
    uniforms = (coarse << 37 | blocks(stream, RACE_FINE, indices)[0] >> 27) * 2.0**-53
    return np.maximum(-np.log1p(-uniforms), 2.0**-54)


def race(weights, count, stream):
    """Zero weights come last, by index. Long double has the range for any time."""
    with np.errstate(divide="ignore"):
        times = exponentials(len(weights), stream) / np.abs(weights).astype(np.longdouble)
    return np.argsort(times, kind="stable")[:count].tolist()


def multinomial(weights, count, replacement, seed, offset=0):
    sample = with_replacement if replacement or count == 1 else race
    rows = weights.cpu().double().numpy()
    return [sample(row, count, stream(seed, offset, number)) for number, row in enumerate(rows)]


def ordered_distribution(weights, count):
    """The probability of every sequence of successive draws without replacement."""
    distribution = {}
    for sequence in itertools.permutations(range(len(weights)), count):
        left = sum(map(Fraction, weights))
        distribution[sequence] = Fraction(1)
        for index in sequence:
            distribution[sequence] *= Fraction(weights[index]) / left if left else 0
            left -= Fraction(weights[index])
    return distribution


def alias_draw(q, J, count, stream):
    samples = []
    for low, high in zip(*blocks(stream, ALIAS, np.arange(count)), strict=True):
        column, rest = divmod((int(high) << 64 | int(low)) * len(q), 2**128)
        samples.append(column if Fraction(rest >> 75, 2**53) < q[column] else J[column])
    return samples


def alias_capacity(columns):
    return 2 ** min(52, 60 - (columns - 1).bit_length())


def alias_masses(q, J):
    """How many quanta each category has in a table."""
    capacity = alias_capacity(len(q))
    own = (q.cpu().numpy() * capacity).astype(np.int64)
    assert np.array_equal(own / capacity, q.cpu().numpy())
    masses = own.copy()
    np.add.at(masses, J.cpu().numpy(), capacity - own)
    return masses.tolist()


ORDER = ("temperature", "top_k", "top_p", "min_p")


def exponents(logits, temperature):
    """Long double holds any gap between two logits, and a small one exactly."""
    return (logits.astype(np.longdouble) - logits.max()) / temperature


def relative_weights(logits, temperature):
    return np.exp(exponents(logits, temperature).clip(-1000).astype(np.float64))


def kept_tokens(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, order=ORDER, ties="keep"):
    """For one row of float64 logits, by sorting."""
    if temperature == 0:
        return np.arange(len(logits)) == logits.argmax()
    ranking = np.argsort(-logits, kind="stable")
    ordered = logits[ranking]
    # For each token, the place before which all count as larger.
    places = np.arange(len(logits)) if ties == "first" else np.searchsorted(-ordered, -ordered)
    kept = ordered > -np.inf
    seen_temperature = 1.0
    for step in order:
        if step == "temperature":
            seen_temperature = temperature
        elif step == "top_k" and top_k > 0:
            kept &= places < top_k
        elif step == "top_p" and top_p < 1:
            weights = relative_weights(ordered, seen_temperature) * kept
            masses = np.concatenate([[0], np.cumsum(weights)])
            kept &= (masses[places] < top_p * masses[-1]) | (places == 0)
        elif step == "min_p" and min_p > 0:
            kept &= exponents(ordered, seen_temperature) >= np.log(min_p)
    return kept[np.argsort(ranking)]


def logit_distribution(logits, **settings):
    """The float64 probabilities after all the settings, for one row."""
    logits = logits.cpu().double().numpy()
    weights = relative_weights(logits, settings.get("temperature") or 1)
    weights *= kept_tokens(logits, **settings)
    return weights / weights.sum()


def gumbel_race(logits, count, stream, **settings):
    """The kept tokens in order of arrival, by exact arithmetic on the noise."""
    logits = logits.cpu().double().numpy()
    temperature = Fraction(settings.get("temperature", 1))
    noise = np.log(exponentials(len(logits), stream))
    keys = {
        token: temperature * Fraction(noise[token]) - Fraction(logits[token])
        for token in kept_tokens(logits, **settings).nonzero()[0].tolist()
    }
    return sorted(keys, key=keys.get)[:count]
