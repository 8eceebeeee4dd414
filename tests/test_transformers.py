import csv
import dataclasses
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from helpers import BAD, FILLER, GOOD, reviews, run, same_bits, write_csv

from trader_jax import UserError, load_model, save_model
from trader_jax.commands.inputs import Inputs
from trader_jax.config import TrainConfig
from trader_jax.config.training import ShapeOptions
from trader_jax.data.subwords import SubwordTokenizer
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.building import ModelSpec
from trader_jax.models.convert.hub import NotNative, model_file
from trader_jax.models.convert.transformer import load_encoder, load_transformer
from trader_jax.models.convert.transformer_export import to_transformers
from trader_jax.models.inference import outputs
from trader_jax.papers.overinterpretation.pretraining import LanguageLoss
from trader_jax.training.tasks.masked import embed_masked
from trader_jax.training.tasks.task import encode_rows

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PIECES = ["[UNK]", "[PAD]", "[SEP]", "[CLS]", "[MASK]", "play", "##ing", "!", *GOOD, *BAD, *FILLER]
TEXTS = ["good playing !", "the film was quite dull and the plot very poor", "fine", "good [SEP] [PAD] bad [SEP] it"]
PAIRS = [("good playing", "the plot is dull !"), ("it was a very green table", "bad"), ("a [SEP] film", "bad [SEP] it")]
BERT = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 20,
}
FAMILIES = {
    "bert": BERT,
    "roberta": BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "max_position_embeddings": 20},
    "openai-gpt": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 20},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 20},
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24},
}


def tiny(folder, family, language=False, spread=0.4, **settings):
    """Saves a model whose every weight is random, and returns it with its tokenizer."""
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(PIECES), pad_token_id=1, **FAMILIES[family] | settings
    )
    heads = transformers.AutoModelForMaskedLM if "bert" in family else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = (heads if language else transformers.AutoModelForSequenceClassification).from_config(config).eval()
    for weights in model.parameters():
        weights.data += spread * torch.randn_like(weights)
    model.save_pretrained(folder)
    tokenizer = tokenizers.BertWordPieceTokenizer({piece: number for number, piece in enumerate(PIECES)})
    if family == "xlnet":
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="$A:0 [SEP]:0 [CLS]:2",
            pair="$A:0 [SEP]:0 $B:1 [SEP]:1 [CLS]:2",
            special_tokens=[("[SEP]", 2), ("[CLS]", 3)],
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, tokenizer


def joined(inputs):
    return [text if isinstance(text, str) else PAIR_MARK.join(text) for text in inputs]


@pytest.mark.parametrize(
    ("family", "head"), [*itertools.product(FAMILIES, ["classification", "language"]), ("bert", "regression")]
)
def test_outputs_equal_transformers_with_padding(tmp_path, family, head):
    theirs, tokenizer = tiny(tmp_path, family, head == "language", num_labels=1 if head == "regression" else 3)
    ours = load_transformer(str(tmp_path), language=head == "language")
    found = outputs(ours.classifier, ours.tokenizer.corpus(joined(TEXTS + PAIRS)))
    assert (ours.task_name == "regressor") == (head == "regression")
    for row, code in zip(found, tokenizer.encode_batch(TEXTS + PAIRS), strict=True):
        segments = {"token_type_ids": torch.tensor([code.type_ids])} if family in ("bert", "xlnet") else {}
        expected = theirs(torch.tensor([code.ids]), **segments).logits[0].detach().numpy()
        np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_trace_holds_the_states_before_the_last_layer_and_the_head_at_each_token(tmp_path, family):
    theirs, _ = tiny(tmp_path, family, num_labels=3)
    ours = load_transformer(str(tmp_path))
    network = ours.classifier
    batch = ours.tokenizer.corpus(TEXTS[:1]).batch(np.arange(1), 8)
    steps = jax.jit(lambda model: model.steps(model.embed(batch.ids), batch.ids, batch.lengths))(network)
    length = int(batch.lengths[0])
    ids = torch.tensor(batch.ids[:, :length])
    with torch.no_grad():
        expected = theirs(ids, output_hidden_states=True)
        states = torch.cat([theirs.get_input_embeddings()(ids), expected.hidden_states[-2]], -1)
        final = expected.hidden_states[-1][0]
        logits = theirs.score(final) if family == "gpt2" else theirs.classifier(theirs.bert.pooler(final[:, None]))
    assert network.state_blocks == {"x": 16, "h": 16}
    np.testing.assert_allclose(steps.states[:, :length], states, atol=1e-4)
    np.testing.assert_allclose(steps.logits[0, :length], logits, atol=1e-4)
    np.testing.assert_allclose(steps.final, expected.logits, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("google-bert/bert-base-uncased", "MaskedLM"),
        ("FacebookAI/roberta-base", "MaskedLM"),
        ("FacebookAI/xlm-roberta-base", "MaskedLM"),
        ("openai-community/openai-gpt", "CausalLM"),
        ("distilbert/distilgpt2", "CausalLM"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "SequenceClassification"),
    ],
)
def test_real_weights_equal_transformers(name, head):
    try:
        model_file(name, "model.safetensors")
    except UserError as offline:
        pytest.skip(str(offline))
    texts = ["It's a charming, often affecting journey.", "Unflinchingly bleak café"]
    ours = load_transformer(name, language=head.endswith("LM"))
    batch = ours.tokenizer.corpus(texts).batch(np.arange(2), 16)
    with jax.default_matmul_precision("highest"):
        found = jax.jit(lambda model: model(batch.ids, batch.lengths))(ours.classifier)
    theirs = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for row, text in zip(found, texts, strict=True):
        expected = theirs(**tokenizer(text, return_tensors="pt")).logits[0].detach().numpy()
        np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["BertWordPieceTokenizer", "ByteLevelBPETokenizer", "SentencePieceUnigramTokenizer"])
def test_pieces_are_grouped_into_words_by_offsets(kind):
    trained = getattr(tokenizers, kind)()
    special = {"unk_token": "<unk>", "special_tokens": ["<unk>"]} if "Unigram" in kind else {}
    trained.train_from_iterator(
        ["we don't play , playing naive cafe !"] * 5, vocab_size=60, show_progress=False, **special
    )
    encoded = SubwordTokenizer.of(tokenizers.Tokenizer.from_str(trained.to_str()), 100).encode(
        "We  don't replay naïve, café!"
    )
    assert encoded.words == ["We", "don't", "replay", "naïve", ",", "café", "!"]
    numbers = encoded.numbers[encoded.numbers >= 0]
    assert len(numbers) > 7 and (np.diff(numbers) >= 0).all() and set(numbers) == set(range(7))


@pytest.mark.slow
def test_fine_tune_audit_repair_and_export(tmp_path, reviews_csv):
    tiny(tmp_path / "base", "bert", language=True, spread=0)
    found = run(
        "train", model=tmp_path / "base", data=reviews_csv, workdir=tmp_path / "tuned", steps=200, learning_rate=0.003
    )
    assert found["test"]["accuracy"] > 0.75
    audit = run("audit", model=tmp_path / "tuned", data=reviews_csv, workdir=tmp_path / "audit", threshold=0.7)
    assert audit["accuracy"] == found["test"]["accuracy"] and audit["sis"]["words"][0]["word"] in GOOD + BAD
    model = load_model(tmp_path / "tuned")
    run(
        "repair",
        model=tmp_path / "tuned",
        data=reviews_csv,
        workdir=tmp_path / "fixed",
        method="trader",
        regulation_steps=20,
    )
    fixed = load_model(tmp_path / "fixed")
    found = their_logits(*exported(fixed, tmp_path), TEXTS).softmax(-1)
    np.testing.assert_allclose(found, fixed.probabilities(TEXTS), atol=1e-5)
    assert same_bits(model.replacement(), model.classifier.table[PIECES.index("[MASK]")])


def test_a_ready_model_on_pairs_with_numbered_labels(tmp_path):
    theirs, tokenizer = tiny(tmp_path / "ready", "bert", id2label={0: "NEGATIVE", 1: "POSITIVE"})
    rows = [(text, "playing " + text[:9], int(label == "pos")) for text, label in reviews(12)]
    data = write_csv(tmp_path / "pairs.csv", rows, header=("first", "second", "label"))
    columns = {"model": tmp_path / "ready", "data": data, "text_column": "first", "pair_column": "second"}
    run("predict", out=tmp_path / "said.csv", **columns)
    said = list(csv.DictReader((tmp_path / "said.csv").open()))
    code = tokenizer.encode(*rows[0][:2])
    expected = theirs(torch.tensor([code.ids]), token_type_ids=torch.tensor([code.type_ids])).logits.softmax(-1)[0, 1]
    assert (
        float(said[0]["p_POSITIVE"]) == pytest.approx(expected.item(), abs=1e-5) and said[0]["text_pair"] == rows[0][1]
    )

    found = run("audit", workdir=tmp_path / "audit", threshold=0.5, **columns)
    assert found["accuracy"] == np.mean(
        [(row["prediction"] == "POSITIVE") == own[2] for row, own in zip(said, rows, strict=True)]
    )
    assert "0 is NEGATIVE, 1 is POSITIVE" in " ".join(found["notes"])
    assert "playing" in json.loads((tmp_path / "audit" / "subsets.jsonl").read_text().splitlines()[0])["words"]


def test_pytorch_only_weights_and_saving(tmp_path):
    theirs, _ = tiny(tmp_path, "roberta")
    expected = load_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    save_model(load_model(tmp_path), tmp_path / "saved")
    np.testing.assert_array_equal(load_model(tmp_path / "saved").probabilities(TEXTS), expected.probabilities(TEXTS))


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"model_type": "t5"}, {}, "'t5' model"),
        ({"position_embedding_type": "relative_key"}, {}, "position_embedding_type"),
        ({"hidden_act": "swiglu"}, {}, "swiglu"),
        ({"num_hidden_layers": 3}, {}, "lacks the tensor 'encoder.layer.2"),
        ({"intermediate_size": 32}, {}, "intermediate.dense.weight.*shape"),
        ({"architectures": ["BertForTokenClassification"]}, {}, "no head for classifying"),
        ({}, {"bert.adapter.weight": np.zeros(2, "f")}, "adapter.weight"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(tmp_path, config, tensors, message):
    tiny(tmp_path, "bert")
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | config))
    safetensors.numpy.save_file(safetensors.numpy.load_file(tmp_path / "model.safetensors") | tensors, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=message) as refusal:
        load_transformer(str(tmp_path))
    assert isinstance(refusal.value, NotNative) == bool(
        {"model_type", "position_embedding_type", "hidden_act"} & {*config}
    )


@pytest.mark.slow
def test_a_regressor_is_trained_and_its_subsets_keep_the_value(tmp_path):
    tiny(tmp_path / "base", "bert", language=True, spread=0)
    rows = [(text, f"film {row}", 3.5 * (label == "pos")) for row, (text, label) in enumerate(reviews(400, noise=0))]
    flags = {"data": write_csv(tmp_path / "d.csv", rows, ("text", "other", "label")), "pair_column": "other"}
    found = run(
        "train",
        system="regressor",
        model=tmp_path / "base",
        workdir=tmp_path / "m",
        steps=200,
        learning_rate=0.005,
        **flags,
    )
    audit = run("audit", model=tmp_path / "m", workdir=tmp_path / "a", field="text", tolerance=0.5, **flags)
    assert audit["accuracy"] == pytest.approx(found["test"]["spearman"]) and found["test"]["pearson"] > 0.9
    records = list(map(json.loads, (tmp_path / "a" / "subsets.jsonl").read_text().splitlines()))
    assert all(subset["confidence"] <= 0.5 for record in records for subset in record["subsets"])
    assert audit["sis"]["words"][0]["word"] in GOOD + BAD


def test_a_pair_scorer_reads_query_and_code_as_transformers_does_and_reranks_bm25s_best(tmp_path):
    theirs, tokenizer = tiny(tmp_path / "base", "bert")
    pairs = [(f"{first} {second}", f"{second} ! {first}") for first, second in itertools.combinations(FILLER[:7], 2)]
    data = write_csv(tmp_path / "d.csv", pairs, ("query", "code"))
    task, rows = Inputs(TrainConfig(data=str(data))).task_and_data("codebert_pair")
    loaded = load_transformer(str(tmp_path / "base"))
    model = task.recipe.new_model(ModelSpec(ShapeOptions(max_length=8), pretrained=lambda labels: loaded), rows).model
    scores = task.answers([model.classifier], encode_rows(task, model, rows), model.replacement(), 1)
    shortlist = np.argsort(-scores[0])[:10]
    assert all(set(pairs[0][0].split()) & set(pairs[row][1].split()) for row in shortlist) and 0 in shortlist
    inputs = tokenizer.encode_batch([(pairs[0][0], pairs[row][1]) for row in shortlist])
    ids, segments = torch.tensor([(each.ids, each.type_ids) for each in inputs]).unbind(1)
    logits = theirs(ids, token_type_ids=segments).logits.detach().numpy()
    np.testing.assert_allclose(scores[0, shortlist], logits[:, 1] - logits[:, 0], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("system", "steps"), [("codebert", 50), ("codebert_pair", 600)])
def test_an_encoder_searches_code_after_pretraining_and_is_saved(tmp_path, system, steps):
    tiny(tmp_path / "base", "bert", language=True, spread=0)
    names = [" ".join(three) for three in itertools.combinations(FILLER[:12], 3)]
    data = write_csv(tmp_path / "d.csv", [(name, f"{name} !") for name in names], ("query", "code"))
    flags = {
        "system": system,
        "model": tmp_path / "base",
        "data": data,
        "steps": steps,
        "learning_rate": 0.003,
        "max_length": 8,
    }
    stages = {"mask_rates": 0.4, "by_word": False, "subsets": False, "ensemble": 1, "pretraining_steps": 20}
    found = run("study", workdir=tmp_path / "study", **flags | stages)
    assert min(found["scores"]["full"], found["scores"]["pretrained40"]) > 2 * found["floor"]
    assert run("train", workdir=tmp_path / "m", **flags)["test"]["score"] == found["scores"]["full"]
    run("predict", model=tmp_path / "m", data=data, out=tmp_path / "said.csv")
    said = list(csv.DictReader((tmp_path / "said.csv").read_text().splitlines()))
    if system == "codebert":
        assert np.mean([row["prediction"] == f"{row['text']} !" for row in said]) > 0.5
    else:
        # So small a model does not learn to tell near misses apart. It must give what it scores above the right one.
        given, right = (
            load_model(tmp_path / "m").probabilities([f"{row['text']}\x1e{code(row)}" for row in said])[:, 1]
            for code in (lambda row: row["prediction"], lambda row: f"{row['text']} !")
        )
        np.testing.assert_allclose([float(row["similarity"]) for row in said], given, atol=1e-4)
        assert (given >= right - 1e-5).all() and len(set(given)) > 100


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_the_language_loss_equals_transformers(tmp_path, family):
    theirs, _ = tiny(tmp_path, family, language=True)
    model = load_transformer(str(tmp_path), language=True)
    batch = model.tokenizer.corpus(TEXTS[1:2]).batch(np.arange(1), 16)
    keep = (np.arange(16) % 3 != 2)[None].astype(np.float32)
    loss = LanguageLoss(tuple(range(model.classifier.words)), rate=0.5)
    ours = loss(model.classifier, batch, embed_masked(model.classifier, batch, model.replacement(), keep))
    ids = torch.tensor(batch.ids[:, :12]).long()
    hidden = torch.tensor(keep[:, :12]) == 0
    expected = theirs(torch.where(hidden, 4, ids), labels=torch.where(hidden, ids, -100)).loss
    assert float(ours) == pytest.approx(expected.item(), abs=1e-3)


def their_logits(model, tokenizer, inputs):
    """In one padded batch for the texts and one for the pairs, as a user would run them."""
    texts = [each for each in inputs if isinstance(each, str)]
    pairs = [each for each in inputs if isinstance(each, tuple)]
    batches = [tokenizer(each, padding=True, truncation=True, return_tensors="pt") for each in (texts, pairs) if each]
    with torch.no_grad():
        return torch.cat([model(**batch).logits for batch in batches])


def exported(model, folder, **options):
    """Saves the model, exports what was saved, and opens that in transformers."""
    save_model(model, folder / "saved")
    run("export", model=folder / "saved", format="transformers", out=folder / "out")
    theirs, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder / "out", output_loading_info=True, **options
    )
    assert not any(report.values())
    return theirs, transformers.AutoTokenizer.from_pretrained(folder / "out", **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_same_probabilities_in_transformers(tmp_path, family):
    tiny(tmp_path / "base", family, id2label={0: "worse", 1: "better", 2: "average"})
    ours = load_transformer(str(tmp_path / "base"))
    ours = dataclasses.replace(ours, classifier=jax.tree.map(lambda leaf: np.asarray(leaf) * 0.9, ours.classifier))
    (tmp_path / "base").rename(tmp_path / "gone")
    theirs, tokenizer = exported(ours, tmp_path)
    assert ours.labels == tuple(theirs.config.id2label.values()) == ("worse", "better", "average")
    expected = ours.probabilities(joined(TEXTS + PAIRS))
    np.testing.assert_allclose(their_logits(theirs, tokenizer, TEXTS + PAIRS).softmax(-1), expected, atol=1e-5)
    np.testing.assert_allclose(load_model(tmp_path / "out").probabilities(joined(TEXTS + PAIRS)), expected, atol=1e-6)


@pytest.mark.parametrize(("family", "delimiter"), [("gpt2", "<|endoftext|>"), ("openai-gpt", "\n</w>")])
def test_a_new_head_on_gpt_gets_a_delimiter_between_a_pair_and_takes_it_along(tmp_path, family, delimiter):
    tiny(tmp_path / "base", family)
    words = {word: number for number, word in enumerate([*PIECES[:4], delimiter, *PIECES[5:]])}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    plain.add_special_tokens(["[PAD]"])
    plain.save(str(tmp_path / "base" / "tokenizer.json"))
    as_it_is, ours = (load_transformer(str(tmp_path / "base"), labels=labels) for labels in (None, ["a", "b"]))
    assert as_it_is.tokenizer.encode(f"good{PAIR_MARK}bad").tokens == ["good", "bad"]
    encoded = ours.tokenizer.encode(f"good{PAIR_MARK}bad")
    assert encoded.tokens == ["good", delimiter, "bad"] and encoded.numbers.tolist() == [0, -1, 1]
    inputs = [*TEXTS[:3], *PAIRS[:2]]
    found = their_logits(*exported(ours, tmp_path), inputs).softmax(-1)
    np.testing.assert_allclose(found, ours.probabilities(joined(inputs)), atol=1e-5)


def test_a_family_that_runs_in_transformers_is_exported_too(tmp_path):
    _, pieces = tiny(tmp_path / "base", "bert")
    config = transformers.ElectraConfig(vocab_size=len(PIECES), embedding_size=8, initializer_range=0.5, **BERT)
    original = transformers.ElectraForSequenceClassification(config).eval()
    original.save_pretrained(tmp_path / "base")
    theirs, tokenizer = exported(load_model(tmp_path / "base"), tmp_path)
    assert tokenizer(TEXTS[0])["input_ids"] == pieces.encode(TEXTS[0]).ids
    np.testing.assert_allclose(their_logits(theirs, tokenizer, TEXTS), their_logits(original, tokenizer, TEXTS))


def test_a_format_1_model_keeps_its_tokens_and_is_exported(tmp_path, capsys):
    ours = load_model(Path(__file__).parent / "samples" / "format_1" / "bert" / "model")
    assert ours.tokenizer.encode("good [SEP] bad").ids.tolist().count(PIECES.index("[SEP]")) == 1
    theirs, tokenizer = exported(ours, tmp_path)
    inputs = [*TEXTS, "good " * 50, *PAIRS]
    for model in (theirs, to_transformers(ours)):
        found = their_logits(model, tokenizer, inputs).softmax(-1)
        np.testing.assert_allclose(found, ours.probabilities(joined(inputs)), atol=1e-5)

    (tmp_path / "out" / "config.json").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        run("export", model=tmp_path / "saved", format="transformers", out=tmp_path / "out")
    assert (tmp_path / "out" / "config.json").read_text() == "mine" and "--out" in capsys.readouterr().err


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_several_labels_or_values_load_whole_and_go_back_out(tmp_path, problem):
    theirs, _ = tiny(tmp_path / "base", "bert", num_labels=3, problem_type=problem)
    ours = load_transformer(str(tmp_path / "base"))
    tuned = dataclasses.replace(ours, thresholds=(0.2, 0.5, 0.7)[: len(ours.thresholds)])
    back, tokenizer = exported(tuned, tmp_path)
    assert back.config.problem_type == problem and load_model(tmp_path / "out").thresholds == tuned.thresholds
    assert ours.thresholds == (() if problem == "regression" else (0.5, 0.5, 0.5))
    for model in (theirs, back):
        logits = their_logits(model, tokenizer, TEXTS)
        expected = logits if problem == "regression" else logits.sigmoid()
        np.testing.assert_allclose(ours.probabilities(TEXTS), expected, atol=1e-4)
    assert load_transformer(str(tmp_path / "base"), labels=["rude"], multi_label=True).task_name == "multi_label"


def test_what_plays_no_part_in_prediction_is_left_out(tmp_path):
    theirs, _ = tiny(tmp_path, "bert", hidden_act="gelu_pytorch_tanh", tie_word_embeddings=False)
    theirs.register_buffer("label_counts", torch.ones(2))
    theirs.bfloat16().save_pretrained(tmp_path)
    ours = load_transformer(str(tmp_path))
    expected = their_logits(theirs.float(), transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS)
    np.testing.assert_allclose(ours.probabilities(TEXTS), expected.softmax(-1), atol=1e-5)
    assert "'label_counts'" in ours.origin["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_real_sentence_vectors_equal_transformers(name):
    name = f"sentence-transformers/{name}"
    texts = ["A charming journey 🙂", "Un café très sombre", "映画は良い"]
    try:
        model_file(name, "config.json")
    except UserError as offline:
        pytest.skip(str(offline))
    theirs = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = torch.cat([theirs(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in texts]).detach()
    expected = torch.nn.functional.normalize(expected) if "all-" in name else expected
    np.testing.assert_allclose(load_encoder(name)(texts), expected, atol=1e-4)
