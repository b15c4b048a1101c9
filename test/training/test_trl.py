"""The recipe in docs/training.md, beside TRL's own GRPOTrainer."""

import copy
import re

import pytest
import torch
from targets import ROOT, peak_bytes

trl = pytest.importorskip("trl")


def recipe():
    names = {}
    exec(
        re.search(r"```py\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)[1], names
    )
    return names["Trainer"]


def trainer_of(kind, model, tokenizer, folder, **settings):
    import datasets

    def reward(completion_ids, **_):
        return [float(sum(ids) % 7) for ids in completion_ids]

    settings = {"max_completion_length": 12, "bf16": False} | settings
    config = trl.GRPOConfig(
        str(folder),
        use_cpu=True,
        per_device_train_batch_size=4,
        num_generations=2,
        max_steps=2,
        temperature=0.7,
        optim="sgd",
        learning_rate=0.1,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    prompts = datasets.Dataset.from_dict({"prompt": ["One", "The price of the ticket"] * 2})
    return kind(copy.deepcopy(model), reward, config, prompts, processing_class=tokenizer)


@pytest.fixture(params=["Qwen2", "Gemma2"])
def model(request):
    """The second ties its weight, and caps its logits."""
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = getattr(transformers, f"{request.param}Config")(vocab_size=50_257, **sizes)
    config.final_logit_softcapping = 3.0 if request.param == "Gemma2" else None
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.fixture
def tokenizer(language_model):
    own = copy.deepcopy(language_model[1])
    own.pad_token = own.eos_token
    return own


def test_training_goes_as_with_the_stock_trainer(model, tokenizer, tmp_path):
    """The second step scores the first one's rollout again, under a policy that has moved."""
    trained = []
    for kind in (trl.GRPOTrainer, recipe()):
        trainer = trainer_of(kind, model, tokenizer, tmp_path, num_iterations=2, loss_type="grpo")
        trainer.train()
        logs = [
            [one[name] for name in ("loss", "grad_norm", "entropy")]
            for one in trainer.state.log_history[:2]
        ]
        trained.append((torch.tensor(logs), [one.detach() for one in trainer.model.parameters()]))
    assert (trained[0][0][:, 1] > 0.01).all() and trained[0][0][1, 0] != 0
    torch.testing.assert_close(*trained, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("has_sets", [False, True])
def test_the_same_loss_and_gradients_in_less_memory(model, tokenizer, tmp_path, has_sets):
    tokens = torch.randint(50_000, (4, 200))
    given = {
        "prompt_ids": tokens[:, :5],
        "prompt_mask": (torch.arange(5) >= torch.arange(4)[:, None]).long(),
        "completion_ids": tokens[:, 5:],
        "completion_mask": (torch.arange(195) < torch.tensor([[195], [190], [170], [3]])).long(),
        "advantages": torch.tensor([1, -1, 0.5, -2]),
        "num_items_in_batch": torch.tensor(558),
    }
    if has_sets:
        sets = tokens[:, 5:, None] + torch.arange(16)
        given["sampling_mask"] = sets.where(torch.arange(16) <= tokens[:, 5:, None] % 16, -1)
    found, peaks = [], []
    for kind in (trl.GRPOTrainer, recipe()):
        trainer = trainer_of(kind, model, tokenizer, tmp_path)
        trainer.current_gradient_accumulation_steps = 1

        def step(trainer=trainer):
            loss = trainer.compute_loss(trainer.model.train(), given)
            found.append(
                (loss.detach(), torch.autograd.grad(loss, list(trainer.model.parameters())))
            )

        peaks.append(peak_bytes(step))
    print(peaks)
    assert all(one.any() for one in found[0][1])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-6)
    assert peaks[1] < peaks[0] / 2
