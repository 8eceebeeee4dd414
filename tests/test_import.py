import argparse
import csv
import json
import os
from collections import Counter

import numpy as np
import pytest
import tokenizers
from helpers import BAD, FILLER, GOOD, reviews, run, write_csv

import trader_jax as tj
from trader_jax import load_model
from trader_jax.data.vectors import read_vectors

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

pytestmark = pytest.mark.filterwarnings("ignore::Warning:keras")

VOCAB = ["<pad>", "<unk>", *GOOD, *BAD, *FILLER]
TEXTS = [text for text, _ in reviews(6)] + ["good", "an Unknown film"]
QUICK = {"steps": 100, "regulation_steps": 50, "method": "trader_artifact"}


def ids_of(text, vocab=VOCAB):
    return [vocab.index(word) if word in vocab else 1 for word in text.split()]


class Classifier(torch.nn.Module):
    def __init__(self, kind="LSTM", pooling="last", outputs=2, words=None, dim=6, **options):
        super().__init__()
        self.pooling = pooling
        self.lookup = torch.nn.Embedding(words or len(VOCAB), dim)
        self.body = torch.nn.ModuleDict({"reader": getattr(torch.nn, kind)(dim, 6, **options)})
        self.decide = torch.nn.Linear(6 * (1 + self.body.reader.bidirectional), outputs, bias=self.body.reader.bias)

    def forward(self, ids):
        steps = self.body.reader(self.lookup(torch.tensor(ids)))[0]
        last = torch.cat([steps[-1, :6], steps[0, 6:]])
        logits = self.decide({"last": last, "mean": steps.mean(0), "max": steps.amax(0)}[self.pooling])
        return (torch.cat([torch.zeros(1), logits]) if len(logits) == 1 else logits).log_softmax(0)

    def probabilities(self, texts, vocab=VOCAB):
        return np.array([self(ids_of(text, vocab)).exp().tolist() for text in texts])


def imported(folder, weights="weights.pt", vocab=VOCAB, **flags):
    (folder / "vocab.txt").write_text("\n".join(vocab) + "\n", encoding="utf-8")
    flags = {"labels": "neg,pos", "vocab": folder / "vocab.txt"} | flags
    run("import", weights=folder / weights, workdir=folder / "imported", **flags)
    return load_model(folder / "imported")


def refusal(capsys, folder, **flags):
    with pytest.raises(SystemExit, match="2"):
        imported(folder, **flags)
    assert not (folder / "imported").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "RNN"},
        {"kind": "RNN", "nonlinearity": "relu", "pooling": "max", "bidirectional": True},
        {"kind": "LSTM", "outputs": 1},
        {"kind": "LSTM", "num_layers": 2, "bidirectional": True, "pooling": "mean"},
        {"kind": "GRU", "num_layers": 2, "bidirectional": True},
        {"kind": "GRU", "bias": False},
    ],
    ids=str,
)
def test_pytorch_models_come_in_and_go_back_out(tmp_path, options):
    torch.manual_seed(0)
    theirs = Classifier(**options)
    fresh = Classifier(**options)
    safetensors.save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    ours = imported(tmp_path, "w.safetensors", pooling=theirs.pooling, activation=options.get("nonlinearity", "tanh"))
    np.testing.assert_allclose(ours.probabilities(TEXTS), theirs.probabilities(TEXTS), atol=1e-5)
    run("export", model=tmp_path / "imported", format="torch", out=tmp_path / "back.safetensors")
    fresh.load_state_dict(safetensors.load_file(tmp_path / "back.safetensors"))
    np.testing.assert_allclose(fresh.probabilities(TEXTS), theirs.probabilities(TEXTS), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["trader_artifact", "distilled"])
def test_round_trip_on_real_data(tmp_path, real_data, method):
    with (real_data / "as_published" / "JIRA.csv").open(newline="", encoding="utf-8") as file:
        rows = [(row["sentence"].lower(), int(row["oracle"] == "1")) for row in csv.DictReader(file)]
    rows = [rows[row] for row in np.random.default_rng(0).permutation(len(rows))]
    parts = {"train": rows[:600], "validation": rows[600:760], "test": rows[760:]}
    vocab = [
        "<pad>",
        "<unk>",
        *dict(Counter(word for text, _ in parts["train"] for word in text.split()).most_common(400)),
    ]
    torch.manual_seed(0)
    theirs = Classifier("GRU", words=len(vocab), dim=12, bidirectional=True)
    adam = torch.optim.Adam(theirs.parameters(), 0.01)
    for start in range(0, 600, 10):
        adam.zero_grad()
        sum(-theirs(ids_of(text, vocab))[label] for text, label in parts["train"][start : start + 10]).backward()
        adam.step()
    torch.save({"epoch": 1, "model": theirs.state_dict(), "optimizer": adam.state_dict()}, tmp_path / "weights.pt")
    (tmp_path / "data").mkdir()
    for split, own in parts.items():
        write_csv(tmp_path / "data" / f"{split}.csv", own)

    imported(tmp_path, vocab=vocab, labels="0,1")
    run(
        "repair",
        model=tmp_path / "imported",
        data=tmp_path / "data",
        workdir=tmp_path / "repair",
        **QUICK | {"method": method},
    )
    run("export", model=tmp_path / "repair", format="torch", out=tmp_path / "repaired.pt")
    texts = [text for text, _ in parts["test"]]
    before = theirs.probabilities(texts, vocab)
    theirs.load_state_dict(torch.load(tmp_path / "repaired.pt"))
    after = theirs.probabilities(texts, vocab)
    np.testing.assert_allclose(after, load_model(tmp_path / "repair").probabilities(texts), atol=1e-4)
    assert np.abs(after - before).max() > 0.05


def test_vocabularies_tokenizers_and_vector_export(tmp_path):
    theirs = Classifier()
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    index = {word: number for number, word in enumerate(VOCAB)}
    for name, content in {"list.json": VOCAB, "index.json": index, "reverse.json": dict(enumerate(VOCAB))}.items():
        (tmp_path / name).write_text(json.dumps(content))
        run(
            "import",
            weights=tmp_path / "weights.pt",
            vocab=tmp_path / name,
            labels="a,b",
            workdir=tmp_path / "json" / name,
        )
        assert load_model(tmp_path / "json" / name).tokenizer.vocabulary == tuple(VOCAB)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(index, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "t.json"))
    np.testing.assert_allclose(
        imported(tmp_path, tokenizer=tmp_path / "t.json").probabilities(TEXTS), theirs.probabilities(TEXTS), atol=1e-5
    )
    for kind in ("glove", "word2vec"):
        run("export", model=tmp_path / "imported", format=kind, out=tmp_path / kind)
        np.testing.assert_array_equal(read_vectors(tmp_path / kind).table, theirs.lookup.weight.detach())


def test_the_users_predictions_catch_a_wrong_pooling(tmp_path, capsys):
    theirs = Classifier(pooling="mean")
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    mine = write_csv(
        tmp_path / "mine.csv", zip(TEXTS, theirs.probabilities(TEXTS)[:, 1], strict=True), header=("text", "p_pos")
    )
    assert "--pooling" in refusal(capsys, tmp_path, verify=mine)
    imported(tmp_path, verify=mine, pooling="mean")
    assert "agrees with your predictions on all 8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"attention.weight": torch.zeros(5, 5)}, {}, "attention.weight"),
        ({"body.reader.bias_hh_l0": None}, {}, "bias_hh_l0"),
        ({"body.reader.weight_hr_l0": torch.zeros(2, 6)}, {}, "proj_size"),
        ({"decide.bias": torch.full([2], torch.nan)}, {}, "NaN"),
        ({}, {"labels": "a,b,c"}, "3 --labels"),
        ({}, {"vocab": [*VOCAB, "extra"]}, "rows"),
        ({}, {"vocab": VOCAB[2:]}, "--unknown"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(tmp_path, capsys, change, flags, message):
    state = {name: tensor for name, tensor in (Classifier().state_dict() | change).items() if tensor is not None}
    torch.save(state, tmp_path / "weights.pt")
    assert message in refusal(capsys, tmp_path, **flags)


def test_what_a_training_script_leaves_is_ignored_with_a_note(tmp_path, capsys):
    theirs = Classifier()
    theirs.loss_fn = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))
    theirs.register_buffer("global_step", torch.tensor(7))
    checkpoint = {
        "model": theirs.state_dict(),
        "ema": Classifier().state_dict(),
        "optimizer": torch.optim.Adam(theirs.parameters()).state_dict(),
        "args": argparse.Namespace(rate=0.1, out=tmp_path),
        "best": np.float64(0.9),
        "history": np.arange(3),
        "rng": torch.get_rng_state(),
    }
    torch.save(checkpoint, tmp_path / "weights.pt")
    np.testing.assert_allclose(imported(tmp_path).probabilities(TEXTS), theirs.probabilities(TEXTS), atol=1e-5)
    notes = capsys.readouterr().err
    assert all(name in notes for name in ("'ema'", "'args'", "'loss_fn.weight'", "'global_step'"))
    run("export", model=tmp_path / "imported", format="torch", out=tmp_path / "back.pt")
    theirs.load_state_dict(torch.load(tmp_path / "back.pt"))
    assert theirs.global_step == 7 and theirs.loss_fn.weight.tolist() == [1, 3]


def test_a_tensor_of_unknown_use_is_ignored_once_predictions_agree(tmp_path, capsys):
    theirs = Classifier()
    theirs.register_buffer("word_counts", torch.ones(len(VOCAB)))
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    assert "tj.wrap" in refusal(capsys, tmp_path)
    rows = zip(TEXTS, theirs.probabilities(TEXTS)[:, 1], strict=True)
    imported(tmp_path, verify=write_csv(tmp_path / "mine.csv", rows, header=("text", "p_pos")))
    assert "'word_counts'" in capsys.readouterr().err


def test_a_wrapped_module_is_exported_for_its_own_framework_only(tmp_path):
    class Averaging(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lookup = torch.nn.Embedding(len(VOCAB), 4)
            self.decide = torch.nn.Linear(4, 2)

        def forward(self, ids):
            return self.decide((self.lookup(ids) * (ids > 0)[..., None]).sum(1))

    def encode(texts):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(ids_of(text)) for text in texts], batch_first=True)

    theirs = Averaging()
    wrapped = tj.wrap(theirs, ["neg", "pos"], encode)
    for name, load in (("back.pt", torch.load), ("back.safetensors", safetensors.load_file)):
        tj.run("export", model=wrapped, format="torch", out=tmp_path / name)
        torch.testing.assert_close(dict(load(tmp_path / name)), dict(theirs.state_dict()))
    with pytest.raises(tj.UserError, match="runs in torch"):
        tj.run("export", model=wrapped, format="keras", out=tmp_path / "back.keras")


def test_a_pickle_that_would_run_code_is_refused(tmp_path, capsys):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weights": MakesAFolder()}, tmp_path / "weights.pt")
    assert "could run code" in refusal(capsys, tmp_path) and not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    return pytest.importorskip("keras")


def keras_model(keras, folder, layers, mask_zero=True, length=None, head=(2, "softmax"), functional=False):
    stack = [
        keras.layers.Embedding(len(VOCAB), 5, mask_zero=mask_zero),
        *eval(layers, vars(keras.layers).copy()),
        keras.layers.Dense(*head),
    ]
    ids = output = keras.Input((length,), dtype="int32")
    for layer in stack if functional else []:
        output = layer(output)
    model = keras.Model(ids, output) if functional else keras.Sequential([ids, *stack])
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.5, weights.shape) for weights in model.get_weights()])
    model.save(folder / "model.keras")
    return model


@pytest.mark.parametrize(
    ("layers", "options", "padding"),
    [
        ("[SimpleRNN(4, activation='relu', use_bias=False)]", {}, "right"),
        ("[Dropout(0.5), LSTM(4, recurrent_activation='hard_sigmoid')]", {"head": (1, "sigmoid")}, "left"),
        ("[GRU(4)]", {"functional": True}, "right"),
        ("[Bidirectional(GRU(4, reset_after=False))]", {}, "left"),
        ("[Bidirectional(LSTM(4, return_sequences=True)), Bidirectional(LSTM(3))]", {"functional": True}, "right"),
        ("[GRU(4, return_sequences=True), GlobalAveragePooling1D()]", {}, "right"),
        ("[GRU(4, return_sequences=True), GRU(3)]", {}, "left"),
        ("[LSTM(4, return_sequences=True), LSTM(3, return_sequences=True), GlobalMaxPooling1D()]", {}, "right"),
        ("[LSTM(4, return_sequences=True), GlobalMaxPooling1D()]", {"mask_zero": False, "length": 10}, "right"),
        ("[Bidirectional(GRU(4, return_sequences=True)), GlobalMaxPooling1D()]", {}, "right"),
        ("[LSTM(4)]", {"mask_zero": False, "length": 10}, "left"),
        ("[LSTM(4, return_sequences=True), GlobalMaxPooling1D()]", {}, "left"),
        ("[LSTM(4, return_sequences=True), GlobalMaxPooling1D()]", {}, "right"),
        ("[LSTM(4), ActivityRegularization(0.1)]", {"mask_zero": False}, "right"),
    ],
)
def test_keras_models_come_in_and_go_back_out(keras, tmp_path, layers, options, padding):
    theirs = keras_model(keras, tmp_path, layers, **options)
    found = imported(tmp_path, "model.keras", padding=padding, max_length=10).probabilities(TEXTS)[:, 1]
    run("export", model=tmp_path / "imported", format="keras", out=tmp_path / "back.keras")
    ids = keras.utils.pad_sequences(list(map(ids_of, TEXTS)), 10, padding="pre" if padding == "left" else "post")
    for model in (theirs, keras.saving.load_model(tmp_path / "back.keras")):
        np.testing.assert_allclose(found, model.predict_on_batch(ids)[:, -1], atol=1e-4)


@pytest.mark.slow
def test_an_uneven_keras_stack_is_repaired_and_audited(keras, tmp_path, reviews_csv):
    keras_model(keras, tmp_path, "[GRU(4, return_sequences=True), GRU(3)]")
    imported(tmp_path, "model.keras", padding="left", max_length=10)
    found = run(
        "repair",
        model=tmp_path / "imported",
        data=reviews_csv,
        workdir=tmp_path / "repair",
        learning_rate=0.02,
        **QUICK | {"method": "finetune"},
    )
    assert found["diagnosis"]["blocks"] == {"x": 5, "h1": 4, "h2": 3} and "--test_data" in found["notes"][0]
    assert found["after"]["accuracy"] > found["before"]["accuracy"]
    assert run("audit", model=tmp_path / "repair", data=reviews_csv, workdir=tmp_path / "audit", threshold=0.6)["sis"][
        "count"
    ]


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ("[LSTM(4), Dense(3)]", {}, "Dense"),
        ("[LSTM(4, go_backwards=True)]", {}, "go_backwards"),
        ("[LSTM(4, activation='elu')]", {}, "elu"),
        ("[Bidirectional(GRU(4), merge_mode='sum')]", {}, "merge_mode"),
        ("[GRU(4, return_sequences=True), LSTM(4)]", {}, "different cells"),
        ("[LSTM(4)]", {"head": (2, "sigmoid")}, "sigmoid"),
        ("[LSTM(4)]", {"mask_zero": False, "length": 10}, "--padding"),
        ("[LSTM(4)]", {"mask_zero": False}, "--padding"),
        ("[LSTM(4, return_sequences=True), GlobalMaxPooling1D()]", {}, "--padding"),
    ],
)
def test_unsupported_keras_settings_are_refused_by_name(keras, tmp_path, capsys, layers, options, message):
    keras_model(keras, tmp_path, layers, **options)
    error = refusal(capsys, tmp_path, weights="model.keras")
    assert message in error and (message == "--padding" or ("tj.wrap" in error and "FILE.py:FUNCTION" in error))


def test_words_past_num_words_are_unknown(keras, tmp_path, capsys):
    theirs = keras_model(keras, tmp_path, "[LSTM(4)]")
    ours = imported(tmp_path, "model.keras", vocab=[*VOCAB, "soup", "room"])
    expected = theirs.predict_on_batch(np.array([ids_of("the soup was great")]))
    np.testing.assert_allclose(ours.probabilities("the soup was great"), expected, atol=1e-5)
    assert "num_words" in capsys.readouterr().err


def test_bfloat16_keras_weights_load(keras, tmp_path):
    keras.config.set_dtype_policy("bfloat16")
    try:
        # PyTorch has no QR in bfloat16, which the default initialiser needs.
        narrow = keras_model(keras, tmp_path, "[LSTM(4, recurrent_initializer='zeros')]")
    finally:
        keras.config.set_dtype_policy("float32")
    ours = imported(tmp_path, "model.keras")
    run("export", model=tmp_path / "imported", format="keras", out=tmp_path / "back.keras")
    back = keras.saving.load_model(tmp_path / "back.keras")
    ids = np.array([ids_of(TEXTS[0])])
    np.testing.assert_allclose(ours.probabilities(TEXTS[0]), narrow(ids).detach().float(), atol=2e-2)
    np.testing.assert_allclose(ours.probabilities(TEXTS[0]), back.predict_on_batch(ids), atol=1e-5)
