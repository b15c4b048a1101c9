"""Learns word2vec embeddings, with negatives from an alias table of the word counts."""

import argparse
import collections
import importlib
import re
import time
from pathlib import Path

import torch
from torch.nn.functional import logsigmoid, normalize

import torch_multinomial as tm

WINDOW, NEGATIVES, WIDTH, BATCH, RAREST = 3, 5, 32, 2048, 5


class SkipGram(torch.nn.Module):
    def __init__(self, counts: torch.Tensor) -> None:
        super().__init__()
        self.centres = torch.nn.Parameter(torch.randn(len(counts), WIDTH) / WIDTH)
        self.contexts = torch.nn.Parameter(torch.zeros(len(counts), WIDTH))
        self.noise = tm.AliasTable(counts**0.75)

    def forward(self, centres: torch.Tensor, contexts: torch.Tensor) -> torch.Tensor:
        negatives = self.noise.sample((len(centres), NEGATIVES))
        candidates = self.contexts[torch.cat([contexts[:, None], negatives], 1)]
        scores = (candidates * self.centres[centres, None]).sum(-1)
        return -(logsigmoid(scores[:, 0]) + logsigmoid(-scores[:, 1:]).sum(1)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default Python's own reference")
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_text(encoding="utf-8-sig") if arguments.text else None
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {arguments.text}: {error}")
    if text is None:
        text = " ".join(importlib.import_module("pydoc_data.topics").topics.values())
    words = re.findall(r"[^\W\d_]+", text.lower())
    frequent = {word: n for word, n in collections.Counter(words).most_common() if n >= RAREST}
    if len(frequent) < 10:
        parser.error(f"the text needs 10 words that occur {RAREST} times, but has {len(frequent)}")
    vocabulary = list(frequent)
    numbers = {word: number for number, word in enumerate(vocabulary)}
    corpus = torch.tensor([numbers[word] for word in words if word in numbers])
    counts = torch.tensor(list(frequent.values()), dtype=torch.float64)
    print(f"{len(corpus):,} words, {len(vocabulary):,} of them distinct")

    torch.manual_seed(0)
    model = SkipGram(counts)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(arguments.steps + 1):
        places = torch.randint(WINDOW, len(corpus) - WINDOW, (BATCH,))
        gaps = torch.randint(1, WINDOW + 1, (BATCH,)) * (2 * torch.randint(2, (BATCH,)) - 1)
        loss = model(corpus[places], corpus[places + gaps])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss.item():.3f}")

    vectors = normalize(model.centres.detach())
    for number in range(len(vocabulary) // 40, len(vocabulary) // 8, len(vocabulary) // 40 + 1):
        nearest = (vectors @ vectors[number]).topk(5).indices[1:]
        print(f"{vocabulary[number]}: {', '.join(vocabulary[other] for other in nearest)}")

    weights = counts**0.75
    for name, draw in {
        "AliasTable.sample": lambda: model.noise.sample(BATCH * NEGATIVES),
        "torch.multinomial": lambda: torch.multinomial(weights, BATCH * NEGATIVES, True),
    }.items():
        start = time.perf_counter()
        for _ in range(100):
            draw()
        print(f"{name}: {(time.perf_counter() - start) * 1e4:.0f} microseconds a batch")


if __name__ == "__main__":
    main()
