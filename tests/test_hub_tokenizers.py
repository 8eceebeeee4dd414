"""Token ids against transformers', with the library's help and without it."""

import importlib.util
import json

import huggingface_hub
import pytest
import tokenizers

from trader_jax import UserError
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.convert.hub import NotNative, model_file
from trader_jax.models.convert.hub_tokenizers import model_tokenizer

transformers = pytest.importorskip("transformers")

TEXTS = [
    "The film was good",
    "  Naïve CAFÉ, señor!\tİstanbul ﬁn ``so'' ",
    "good 🙂👩‍💻 映画は良い ไม่ดี",
    "a [SEP] b [MASK] [PAD] </s> c <mask> <pad> <|endoftext|> <sep>",
    "see [LINK] and covid19, [link]",
    "",
    "the film was good and bad " * 300 + "awful",
]
PAIRS = [("good café", "was it [SEP] bad?"), ("the film " * 700, "bad and good " * 30)]


def without_library(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "transformers" and find_spec(name, *rest)
    )


def assert_same_ids(name, theirs, longest):
    ours = model_tokenizer(name, longest)
    cut = {"truncation": True, "max_length": min(longest, theirs.model_max_length)}
    for text in TEXTS:
        assert ours.encode(text).ids.tolist() == theirs(text, **cut)["input_ids"], text[:50]
    for pair in PAIRS:
        assert ours.encode(PAIR_MARK.join(pair)).ids.tolist() == theirs(*pair, **cut)["input_ids"], pair[1]


def saved(folder, family):
    """Saves a small tokenizer of the family's class, as `save_pretrained` does after fine-tuning."""
    transformers.AutoConfig.for_model(family).save_pretrained(folder)
    corpus = [" ".join(TEXTS[:3])] * 3
    quiet = {"show_progress": False}
    if "bert" in family and "roberta" not in family:
        trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
        trained.train_from_iterator([*corpus, corpus[0].lower()], 150, **quiet)
    elif family == "openai-gpt":
        trained = tokenizers.CharBPETokenizer(lowercase=True)
        trained.train_from_iterator(corpus, 100, **quiet)
    elif family in ("roberta", "gpt2"):
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(corpus, 300, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"], **quiet)
    else:
        trained = tokenizers.SentencePieceUnigramTokenizer()
        markers = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        markers = markers[3:] + markers[:3] if family == "xlnet" else markers
        trained.train_from_iterator(corpus, 80, special_tokens=markers, unk_token="<unk>", **quiet)
    trained.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[LINK]"]})
    tokenizer.add_tokens(["covid19"])
    tokenizer.save_pretrained(folder)


def edit(path, **settings):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {}),
        ("bert", {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}),
        ("bert", {"truncation_side": "left", "model_max_length": 12}),
        ("bert", {"split_special_tokens": True}),
        ("bert", {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}),
        ("distilbert", {"do_lower_case": False}),
        ("roberta", {"add_prefix_space": True}),
        ("openai-gpt", {}),
        ("gpt2", {}),
        ("xlm-roberta", {}),
        ("xlnet", {}),
    ],
    ids=str,
)
def test_settings_and_added_tokens_give_the_ids_of_transformers(tmp_path, monkeypatch, family, settings):
    saved(tmp_path, family)
    # Changed afterwards, so that they disagree with tokenizer.json.
    edit(tmp_path / "tokenizer_config.json", **settings)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert_same_ids(str(tmp_path), theirs, 60)
    without_library(monkeypatch)
    assert_same_ids(str(tmp_path), theirs, 60)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("tokenizer_config.json", {"never_split": ["good"]}, "never_split"),
        ("added_tokens.json", {"[NEW]": 500}, "NEW"),
    ],
)
def test_without_the_library_what_is_not_known_is_refused_by_name(tmp_path, monkeypatch, file, settings, message):
    saved(tmp_path, "bert")
    edit(tmp_path / file, **settings)
    without_library(monkeypatch)
    with pytest.raises(NotNative, match=rf"{message}.*trader-jax\[transformers\]"):
        model_tokenizer(str(tmp_path), 60)


def test_a_tokenizer_in_python_or_without_files_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"no tokenizer\.json"):
        model_tokenizer(str(tmp_path), 60)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n映画\n", "utf-8")
    edit(tmp_path / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer", word_tokenizer_type="basic")
    with pytest.raises(NotNative, match="BertJapaneseTokenizer"):
        model_tokenizer(str(tmp_path), 60)


def test_offline_a_file_that_is_not_cached_counts_as_absent(tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--tiny"
    snapshot = repository / "snapshots" / ("a" * 40)
    saved(snapshot, "bert")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    theirs = transformers.AutoTokenizer.from_pretrained(snapshot)
    without_library(monkeypatch)
    assert_same_ids("someone/tiny", theirs, 60)
    with pytest.raises(UserError, match="could not be fetched"):
        model_file("someone/other", "config.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-multilingual-cased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI/roberta-base",
        "openai-community/openai-gpt",
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_tokenizers_give_the_ids_of_transformers(monkeypatch, name):
    try:
        model_file(name, "config.json")
    except UserError as offline:
        pytest.skip(str(offline))
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    assert_same_ids(name, theirs, 1024)
    without_library(monkeypatch)
    assert_same_ids(name, theirs, 1024)
