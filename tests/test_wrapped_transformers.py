"""Models of transformers as objects, and families that are not native, against the library's own answers."""

import numpy as np
import pytest
from wrapping_helpers import LABELS, TEXTS, WORDS, as_probabilities, assert_faithful

from trader_jax import UserError, load_model, save_model, wrap
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.storage.opening import open_model, open_pretrained

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS[2:], "##s", "##ish"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SETTINGS = SIZES | {"vocab_size": len(TOKENS), "initializer_range": 0.3, "id2label": dict(enumerate(LABELS))}
SPECIAL = {"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}


def tokenizer(**options):
    return transformers.BertTokenizer(
        vocab={token: n for n, token in enumerate(TOKENS)}, model_max_length=32, **options
    )


def saved(folder, family, kind=transformers.AutoModelForSequenceClassification):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SETTINGS, **SPECIAL, type_vocab_size=2)
    kind.from_config(config).save_pretrained(folder)
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family not in ("modernbert", "mpnet"))
    tokenizer(model_input_names=inputs).save_pretrained(folder)
    return str(folder)


def answering(tokenizer):
    def answer(net, text):
        return as_probabilities(net(**tokenizer(*text.split(PAIR_MARK), return_tensors="pt")).logits.detach())

    return answer


@pytest.mark.parametrize("family", ["bert", "deberta-v2", "modernbert"])
def test_any_family_is_run_trained_and_saved_exactly(family, tmp_path):
    folder = saved(tmp_path / "theirs", family)
    net = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    model = wrap(net) if family == "bert" else open_model(folder)
    answer = answering(transformers.AutoTokenizer.from_pretrained(folder))
    trained = assert_faithful(model, net, answer)
    pair = f"goodish films{PAIR_MARK}a dull plot"
    np.testing.assert_allclose(model.probabilities(pair), answer(net, pair), atol=1e-5)
    encoded = model.tokenizer.encode(pair)
    assert encoded.words == ["goodish", "films", "a", "dull", "plot"] and encoded.parts == [0, 0, 1, 1, 1]
    assert encoded.numbers.tolist() == [-1, 0, 0, 1, 1, -1, 2, 3, 4, -1]
    assert (model.labels, model.tokenizer.mask, model.classifier.state_blocks) == (("neg", "pos"), 4, {"x": 8, "h": 8})
    assert not model.origin["notes"] and model.tokenizer.is_truncated("good " * 40)

    save_model(trained, tmp_path / "ours")
    np.testing.assert_allclose(load_model(tmp_path / "ours").probabilities(TEXTS), trained.probabilities(TEXTS), 1e-6)


def test_a_native_transformer_unwraps_too(tmp_path):
    model = load_model(saved(tmp_path, "bert"))
    assert model.describe()["kind"] == "transformer"
    expected = answering(tokenizer())(model.unwrap(), TEXTS[0])
    np.testing.assert_allclose(model.probabilities(TEXTS[0]), expected, atol=1e-5)


def test_a_bare_encoder_gets_a_head(tmp_path):
    folder = saved(tmp_path, "deberta-v2", transformers.AutoModel)
    with pytest.raises(UserError, match="Fine-tune it first"):
        load_model(folder)
    first, again, other = (open_pretrained(folder, ["a", "b", "c"], seed).probabilities(TEXTS) for seed in (0, 0, 1))
    assert first.shape == (5, 3) and np.array_equal(first, again) and not np.allclose(first, other)
    assert open_pretrained(folder, ["a", "b"], 0, multi_label=True).task_name == "multi_label"
    assert open_pretrained(folder, ["score"], 0).is_regression


def test_a_sentence_encoder_gets_a_head_that_a_pipeline_loads(tmp_path):
    folder = saved(tmp_path / "theirs", "mpnet", transformers.AutoModel)
    (tmp_path / "theirs/modules.json").write_text('[{"type": "sentence_transformers.models.Pooling", "path": "pool"}]')
    (tmp_path / "theirs/pool").mkdir()
    (tmp_path / "theirs/pool/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    model = open_pretrained(folder, LABELS, 0)
    save_model(model, tmp_path / "ours")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "ours/wrapped"), trust_remote_code=False)
    expected = answering(pipeline.tokenizer)(pipeline.model, TEXTS[0])
    for each in (model, load_model(tmp_path / "ours")):
        np.testing.assert_allclose(each.probabilities(TEXTS[0]), expected, atol=1e-5)


def test_a_pipeline_answers_as_itself(tmp_path):
    pipeline = transformers.pipeline("text-classification", saved(tmp_path, "bert"))
    texts = [*TEXTS, f"good{PAIR_MARK}bad"]
    expected = np.concatenate([answering(pipeline.tokenizer)(pipeline.model, text) for text in texts])
    np.testing.assert_allclose(open_model(pipeline).probabilities(texts), expected, atol=1e-5)
