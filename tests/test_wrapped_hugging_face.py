"""Adapters, pipelines, decoders and objects around a transformers model, against the library's own answers."""

import copy
import json

import jax
import numpy as np
import pytest
from test_wrapped_transformers import TOKENS, answering, saved, tokenizer, torch, transformers
from wrapping_helpers import TEXTS, assert_faithful

import trader_jax as tj
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability
from trader_jax.storage.opening import open_model

peft = pytest.importorskip("peft")
Auto = transformers.AutoModelForSequenceClassification
nn = torch.nn
slow = pytest.mark.slow
LONG = "the plot is not good " * 12


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("base"), "bert")


def own(net, texts=TEXTS, reader=None):
    answer = answering(reader or tokenizer())
    return np.concatenate([answer(net.eval(), text) for text in texts])


def changed(model):
    """Stands in for a repair: every weight moves."""
    return model.retrained(jax.tree.map(lambda leaf: leaf * 1.2 + 0.01, model.classifier))


def pipeline_scores(pipeline, texts, labels, **options):
    rows = pipeline(list(texts), top_k=None, **options)
    return np.array([[next(each["score"] for each in row if each["label"] == name) for name in labels] for row in rows])


def assert_exported(model, folder, texts=TEXTS):
    """The saved model and its export, in a plain pipeline, answer as the model does."""
    expected = model.probabilities(texts)
    tj.save_model(model, folder / "saved")
    np.testing.assert_allclose(tj.load_model(folder / "saved").probabilities(texts), expected, atol=1e-5)
    tj.run("export", model=str(folder / "saved"), format="transformers", out=str(folder / "out"))
    pipeline = transformers.pipeline("text-classification", str(folder / "out"), trust_remote_code=False)
    np.testing.assert_allclose(pipeline_scores(pipeline, texts, model.labels, truncation=True), expected, atol=1e-5)


def lora(**options):
    return peft.LoraConfig(**{"task_type": "SEQ_CLS", "r": 2, "init_lora_weights": False} | options)


def with_lora(base, **options):
    torch.manual_seed(1)
    net = peft.get_peft_model(Auto.from_pretrained(base), lora(**options))
    for name, parameter in net.named_parameters():
        if "modules_to_save" in name:
            nn.init.normal_(parameter)
    return net


def already_merged(base):
    net = with_lora(base)
    net.merge_adapter()
    return net


def switched_off(base):
    net = with_lora(base)
    net.base_model.disable_adapter_layers()
    return net


def second_of_two(base):
    net = with_lora(base)
    net.add_adapter("second", lora(target_modules=["key", "value"]))
    net.set_adapter("second")
    return net


def both_of_two(base):
    net = Auto.from_pretrained(base)
    for name in ("first", "second"):
        net.add_adapter(lora(task_type=None), name)
    net.set_adapter(["first", "second"])
    return net


ADAPTED = {
    "lora": with_lora,
    "already_merged": already_merged,
    "switched_off": switched_off,
    "second_of_two": second_of_two,
    "both_of_two": both_of_two,
    "dora": lambda base: with_lora(base, use_dora=True),
    "on_the_table": lambda base: with_lora(base, target_modules=["word_embeddings"]),
    "ia3": lambda base: peft.get_peft_model(Auto.from_pretrained(base), peft.IA3Config(init_ia3_weights=False)),
}


@pytest.mark.parametrize("name", [name if name == "lora" else pytest.param(name, marks=slow) for name in ADAPTED])
def test_a_model_with_adapters_is_taken_and_saved_whole(name, base, tmp_path):
    net = ADAPTED[name](base)
    before = copy.deepcopy(net.state_dict())
    model = tj.wrap(net, encode=tokenizer())
    assert all(torch.equal(tensor, before[key]) for key, tensor in net.state_dict().items())
    np.testing.assert_allclose(model.probabilities(TEXTS), own(net), atol=1e-5)
    trained = changed(model)
    trained.unwrap().save_pretrained(tmp_path)
    np.testing.assert_allclose(own(Auto.from_pretrained(tmp_path)), trained.probabilities(TEXTS), atol=1e-5)
    assert len(model.classifier.weights) == len(list(Auto.from_pretrained(base).parameters())) - 1


@slow
def test_a_learned_prompt_runs_as_a_function_and_says_so(base):
    config = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3)
    net = peft.get_peft_model(Auto.from_pretrained(base), config)
    with pytest.warns(UserWarning, match="learned prompt"):
        model = tj.wrap(net)
    np.testing.assert_allclose(model.probabilities(TEXTS), own(net), atol=1e-5)


def test_an_adapter_folder_is_opened_and_exported_with_its_adapter(base, tmp_path):
    net = with_lora(base)
    net.save_pretrained(tmp_path / "tuned")
    model = tj.load_model(tmp_path / "tuned")
    np.testing.assert_allclose(model.probabilities(TEXTS), own(net), atol=1e-5)
    assert np.abs(own(net) - own(Auto.from_pretrained(base))).max() > 0.05
    assert_exported(changed(model), tmp_path)


@slow
def test_an_adapter_brings_its_own_head_or_is_refused(tmp_path):
    encoder = saved(tmp_path / "encoder", "bert", transformers.AutoModel)
    net = peft.get_peft_model(Auto.from_pretrained(encoder, num_labels=3, id2label=dict(enumerate("abc"))), lora())
    net.save_pretrained(tmp_path / "tuned")
    np.testing.assert_allclose(tj.load_model(tmp_path / "tuned").probabilities(TEXTS), own(net), atol=1e-5)
    peft.get_peft_model(Auto.from_pretrained(encoder), lora(task_type=None)).save_pretrained(tmp_path / "headless")
    with pytest.raises(tj.UserError, match=r"no weights for 'classifier.*random"):
        tj.load_model(tmp_path / "headless")


@slow
def test_a_new_head_keeps_the_adapter(base, tmp_path):
    from trader_jax.storage.opening import open_pretrained

    net = with_lora(base).eval()
    net.save_pretrained(tmp_path)
    ids = tokenizer()(TEXTS[0], return_tensors="pt")
    states = open_pretrained(str(tmp_path), list("abc"), 0).unwrap().bert(**ids).last_hidden_state
    torch.testing.assert_close(states, net.bert(**ids).last_hidden_state)


@pytest.mark.parametrize("form", ["model", pytest.param("pipeline", marks=slow)])
def test_a_models_names_in_another_order_and_case_reorder_it(form, base, tmp_path):
    net = Auto.from_pretrained(base)
    given = net if form == "model" else transformers.pipeline("text-classification", net, tokenizer=tokenizer())
    model = tj.wrap(given, ["Pos", "Neg"])
    assert model.labels == ("Pos", "Neg")
    np.testing.assert_allclose(model.probabilities(TEXTS), own(net)[:, ::-1], atol=1e-5)
    assert_exported(changed(model), tmp_path)
    assert json.loads((tmp_path / "out/config.json").read_text())["id2label"] == {"0": "Neg", "1": "Pos"}
    assert net.config.id2label == {0: "neg", 1: "pos"}


@slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"function_to_apply": "sigmoid"},
        {"truncation": True, "max_length": 6},
        {"truncation": True, "max_length": 16, "padding": "max_length", "top_k": 1, "batch_size": 4},
    ],
)
def test_a_pipeline_is_repairable_with_its_own_settings(options, base, tmp_path):
    pipeline = transformers.pipeline("text-classification", base, **options)
    model = tj.wrap(pipeline)
    np.testing.assert_allclose(model.probabilities(TEXTS), pipeline_scores(pipeline, TEXTS, model.labels), atol=1e-5)
    trained = changed(model)
    scores = pipeline_scores(trained.unwrap(), TEXTS, model.labels)
    np.testing.assert_allclose(trained.probabilities(TEXTS), scores, atol=1e-5)
    assert_exported(trained, tmp_path)


def test_a_pipeline_reads_no_further_than_its_model():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(TOKENS), max_position_embeddings=32, initializer_range=0.5, **sizes)
    net = Auto.from_config(config).eval()
    unlimited = tokenizer()
    unlimited.model_max_length = int(1e30)
    model = tj.wrap(transformers.pipeline("text-classification", net, tokenizer=unlimited))
    read = LONG.split()[:30]
    assert model.words(LONG) == read and model.confirmed([LONG]) is model
    np.testing.assert_allclose(model.probabilities(LONG), own(net, [" ".join(read)]), atol=1e-5)


@slow
def test_a_pipeline_of_its_own_class_gives_its_own_scores(base):
    class Reversing(transformers.TextClassificationPipeline):
        def preprocess(self, inputs, **options):
            return super().preprocess(" ".join(inputs.split()[::-1]), **options)

    pipeline = transformers.pipeline("text-classification", base, pipeline_class=Reversing)
    with pytest.warns(UserWarning, match="its own class"):
        model = tj.wrap(pipeline)
    np.testing.assert_allclose(model.probabilities(TEXTS), pipeline_scores(pipeline, TEXTS, model.labels), atol=1e-5)


def bare_tokenizer(**options):
    """Like GPT-2's, it adds no marks."""
    import tokenizers

    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: n for n, token in enumerate(TOKENS)}, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="[SEP]", unk_token="[UNK]", **options)


@pytest.mark.parametrize(
    ("pad", "options"),
    [
        (None, {}),
        pytest.param(3, {}, marks=slow),
        pytest.param(None, {"pad_token": "[SEP]", "padding_side": "left"}, marks=slow),
    ],
)
def test_a_decoder_needs_no_padding_token(pad, options, tmp_path):
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=len(TOKENS), bos_token_id=3, eos_token_id=3, pad_token_id=pad, **sizes)
    net = Auto.from_config(config).eval()
    reader = bare_tokenizer(**options)
    model = tj.wrap(net, encode=reader)
    trained = assert_faithful(model, net, answering(reader))
    ends_in_the_mark = ["a good film [SEP]", "bad"]
    np.testing.assert_allclose(model.probabilities(ends_in_the_mark), own(net, ends_in_the_mark, reader), atol=1e-5)
    assert np.isfinite(model.probabilities(["", LONG])).all() and not model.origin["notes"]
    assert trained.confirmed(["", LONG, *TEXTS]) is trained and trained.unwrap().config.pad_token_id == pad
    assert_exported(trained, tmp_path)


def seq2seq(family):
    torch.manual_seed(0)
    shared = {"vocab_size": len(TOKENS), "d_model": 8, "pad_token_id": 0, "eos_token_id": 3}
    if family == "t5":
        sizes = {"d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    else:
        parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in parts.items()}
        sizes |= {"bos_token_id": 2, "decoder_start_token_id": 3, "init_std": 0.3, "num_labels": 2}
    return Auto.from_config(transformers.AutoConfig.for_model(family, **shared, **sizes)).eval()


@slow
@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_encoder_with_a_decoder_is_repairable(family, tmp_path):
    net = seq2seq(family)
    reader = tokenizer(model_input_names=["input_ids", "attention_mask"])
    model = tj.wrap(net, encode=reader)
    trained = assert_faithful(model, net, answering(reader))
    mixed = [f"a good film{PAIR_MARK}bad", "it is great", ""]
    np.testing.assert_allclose(trained.probabilities(mixed), own(trained.unwrap(), mixed, reader), atol=1e-5)
    batch = model.tokenizer.corpus(TEXTS).batch(np.arange(2), 24)
    steps = model.classifier.steps(model.classifier.embed(batch.ids), batch.ids, batch.lengths)
    np.testing.assert_allclose(jax.nn.softmax(steps.final), own(net, TEXTS[:2], reader), atol=1e-5)
    assert_exported(trained, tmp_path)


class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids, segments, mask):
        return self.inner(ids, attention_mask=mask, token_type_ids=segments).logits


class Passing(Holder):
    def forward(self, **batch):
        return self.inner(**batch)


HOLDERS = {
    "named_arguments": Holder,
    "keywords": Passing,
    "parallel": nn.DataParallel,
    "compiled": torch.compile,
    "parallel_lora": lambda net: nn.DataParallel(peft.get_peft_model(copy.deepcopy(net), peft.LoraConfig())),
}


@slow
@pytest.mark.parametrize("name", HOLDERS)
def test_a_model_inside_another_is_taken_like_the_bare_one(name, base, tmp_path):
    net = Auto.from_pretrained(base)
    given = HOLDERS[name](net)
    model = tj.wrap(given, ["pos", "neg"], tokenizer())
    texts = [*TEXTS, f"a good film{PAIR_MARK}bad"]
    np.testing.assert_allclose(model.probabilities(texts), own(net, texts)[:, ::-1], atol=1e-5)
    assert model.describe()["kind"] == "wrapped" and type(model.unwrap()) is type(given)
    tj.save_model(changed(model), tmp_path / "saved")


@slow
def test_a_trainer_gives_its_model_and_tokenizer(base, tmp_path):
    net = Auto.from_pretrained(base)
    trainer = transformers.Trainer(net, transformers.TrainingArguments(tmp_path), processing_class=tokenizer())
    np.testing.assert_allclose(tj.wrap(trainer).probabilities(TEXTS), own(net), atol=1e-5)


@slow
def test_a_head_that_the_config_does_not_describe_opens_only_with_its_code(base, tmp_path):
    net = Auto.from_pretrained(base)
    net.classifier = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    trained = changed(tj.wrap(net))
    tj.save_model(trained, tmp_path / "saved")
    with pytest.raises(tj.UserError, match="FUNCTION@"):
        tj.load_model(tmp_path / "saved")


@slow
def test_a_model_with_its_own_encode_exports_with_its_tokenizer(base, tmp_path):
    reader = tokenizer()

    def encode(texts):
        return reader(texts, padding=True, truncation=True, max_length=9, return_tensors="pt")

    trained = changed(tj.wrap(Auto.from_pretrained(base), encode=encode))
    tj.run("export", model=trained, format="transformers", out=str(tmp_path / "out"))
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "out"))
    scores = pipeline_scores(pipeline, TEXTS, trained.labels, truncation=True)
    np.testing.assert_allclose(scores, trained.probabilities(TEXTS), atol=1e-5)
    tj.save_model(trained, tmp_path / "saved")
    with pytest.raises(tj.UserError, match="FUNCTION@"):
        tj.load_model(tmp_path / "saved")


@slow
@pytest.mark.parametrize("form", ["object", "folder"])
def test_texts_that_spell_out_the_separator_stay_repairable(form, base):
    net = Auto.from_pretrained(base)
    texts = ["a <b>good</b> film", *TEXTS, "a good film [SEP] the plot is dull", *TEXTS]
    model = open_model(net if form == "object" else base).confirmed(texts)
    np.testing.assert_allclose(model.probabilities(texts), own(net, texts), atol=1e-5)
    assert not model.lacks(Ability.TRAINING)


def test_a_native_model_is_confirmed_against_from_pretrained(base, monkeypatch):
    from trader_jax.storage import opening

    model = open_model(base)
    assert model.describe()["kind"] == "transformer" and model.confirmed([*TEXTS, LONG, ""]) is model

    load = opening.load_transformer
    monkeypatch.setattr(opening, "load_transformer", lambda name: changed(load(name)))
    confirmed = open_model(base).confirmed(TEXTS)
    np.testing.assert_allclose(confirmed.probabilities(TEXTS), own(Auto.from_pretrained(base)), atol=1e-5)
    assert "runs in transformers" in confirmed.origin["notes"][0]
    trained = changed(model)
    assert trained.confirmed(TEXTS) is trained


def test_an_object_has_the_trace_of_its_folder_and_runs_no_prefixes(base):
    net = Auto.from_pretrained(base)
    models = [tj.load_model(base), tj.wrap(net, encode=tokenizer())]
    calls = []
    hook = nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(type(module)))
    traces = []
    with hook:
        for model in models:
            corpus = model.tokenizer.corpus(TEXTS[:2])
            batch = corpus.batch(np.arange(2), int(corpus.lengths.max()))
            traces.append(jax.device_get(tj.trace(model.classifier, batch.ids, batch.lengths)))
    native, wrapped = traces
    assert 0 < calls.count(type(net)) <= 2 and native.real.sum() > 6
    for field in ("states", "logits"):
        np.testing.assert_allclose(
            getattr(wrapped, field)[wrapped.real], getattr(native, field)[native.real], atol=1e-4
        )
