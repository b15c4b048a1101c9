import copy

import pytest
import torch
from targets import assert_same, error_of, output_of

import torch_multinomial as tm
from torch_multinomial.transformers import SamplingLogitsProcessor

PROMPTS = ["The sea was", "In a town"]


@pytest.fixture
def generate(language_model):
    model, tokenizer = language_model

    def run(prompts, processor, **options):
        encoded = tokenizer(prompts, return_tensors="pt")
        options = {"do_sample": False, "max_new_tokens": 5, "pad_token_id": 0} | options
        return model.generate(**encoded, logits_processor=[processor], **options)

    return run


def test_generate_returns_what_sample_logits_draws(generate):
    processor = SamplingLogitsProcessor(
        temperature=[0.8, 1.5], top_k=[None, 40], top_p=0.95, seed=[1, 2**64 - 1]
    )
    output = generate(PROMPTS, processor, return_dict_in_generate=True, output_logits=True)
    settings = {
        "temperature": torch.tensor([0.8, 1.5], dtype=torch.float64),
        "top_k": torch.tensor([0, 40]),
        "seed": torch.tensor([1, -1]),
    }
    drawn = [
        tm.sample_logits(logits, top_p=0.95, offset=step, **settings)
        for step, logits in enumerate(output.logits)
    ]
    assert_same(output.sequences[:, -5:], torch.stack(drawn, 1))
    assert_same(generate(PROMPTS, processor), output.sequences, "a second call starts at step 0")


def test_a_request_does_not_depend_on_its_batch(generate):
    together = generate(PROMPTS, SamplingLogitsProcessor(seed=[1, 2], method="race"))
    assert_same(
        generate(PROMPTS[1:], SamplingLogitsProcessor(seed=2, method="race"))[0], together[1]
    )


def test_without_a_seed_it_follows_the_generator(generate):
    processor = SamplingLogitsProcessor()
    assert not torch.equal(generate(PROMPTS, processor), generate(PROMPTS, processor))


@pytest.mark.parametrize("method", ["cdf", "race"])
@pytest.mark.parametrize("way", ["lookup", "assistant"])
def test_text_is_the_same_where_generate_steps_back(generate, language_model, way, method):
    class Recording(SamplingLogitsProcessor):
        def __call__(self, input_ids, scores):
            lengths.append(input_ids.size(1))
            return super().__call__(input_ids, scores)

    options = {"prompt_lookup_num_tokens": 3}
    if way == "assistant":
        assistant = copy.deepcopy(language_model[0])
        assistant.transformer.h[-1].mlp.c_proj.weight.data *= 0.5
        assistant.generation_config.assistant_confidence_threshold = 0
        assistant.generation_config.num_assistant_tokens = 4
        options = {"assistant_model": assistant}
    prompt, lengths = ["one, two, one, two, one, two, and then"], []
    processor = Recording(seed=1, top_k=20, method=method)
    plain = generate(prompt, processor, max_new_tokens=24)
    lengths.clear()
    assert_same(generate(prompt, processor, max_new_tokens=24, **options), plain)
    assert (torch.tensor(lengths).diff() <= 0).any(), "it never stepped back"


def test_which_calls_continue_a_generation():
    processor, scores = SamplingLogitsProcessor(seed=1), torch.zeros(1, 5000)
    steps = {tm.sample_logits(scores, seed=1, offset=step).item(): step for step in range(9)}

    def step_of(*tokens):
        return steps[processor(torch.tensor([tokens]), scores).argmax().item()]

    assert [step_of(7, 8), step_of(7, 8, 1), step_of(7, 8, 1, 2)] == [0, 1, 2]
    assert [step_of(7, 8, 1, 3), step_of(7, 8), step_of(7, 8, 4)] == [2, 0, 1]
    assert step_of(7, 8, 1, 2, 5) == 3
    assert [step_of(7, 8, 9, 9, 9), step_of(7, 8, 9, 9, 9, 1), step_of(7, 8)] == [0, 1, 0]
    processor.reset()
    assert step_of(7, 8, 1) == 0


def test_several_sequences_for_each_prompt(generate):
    processor = SamplingLogitsProcessor(seed=[1, 2], temperature=[0.9, 1.2])
    texts = generate(PROMPTS, processor, do_sample=True, num_return_sequences=3)
    assert len(texts.unique(dim=0)) == 6
    assert_same(texts[::3], generate(PROMPTS, processor))
    last = SamplingLogitsProcessor(seed=2, temperature=1.2, offset=2 * 2**32)
    assert_same(texts[5], generate(PROMPTS[1:], last)[0])


def test_transition_scores_are_log_probabilities(generate, language_model):
    settings = {"temperature": 0.8, "top_p": 0.9}
    wanted = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    output = generate(PROMPTS, SamplingLogitsProcessor(seed=1, **settings), **wanted)
    scores = language_model[0].compute_transition_scores(output.sequences, output.scores)
    logits = torch.stack(output.logits, 1)
    assert_same(scores, tm.token_logprobs(logits, output.sequences[:, -5:], **settings).logprobs)
    assert scores.sum() < -1
    assert (torch.stack(output.scores).isfinite().sum(-1) == 1).all()


@pytest.mark.parametrize("has_mask", [False, True])
def test_finished_and_invalid_rows(has_mask):
    prompts, valid = torch.tensor([[9], [1], [1]]), torch.randn(3, 10)
    allowed = torch.ones(3, 10, dtype=torch.bool)

    def second_step(generated, bad_row, **options):
        processor = SamplingLogitsProcessor(seed=1, mask=allowed if has_mask else None, **options)
        allowed.fill_(True)
        processor(prompts, valid)
        allowed[bad_row] = False
        scores = valid if has_mask else valid.masked_fill(~allowed, -torch.inf)
        return processor(torch.cat([prompts, torch.tensor(generated)[:, None]], 1), scores)

    drawn = tm.sample_logits(valid, seed=1, offset=1).tolist()
    scores = second_step([2, 8, 2], 1, eos_token_id=[9, 8])
    assert scores.argmax(1).tolist() == [drawn[0], 9, drawn[2]]
    # The token in the first prompt finishes nothing.
    assert "row 0 has no token" in error_of(second_step, [2, 8, 2], 0, eos_token_id=[9, 8])
    assert "row 1 has no token" in error_of(second_step, [2, 8, 2], 1)
    for eos_token_id in (None, 7):
        scores = second_step([2, 2, 2], 2, on_invalid="mask", eos_token_id=eos_token_id)
        assert scores.argmax(1).tolist() == [*drawn[:2], eos_token_id or 0]
        assert scores[2].max() == 0
    assert "but is [10]" in error_of(second_step, [2, 2, 2], 0, eos_token_id=10)


def test_the_package_does_not_import_transformers():
    assert (
        output_of("-c", "import sys, torch_multinomial; print('transformers' in sys.modules)")
        == "False\n"
    )
