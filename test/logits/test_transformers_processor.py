import pytest
import torch
from targets import assert_same, output_of

import torch_multinomial as tm
from torch_multinomial.transformers import SamplingLogitsProcessor

PROMPTS = ["The sea was", "In a town"]


@pytest.fixture
def generate(language_model):
    model, tokenizer = language_model

    def run(prompts, processor, **options):
        encoded = tokenizer(prompts, return_tensors="pt")
        return model.generate(
            **encoded,
            logits_processor=[processor],
            do_sample=False,
            max_new_tokens=5,
            pad_token_id=0,
            **options,
        )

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


def test_the_package_does_not_import_transformers():
    assert (
        output_of("-c", "import sys, torch_multinomial; print('transformers' in sys.modules)")
        == "False\n"
    )
