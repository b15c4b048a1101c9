"""Programs and exported graphs depend on the schemas. They may only gain keyword arguments."""

import torch

import torch_multinomial  # noqa: F401

PINNED = """\
mylib::alias_draw(Tensor q, Tensor J, SymInt num_samples, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, bool q_as_bits=False) -> Tensor
mylib::alias_setup(Tensor weights, *, str on_invalid="assert", bool q_as_bits=False) -> (Tensor J, Tensor q)
mylib::filtered_log_softmax(Tensor logits, *, str on_invalid="assert", float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> Tensor
mylib::kept_mask(Tensor logits, Tensor ids, Tensor? offsets=None, *, Tensor? mask=None, str on_invalid="assert") -> Tensor
mylib::kept_tokens(Tensor logits, SymInt max_kept, *, str on_invalid="assert", float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> Tensor
mylib::linear_log_prob_and_entropy(Tensor hidden, Tensor weight, Tensor tokens, Tensor? bias, *, float logit_scale=1., float? softcap=None, Tensor? kept_ids=None, Tensor? kept_offsets=None, int? chunk_size=None, int? ignore_index=None, str on_invalid="assert", float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor logprobs, Tensor entropy, Tensor summary)
mylib::linear_log_prob_and_entropy_backward(Tensor hidden, Tensor weight, Tensor tokens, Tensor? bias, Tensor summary, Tensor? grad_logprobs, Tensor? grad_entropy, bool[4] wanted, *, float logit_scale=1., float? softcap=None, Tensor? kept_ids=None, Tensor? kept_offsets=None, int? chunk_size=None, int? ignore_index=None, str on_invalid="assert", float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor grad_hidden, Tensor grad_weight, Tensor grad_bias, Tensor grad_temperature)
mylib::log_prob_and_entropy(Tensor logits, Tensor tokens, *, int? ignore_index=None, bool allow_padding=True, Tensor? row_numbers=None, str on_invalid="assert", bool summary_as_bits=False, float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor logprobs, Tensor entropy, Tensor summary)
mylib::log_prob_and_entropy_backward(Tensor logits, Tensor tokens, Tensor summary, Tensor? grad_logprobs, Tensor? grad_entropy, *, int? ignore_index=None, Tensor? mask=None) -> Tensor
mylib::multinomial(Tensor input, SymInt num_samples, bool replacement=False, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, int? dim=None, str on_invalid="assert", str on_shortfall="error", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None) -> Tensor
mylib::multinomial.out(Tensor input, SymInt num_samples, bool replacement=False, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, int? dim=None, str on_invalid="assert", str on_shortfall="error", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, Tensor(a!) out) -> Tensor(a!)
mylib::multinomial_counts(Tensor input, SymInt total_count, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, Tensor? total_count_tensor=None) -> Tensor
mylib::penalties(Tensor logits, Tensor tokens, *, float repetition=1., float presence=0., float frequency=0., SymInt prompt_length=0, Tensor? repetition_tensor=None, Tensor? presence_tensor=None, Tensor? frequency_tensor=None, Tensor? prompt_length_tensor=None) -> (Tensor indices, Tensor old_logits, Tensor new_logits)
mylib::resample(Tensor weights, SymInt num_samples, *, str method="systematic", bool log_weights=False, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None) -> Tensor
mylib::sample_logits(Tensor logits, *, float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., SymInt? num_samples=None, bool return_logprobs=False, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, str method="cdf", bool replacement=True, str on_shortfall="error", Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor tokens, Tensor logprobs)
mylib::segment_multinomial(Tensor weights, Tensor ptr, SymInt num_samples, bool replacement=False, *, Tensor? segments=None, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", str on_shortfall="pad", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None) -> Tensor
mylib::sum_tree_build(Tensor weights, *, str on_invalid="assert") -> Tensor
mylib::sum_tree_extremes(Tensor tree, int length) -> Tensor
mylib::sum_tree_min_or_max(Tensor extremes, bool is_max) -> Tensor
mylib::sum_tree_read(Tensor tree, int length, Tensor? indices=None, *, str on_invalid="assert") -> Tensor
mylib::sum_tree_sample(Tensor tree, int length, SymInt num_samples, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, str method="independent") -> Tensor
mylib::sum_tree_total(Tensor tree, int length) -> Tensor
mylib::sum_tree_update(Tensor(a!) tree, int length, Tensor indices, Tensor weights, *, str on_invalid="assert", Tensor(b!)? extremes=None) -> ()
mylib::token_logprobs(Tensor logits, Tensor tokens, *, SymInt top_n=0, str on_invalid="assert", float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor logprobs, Tensor ranks, Tensor entropy, Tensor top_tokens, Tensor top_logprobs)
mylib::verify_draft(Tensor logits, Tensor draft_tokens, Tensor? draft_probs=None, *, Generator? generator=None, SymInt? seed=None, SymInt offset=0, str on_invalid="assert", Tensor? seed_tensor=None, Tensor? offset_tensor=None, Tensor? row_ids=None, float temperature=1., SymInt top_k=0, float top_p=1., float min_p=0., Tensor? temperature_tensor=None, Tensor? top_k_tensor=None, Tensor? top_p_tensor=None, Tensor? min_p_tensor=None, Tensor? mask=None, str? order=None, str ties="keep") -> (Tensor tokens, Tensor num_accepted)"""


def public_schemas():
    schemas = torch._C._jit_get_all_schemas()
    return [one for one in schemas if one.name.startswith("mylib::") and "::_" not in one.name]


def contract(schema):
    """Keywords are stored by name, so their order is no part of it."""
    head, _, rest = str(schema).partition(", *, ")
    keywords, _, results = rest.partition(") -> ")
    return head, sorted(keywords.split(", ")), results


def test_schemas_are_pinned():
    # A plain assert, which no tool can rewrite.
    assert sorted(map(contract, public_schemas())) == sorted(map(contract, PINNED.splitlines()))


def test_every_operator_that_takes_a_generator_is_tagged_as_random_and_has_a_vmap_rule():
    for schema in public_schemas():
        operator = getattr(torch.ops.mylib, schema.name.removeprefix("mylib::")).default
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        assert is_random == ("Generator?" in str(schema)), schema
        # Registering that rule is also what protects its draws from the compiler.
        assert not is_random or "FuncTorchVmapMode:" in torch._C._dispatch_dump(schema.name), schema
