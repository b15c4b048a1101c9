"""The examples, and the code in the docs."""

import json
import re

import pytest
from targets import ROOT, output_of, run_python


@pytest.mark.slow
def test_language_model_example_with_an_offline_model(device, tmp_path):
    import tokenizers
    import transformers

    bytewise = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {
        token: index for index, token in enumerate(["<end>", *sorted(bytewise.alphabet())])
    }
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = bytewise(), tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>"
    ).save_pretrained(tmp_path)
    sizes = {"vocab_size": len(vocabulary), "n_embd": 16, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    options = ["--model", tmp_path, "--tokens", 6, "--device", device]
    output = output_of(ROOT / "examples/generate_text.py", *options, HF_HUB_OFFLINE="1")
    assert re.search(r"^- +In a recent study", output, re.MULTILINE)
    assert len(re.findall(r"[\d.]+ tokens/s", output)) == 2


def test_language_model_example(language_model):
    output = output_of(ROOT / "examples/generate_text.py", "--tokens", 6)
    assert re.search(r"^The secret of a good sampler is \S", output, re.MULTILINE)
    assert len(re.findall(r"multinomial +[\d.]+ ms", output)) == 2
    assert len(re.findall(r"[\d.]+ tokens/s", output)) == 2


@pytest.mark.slow
def test_language_model_example_says_when_it_cannot_download(tmp_path):
    result = run_python(
        ROOT / "examples/generate_text.py", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)
    )
    assert result.returncode == 1
    assert "Could not download or open the model 'distilbert/distilgpt2'" in result.stderr
    assert "Traceback" not in result.stderr


def test_policy_example_learns():
    rewards = re.findall(r"mean reward ([\d.]+)", output_of(ROOT / "examples/bandit_policy.py"))
    assert float(rewards[0]) < 0.1
    assert float(rewards[-1]) > 0.95


def test_ppo_example_reaches_the_return_of_torchs_class():
    output = output_of(ROOT / "examples/masked_ppo.py")
    ours, theirs = re.findall(r"return (\S+) at first, (\S+) at last", output)
    assert float(ours[0]) < -12 and float(theirs[1]) > -3.6
    assert float(ours[1]) > float(theirs[1]) - 0.1


@pytest.mark.slow
def test_grpo_example_agrees_with_torch_in_less_memory(language_model):
    output = output_of(ROOT / "examples/grpo.py", "--steps", 2)
    gaps = [float(gap) for gap in re.findall(r"gradients differ by (\S+)", output)]
    ours, theirs = map(float, re.findall(r"[\d.]+ ms +([\d.]+) MiB", output))
    assert len(gaps) == 2 and max(gaps) < 1e-3
    assert 0 < ours < theirs / 3


def test_negative_sampling_example_learns():
    output = output_of(ROOT / "examples/negative_sampling.py", "--steps", 100)
    first, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < 0.7 * first


@pytest.mark.slow
def test_serving_example_keeps_to_its_grammar(language_model):
    output = output_of(ROOT / "examples/serve_with_grammar.py")
    answers = re.findall(r"^\w+: (\{.*\})  log-probability -[\d.]+$", output, re.MULTILINE)
    assert [list(json.loads(answer)) for answer in answers] == [["city", "known_for"]] * 8
    assert re.search(r"^[1-9]\d* of \d+ drafted tokens were accepted", output, re.MULTILINE)
    assert len(re.findall(r"[\d.]+ ms", output)) == 2


def test_neighbour_example_prefers_heavy_edges():
    output = output_of(ROOT / "examples/sample_neighbours.py")
    means = [float(mean) for mean in re.findall(r"mean weight ([\d.]+)", output)]
    assert len(means) == 2 and min(means) > 0.52


def test_particle_filter_example_gains_from_even_resampling():
    output = output_of(ROOT / "examples/particle_filter.py")
    independent, stratified, systematic = map(float, re.findall(r"error ([\d.]+)", output))
    assert max(stratified, systematic) < 0.75 * independent


def test_replay_example_learns_sooner_with_priorities():
    output = output_of(ROOT / "examples/prioritised_replay.py")
    uniform, prioritised = map(int, re.findall(r"(\d+) batches", output))
    assert prioritised < uniform


@pytest.mark.parametrize(
    "page",
    ["README.md", "CHANGELOG.md", *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md")))],
)
def test_code_in_the_docs_runs_and_links_resolve(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
