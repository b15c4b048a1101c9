"""Serves a batch with a JSON grammar, penalties, speculative drafts and log-probabilities."""

import argparse
import dataclasses
import sys
import time
from typing import Any

import torch
import transformers
import xgrammar

import torch_multinomial as tm

GRAMMAR = r"""
root ::= " {\"city\": \"" word "\", \"known_for\": \"" word "\"}"
word ::= [A-Za-z] [A-Za-z ]{2,19}
"""
SHOTS = """\
France: {"city": "Paris", "known_for": "art"}
Egypt: {"city": "Cairo", "known_for": "the pyramids"}
"""
COUNTRIES = ["Italy", "Japan", "Brazil", "Canada", "India", "Spain", "Kenya", "Norway"]
DRAFT_LENGTH, TOP_N, TOP_P, PRESENCE_PENALTY = 3, 5, 0.9, 0.5


@dataclasses.dataclass
class Request:
    prompt: list[int]
    matcher: Any
    output: list[int] = dataclasses.field(default_factory=list)
    logprob: float = 0.0

    def draft(self, masks: torch.Tensor) -> list[int]:
        """Guesses what followed the last token before, and writes each position's mask."""
        text = self.prompt + self.output
        places = [place for place, token in enumerate(text[:-1]) if token == text[-1]]
        drafted: list[int] = []
        self.matcher.fill_next_token_bitmask(masks, 0)
        for token in text[places[-1] + 1 :][:DRAFT_LENGTH] if places else []:
            if not masks[len(drafted), token // 32] >> token % 32 & 1:
                break
            self.matcher.accept_token(token)
            drafted.append(token)
            self.matcher.fill_next_token_bitmask(masks, len(drafted))
        self.matcher.rollback(len(drafted))
        return drafted


def fused_step(
    logits: torch.Tensor,
    history: torch.Tensor,
    drafts: torch.Tensor,
    masks: torch.Tensor,
    **per_request: Any,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The new tokens, their raw log-probabilities, and the best alternatives."""
    saved = tm.apply_penalties_(logits, history, presence=PRESENCE_PENALTY)
    tokens, _ = tm.verify_draft(logits, drafts, mask=masks, top_p=TOP_P, **per_request)
    scores = tm.token_logprobs(logits.scatter_(-1, *saved), tokens, top_n=TOP_N)
    return tokens, scores.logprobs, scores.top_tokens


def plain_step(
    logits: torch.Tensor,
    history: torch.Tensor,
    drafts: torch.Tensor,
    masks: torch.Tensor,
    temperature: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The same in plain torch, though without a seed for each request."""
    bits = torch.arange(32, dtype=torch.int32)
    is_removed = (masks[..., None] >> bits & 1).flatten(-2)[..., : logits.size(-1)] == 0
    # The first column takes the padding.
    is_present = logits.new_zeros((*logits.shape[:2], logits.size(2) + 1)).scatter_(
        2, history + 1, 1
    )
    penalised = logits - PRESENCE_PENALTY * is_present[..., 1:]
    tempered = (penalised / temperature[:, None, None]).masked_fill_(is_removed, -torch.inf)
    ordered, order = tempered.softmax(-1).sort(descending=True)
    ordered.masked_fill_(ordered.cumsum(-1) - ordered >= TOP_P, 0)
    probs = torch.empty_like(ordered).scatter_(-1, order, ordered / ordered.sum(-1, True))
    tokens = torch.nn.functional.pad(drafts, (0, 1), value=-1)
    chances = probs.gather(-1, tokens.clamp(min=0)[..., None])[..., 0] * (tokens >= 0)
    rows = torch.arange(len(probs))
    accepted = (torch.rand_like(chances) < chances).cumprod(1).sum(1)
    rest = probs[rows, accepted] * (torch.arange(probs.size(-1)) != tokens[rows, accepted, None])
    tokens[rows, accepted] = torch.multinomial(rest, 1)[:, 0]
    tokens[torch.arange(tokens.size(1)) > accepted[:, None]] = -1
    logprobs = logits.log_softmax(-1)
    return tokens, logprobs.gather(-1, tokens.clamp(min=0)[..., None]), logprobs.topk(TOP_N).indices


def target_logits(model: Any, requests: list[Request], drafts: list[list[int]]) -> torch.Tensor:
    """[requests, DRAFT_LENGTH + 1, vocabulary]. A real server would keep a cache."""
    texts = [one.prompt + one.output + draft for one, draft in zip(requests, drafts, strict=True)]
    width = max(map(len, texts)) + DRAFT_LENGTH
    padded = torch.tensor([text + [0] * (width - len(text)) for text in texts])
    hidden = model.base_model(padded, attention_mask=torch.ones_like(padded)).last_hidden_state
    ends = torch.tensor([len(one.prompt + one.output) - 1 for one in requests])
    places = ends[:, None] + torch.arange(DRAFT_LENGTH + 1)
    return model.get_output_embeddings()(hidden[torch.arange(len(texts))[:, None], places])


def histories(requests: list[Request], drafts: list[list[int]]) -> torch.Tensor:
    """What each of those rows of logits follows, padded with -1."""
    rows = [
        torch.tensor(request.output + draft[:position], dtype=torch.int64)
        for request, draft in zip(requests, drafts, strict=True)
        for position in range(DRAFT_LENGTH + 1)
    ]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
    return padded.unflatten(0, (len(requests), DRAFT_LENGTH + 1))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    name = parser.parse_args().model
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    except OSError as error:
        sys.exit(f"Could not download or open the model {name!r}: {error}")
    vocabulary = model.config.vocab_size
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocabulary)
    grammar = xgrammar.GrammarCompiler(info).compile_grammar(GRAMMAR)
    requests = [
        Request(tokenizer.encode(f"{SHOTS}{country}:"), xgrammar.GrammarMatcher(grammar))
        for country in COUNTRIES
    ]
    ours = theirs = 0.0
    drafted = kept = 0
    while active := [row for row, one in enumerate(requests) if not one.matcher.is_terminated()]:
        batch = [requests[row] for row in active]
        masks = xgrammar.allocate_token_bitmask(len(batch) * (DRAFT_LENGTH + 1), vocabulary)
        masks = masks.view(len(batch), DRAFT_LENGTH + 1, -1)
        guesses = [one.draft(own) for one, own in zip(batch, masks, strict=True)]
        logits, history = target_logits(model, batch, guesses), histories(batch, guesses)
        drafts = torch.tensor([one + [-1] * (DRAFT_LENGTH - len(one)) for one in guesses])
        seeds, offsets = torch.tensor(active), torch.tensor([len(one.output) for one in batch])
        temperature = 0.6 + seeds / 20

        start = time.perf_counter()
        tokens, logprobs, _ = fused_step(
            logits, history, drafts, masks, temperature=temperature, seed=seeds, offset=offsets
        )
        middle = time.perf_counter()
        plain_step(logits, history, drafts, masks, temperature)
        ours, theirs = ours + middle - start, theirs + time.perf_counter() - middle

        for request, own, own_logprobs in zip(batch, tokens, logprobs, strict=True):
            request.logprob += own_logprobs.nansum().item()
            for token in own[own >= 0].tolist():
                request.matcher.accept_token(token)
                request.output.append(token)
        drafted += int((drafts >= 0).sum())
        kept += int((tokens >= 0).sum()) - len(batch)
    for country, request in zip(COUNTRIES, requests, strict=True):
        text = tokenizer.decode(request.output, skip_special_tokens=True)
        print(f"{country}:{text}  log-probability {request.logprob:.1f}")
    print(f"\n{kept} of {drafted} drafted tokens were accepted. The sampling steps took")
    print(f"  torch_multinomial {ours * 1e3:7.1f} ms\n  plain torch       {theirs * 1e3:7.1f} ms")
    print(f"which is {theirs / ours:.0f} times less.")


if __name__ == "__main__":
    main()
