"""torch_multinomial.transformers.override, inside the real `generate`."""

import concurrent.futures
import copy
import pickle
import threading

import pytest
import torch
import transformers
from goodness_of_fit import assert_follows
from targets import assert_same, error_of, output_of

import torch_multinomial as tm
from torch_multinomial.transformers import override

PROMPTS = ["The sea was", "In a town"]
KEEPING = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
END, VOCABULARY = 1, 24


@pytest.fixture
def model(device):
    """Tiny, with logits that are far from flat."""
    sizes = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0)
    config.initializer_range = 0.3
    return transformers.GPT2LMHeadModel(config).eval().to(device)


def generate(model, prompts=((2, 3, 4), (5, 6, 5)), **options):
    prompts = torch.as_tensor(prompts, device=model.device)
    options = {"do_sample": True, "max_new_tokens": 12} | options
    return model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)


def generate_inside(model, ours, *arguments, **options):
    with override(model, **ours):
        return generate(model, *arguments, **options)


# What SamplingLogitsProcessor gave in 0.1.0. Never regenerate them.
RELEASED = [
    ({"seed": 7}, 1, [" so high, it had become", "in surrounded by 100 people,"]),
    (
        {"seed": 7, "top_p": 0.9, "offset": 3},
        2,
        [
            " covered by ice, with no",
            " plowed down by avalanches",
            " near Florence, I saw the",
            " hall, Luke Harding, who",
        ],
    ),
    (
        {"seed": [1, 2**64 - 1], "temperature": [0.8, 1.5], "top_k": [None, 40], "top_p": 0.95},
        1,
        [' "rumbling" and the', " home where people lived, people"],
    ),
    (
        {"seed": [1, 2], "offset": [0, 9], "min_p": 0.05, "method": "race"},
        2,
        [
            " covered in foam, which was",
            " on its lowest level in the",
            " in a remote village called Z",
            "house on a street near the",
        ],
    ),
    ({"top_k": 20}, 1, [" covered in thick ice and ice", " with a huge population, it"]),
]


@pytest.mark.parametrize(("settings", "texts", "expected"), RELEASED)
def test_the_first_calls_text_is_the_released_one(language_model, settings, texts, expected):
    # In float32, the model's own rounding differs between machines by enough to change a token.
    model, tokenizer = copy.deepcopy(language_model[0]).double(), language_model[1]
    prompts = tokenizer(PROMPTS, return_tensors="pt").input_ids
    options = {"top_k": 0, "max_new_tokens": 6, "pad_token_id": 0, "num_return_sequences": texts}
    torch.manual_seed(0)
    output = generate_inside(model, settings, prompts, **options)
    assert tokenizer.batch_decode(output[:, 3:]) == expected


def test_tokens_and_scores_are_those_of_the_functions(model):
    ours = {"temperature": [0.8, 1.5], "seed": [1, 2**64 - 1], "presence_penalty": [None, 2]}
    ours |= {"frequency_penalty": 0.5, "mask": torch.arange(VOCABULARY) != 7}
    output = generate_inside(model, ours, top_p=0.9, **KEEPING)
    assert_same(generate_inside(model, ours, top_p=0.9), output.sequences)
    own = {"temperature": [0.8, 1.5], "seed": [1, -1], "presence": [0, 2], "mask": ours["mask"]}
    own = {name: torch.as_tensor(value, device=model.device) for name, value in own.items()}
    own["temperature"] = torch.tensor([0.8, 1.5], dtype=torch.float64, device=model.device)
    filters = {"temperature": own["temperature"], "top_p": 0.9, "mask": own["mask"]}
    for step, (logits, scores) in enumerate(zip(output.logits, output.scores, strict=True)):
        history = output.sequences[:, 3 : 3 + step]
        tm.apply_penalties_(logits, history, presence=own["presence"], frequency=0.5)
        drawn = tm.sample_logits(logits, seed=own["seed"], offset=step, **filters)
        assert_same(output.sequences[:, 3 + step], drawn)
        assert_same(scores, tm.filtered_log_softmax(logits, **filters))


SETTINGS = [
    {},
    {"top_k": 1},
    {"top_k": 8, "top_p": 0.8},
    {"temperature": 1.6, "min_p": 0.2, "repetition_penalty": 1.5, "renormalize_logits": True},
    {"temperature": 2.0, "top_k": 12, "typical_p": 0.6},
    {"temperature": 2.0, "top_h": 0.8, "top_p": 0.8},
    {"top_p": 0.9, "eta_cutoff": 0.1, "suppress_tokens": [4]},
    {"top_k": 9, "watermarking_config": transformers.WatermarkingConfig()},
    {"temperature": 2.0, "logits_processor": [transformers.TopPLogitsWarper(0.7)]},
]


@pytest.mark.parametrize("source", ["call", "config", "ours"])
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: ",".join(settings))
def test_the_distribution_is_transformers_own(model, settings, source):
    options, ours = dict(settings), {}
    theirs = generate(model, **options, max_new_tokens=1, **KEEPING).scores[0].log_softmax(-1)
    for name in options.keys() & {"temperature", "top_k", "top_p", "min_p"}:
        if source == "config":
            setattr(model.generation_config, name, options.pop(name))
        elif source == "ours":
            ours[name], options[name] = [options[name]] * 2, 3 if name == "top_k" else 0.3
    scores = generate_inside(model, ours, **options, max_new_tokens=1, **KEEPING).scores[0]
    torch.testing.assert_close(scores, theirs)


@pytest.mark.parametrize("settings", [SETTINGS[2], SETTINGS[4]])
def test_tokens_follow_that_distribution(model, settings):
    options = settings | {"max_new_tokens": 1, "prompts": [[2]]}
    expected = generate(model, **options, **KEEPING).scores[0][0].softmax(-1)
    tokens = generate_inside(model, {"seed": 1}, **options, num_return_sequences=40_000)
    assert_follows(tokens[:, -1], expected.cpu(), bias=0.1)


@pytest.mark.parametrize(
    "options",
    [{"do_sample": False}, {"do_sample": False, "num_beams": 3}, {"num_beams": 3, "top_k": 5}],
    ids=str,
)
def test_greedy_decoding_and_beam_search_are_transformers_own(model, options):
    torch.manual_seed(1)
    expected = generate(model, **options, **KEEPING)
    torch.manual_seed(1)
    actual = generate_inside(model, {"seed": 1, "top_k": 2}, **options, **KEEPING)
    assert_same((actual.sequences, actual.scores), (expected.sequences, expected.scores))


def test_an_int_seed_gives_a_pipeline_fresh_texts_and_a_rerun_the_same(language_model):
    model, tokenizer = language_model
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")

    def texts():
        with override(model, seed=3):
            outputs = pipeline(["Once upon a"] * 8, max_new_tokens=6, do_sample=True)
        return [output[0]["generated_text"] for output in outputs]

    first = texts()
    assert len(set(first)) == 8 and texts() == first


def test_with_a_list_a_text_depends_on_no_other_prompt_or_call(model):
    with override(model, seed=[1, 2], temperature=[0.9, 1.2]):
        together = generate(model)
        assert_same(generate(model), together)
        texts = generate(model, num_return_sequences=3)
        assert "has 2 entries, one for each prompt, but this call of generate has 4" in error_of(
            generate, model, [[1]] * 4
        )
    assert len(texts.unique(dim=0)) == 6
    assert_same(texts[::3], together)
    alone = generate_inside(model, {"seed": [2], "temperature": 1.2}, [[5, 6, 5]])
    assert_same(alone[0], together[1])


def test_without_a_seed_it_follows_the_generator(model):
    generator = torch.Generator(model.device)
    with override(model, generator=generator.manual_seed(1)):
        first, second = generate(model), generate(model)
        generator.manual_seed(1)
        assert_same(generate(model), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("is_shared", [True, False])
def test_each_thread_gets_the_text_that_it_gets_alone(model, is_shared):
    barrier = threading.Barrier(2, timeout=60)

    def in_step(input_ids, scores):
        barrier.wait()
        return scores

    def serve(number, **options):
        if is_shared:
            return generate(model, [[2] * number], **options)
        with override(model, seed=[number]):
            if options:
                barrier.wait()
            return generate(model, [[2] * number], **options)

    with override(model, seed=[7]), concurrent.futures.ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda number: serve(number, logits_processor=[in_step]), (1, 3)))
        assert_same(together, [serve(1), serve(3)])


@pytest.mark.parametrize("keeps_scores", [False, True])
@pytest.mark.parametrize("way", ["lookup", "assistant"])
def test_drafts_change_neither_the_text_nor_the_scores(model, way, keeps_scores):
    options = {"prompt_lookup_num_tokens": 3}
    if way == "assistant":
        assistant = copy.deepcopy(model)
        assistant.transformer.h[-1].mlp.c_proj.weight.data *= 0.7
        options = {"assistant_model": assistant}
    common = KEEPING | {"output_scores": keeps_scores, "max_new_tokens": 60, "top_k": 3}
    # In some releases, prompt lookup needs an end. This one never comes.
    common["eos_token_id"], passes = VOCABULARY, []
    # Prompt lookup tries its drafts on equal logits, where a penalty puts them outside the top k.
    with override(model, seed=[1], frequency_penalty=0.05 * (way == "assistant")):
        plain = generate(model, [[2, 3, 2, 3]], **common)
        model.register_forward_hook(lambda *_: passes.append(1))
        drafted = generate(model, [[2, 3, 2, 3]], **common, **options)
    assert_same(drafted.sequences, plain.sequences)
    torch.testing.assert_close(drafted.scores, plain.scores, rtol=1e-4, atol=1e-4)
    assert 1 < len(passes) < 60, "no draft was accepted, or none was rejected"


def test_a_streamer_gets_each_token(model):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    streamer = Streamer()
    tokens = generate_inside(model, {"seed": 1}, streamer=streamer)
    assert streamer.pop() is None
    assert_same(torch.column_stack(streamer), tokens)


def test_a_chat_goes_on_after_an_end(model):
    with override(model, seed=1):
        first = generate(model, [[2]], eos_token_id=END, forced_eos_token_id=END)
        second = generate(model, first, eos_token_id=END, min_new_tokens=5)
    assert first[0, -1] == END and (second[0, first.size(1) :][:5] != END).all()


@pytest.mark.parametrize("settings", [{}, {"typical_p": 0.9}, KEEPING], ids=",".join)
@pytest.mark.parametrize("ends_by", ["token", "criterion"])
def test_a_finished_row_is_never_an_error(model, ends_by, settings):
    def grammar(input_ids, scores):
        """The first row has one token, and then none."""
        scores = scores.clone()
        scores[0, 1 + (ends_by == "token") :] = scores[:, 0] = -torch.inf
        scores[0, 1] = 0 if input_ids.size(1) == 3 else -torch.inf
        scores[1, END] = -torch.inf
        return scores

    def criterion(input_ids, scores):
        return input_ids[:, -1] == END

    options = settings | {"logits_processor": [grammar], "return_dict_in_generate": True}
    ending = {"eos_token_id": END} if ends_by == "token" else {"stopping_criteria": [criterion]}
    ours = {"seed": [1, 2], "presence_penalty": 1, "mask": torch.arange(VOCABULARY) < 20}
    tokens = generate_inside(model, ours, **options, **ending).sequences
    assert tokens.shape == (2, 15) and tokens[0, 3] == END
    message = error_of(generate_inside, model, ours | {"on_invalid": "raise"}, **options)
    assert "row 0 has no token" in message
    masked = generate_inside(model, ours | {"on_invalid": "mask"}, **options, eos_token_id=21)
    assert masked.sequences[0, 3:6].tolist() == [END, 21, 0]
    assert_same(masked.sequences[1], tokens[1])


def test_only_that_model_changes_and_only_meanwhile(model):
    def is_ours(one):
        return (generate(one)[:, 3:] == 7).all()

    attributes, config = set(vars(model)), model.generation_config.to_dict()
    other, only_7 = copy.deepcopy(model), torch.arange(VOCABULARY) == 7
    with pytest.raises(KeyError), override(torch.nn.Sequential(model), mask=only_7):
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        assert is_ours(model) and not any(map(is_ours, [other, *copies]))
        raise KeyError
    assert not is_ours(model)
    outer, inner = override(model, mask=only_7), override(model)
    assert not is_ours(model)
    inner.restore()
    inner.restore()
    assert is_ours(model)
    outer.restore()
    assert (set(vars(model)), model.generation_config.to_dict()) == (attributes, config)


def test_errors_come_at_once(model, monkeypatch):
    for settings, part in [
        ({"top_p": 2}, "top_p must lie in [0, 1], but got 2"),
        ({"presence_penalty": torch.inf}, "presence must be finite"),
        ({"offset": [1, 2]}, "without a seed"),
        ({"seed": [1.5]}, "seed must be an integer"),
    ]:
        assert part in error_of(override, model, **settings)
    assert "can generate, but got Linear" in error_of(override, model.lm_head)
    assert "_get_logits_processor" not in vars(model)
    monkeypatch.delattr(transformers.GenerationMixin, "_get_logits_processor")
    assert f"transformers {transformers.__version__} has no _get" in error_of(override, model)


def test_a_trainers_predictions(model, tmp_path):
    arguments = transformers.Seq2SeqTrainingArguments(
        tmp_path, use_cpu=model.device.type == "cpu", predict_with_generate=True, report_to=[]
    )
    trainer = transformers.Seq2SeqTrainer(model, arguments)
    with override(model, mask=torch.arange(VOCABULARY) == 7):
        output = trainer.predict([{"input_ids": [2, 3]}], do_sample=True, max_new_tokens=3)
    assert output.predictions[0, :5].tolist() == [2, 3, 7, 7, 7]


def test_whispers_temperature_fallback(pretrained):
    model = pretrained(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
    features, starts = torch.randn(1, 80, 3000) / 3, []

    class Watching(transformers.LogitsProcessor):
        def __call__(self, input_ids, scores):
            starts.append(input_ids.size(1) == 4)
            return scores

    def attempts_and_text(threshold):
        starts.clear()
        with override(model, seed=1):
            text = model.generate(
                features,
                language="en",
                max_new_tokens=5,
                temperature=(1.5, 2.0, 2.5),
                logprob_threshold=threshold,
                logits_processor=[Watching()],
            )
        return sum(starts), text.tolist()

    # It judges an attempt by the whole row's scores.
    assert attempts_and_text(-100.0)[0] == 1
    attempts, text = attempts_and_text(-0.1)
    assert attempts == 3 and attempts_and_text(-0.1)[1] == text


def test_the_package_does_not_import_transformers():
    assert (
        output_of("-c", "import sys, torch_multinomial; print('transformers' in sys.modules)")
        == "False\n"
    )
