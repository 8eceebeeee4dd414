"""Made-up texts, word vectors and transformers with random weights, laid out like the real data, for run.py --small."""

import gzip
import importlib.util
import itertools
import json
from pathlib import Path

import numpy as np
from workload import DIAGNOSED, LONGEST, PREDICTED, SENTENCES

WORDS = ["".join(syllables) for syllables in itertools.product(["ba", "de", "fi", "go", "ku", "la", "mo"], repeat=4)]
# The first words speak for class 0, and as many after them for class 1.
CLASS_WORDS = 20
CLASS_WORD_SHARE = 0.2
WRONG_LABEL_SHARE = 0.03
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]


def _rows(random, count, shortest, longest, column):
    for label in random.integers(2, size=count).tolist():
        words = random.integers(2 * CLASS_WORDS, len(WORDS), random.integers(shortest, longest))
        telling = random.random(len(words)) < CLASS_WORD_SHARE
        words[telling] = label * CLASS_WORDS + random.integers(CLASS_WORDS, size=telling.sum())
        is_wrong = random.random() < WRONG_LABEL_SHARE
        yield {column: " ".join(WORDS[word] for word in words) + " .", "label": label ^ is_wrong}


def _write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("\n".join(lines).encode(), compresslevel=1))


def _vectors(random, dim):
    """Random, but the words of a class share a direction."""
    vectors = random.normal(size=(len(WORDS), dim))
    vectors[: 2 * CLASS_WORDS] += np.repeat([[-1], [1]], CLASS_WORDS, axis=0) * random.normal(size=dim)
    return vectors


def _write_models(folder, random, texts):
    """A classifier and a sentence encoder of MiniLM's shape. The head is scaled so that most answers are confident."""
    import torch
    import transformers

    torch.manual_seed(0)
    vocabulary = {token: number for number, token in enumerate(SPECIAL_TOKENS + WORDS)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    shape = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    config = transformers.BertConfig(vocab_size=len(vocabulary), **shape)
    model = transformers.BertForSequenceClassification(config).eval()
    with torch.no_grad():
        model.get_input_embeddings().weight[len(SPECIAL_TOKENS) :] = 0.02 * torch.tensor(_vectors(random, 384))
        features = model.bert(**tokenizer(texts, padding=True, return_tensors="pt")).pooler_output
        centre = features.mean(0)
        direction = torch.linalg.svd(features - centre, full_matrices=False).Vh[0]
        direction *= 3 / (features @ direction).std()
        model.classifier.weight[:] = torch.stack([-direction, direction])
        model.classifier.bias[:] = -model.classifier.weight @ centre
    for role, network in {"classifier": model, "encoder": model.bert}.items():
        network.save_pretrained(folder / role)
        tokenizer.save_pretrained(folder / role)
    modules = [("", "Transformer"), ("pooling", "Pooling")]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    (folder / "encoder" / "modules.json").write_text(json.dumps(listed))
    (folder / "encoder" / "pooling").mkdir(exist_ok=True)
    (folder / "encoder" / "pooling" / "config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))


def write(root: Path) -> None:
    random = np.random.default_rng(0)
    tables = {
        "glue_sst2/train": _rows(random, 3000, 5, 25, "sentence"),
        "glue_sst2/validation": _rows(random, max(SENTENCES, PREDICTED), 10, 25, "sentence"),
        "imdb/train": _rows(random, 3000, 30, LONGEST + 10, "text"),
        "imdb/test": _rows(random, DIAGNOSED, 30, LONGEST + 10, "text"),
    }
    for name, rows in tables.items():
        _write_lines(root / f"{name}.jsonl.gz", map(json.dumps, rows))
    vectors = (0.3 * _vectors(random, 50)).round(3).astype(str)
    lines = (" ".join([word, *vector]) for word, vector in zip(WORDS, vectors, strict=True))
    _write_lines(root / "glove" / "glove.6B.50d.top100k.txt.gz", lines)
    if importlib.util.find_spec("transformers"):
        _write_models(root / "models", random, [row["sentence"] for row in _rows(random, 64, 10, 25, "sentence")])
