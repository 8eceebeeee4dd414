import gzip
import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from trader_jax import UserError
from trader_jax.data.embedding import build_embedding
from trader_jax.data.learned_vectors import learn_vectors
from trader_jax.data.vectors import read_vectors
from trader_jax.models.convert.vectors import open_vectors

WORDS = ["the", ". . .", "a\u00a0b", "c\u2009d", '"', "7", "café"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype("f")
LINES = [f"{word} {' '.join(map(str, row))}\n".encode() for word, row in zip(WORDS, TABLE, strict=True)]
TEXT = b"".join(LINES)
HEADER = b"7 5\n"


def binary(words, end=b""):
    entries = (word + b" " + row.tobytes() + end for word, row in zip(words, TABLE, strict=False))
    return f"{len(words)} 5\n".encode() + b"".join(entries)


def read(folder, content, name="vectors.txt", **options):
    (folder / name).write_bytes(content)
    return read_vectors(folder / name, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", TEXT),
        ("fasttext.vec", HEADER + TEXT.replace(b"\n", b" \n")),
        ("windows.txt", b"\xef\xbb\xbf" + HEADER + TEXT.replace(b"\n", b"\r\n") + b"\r\n"),
        ("glove.txt.gz", gzip.compress(TEXT, mtime=0)),
    ],
)
def test_text_formats_give_the_same_table(tmp_path, name, content):
    found = read(tmp_path, content, name)
    assert found.words == WORDS and np.array_equal(found.table, TABLE)


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_words_lose_no_letter(tmp_path, end):
    found = read(tmp_path, binary([b"the", "café".encode(), b"x"], end), "vectors.bin")
    assert found.words == ["the", "café", "x"] and np.array_equal(found.table, TABLE[:3])


def test_repeated_and_cut_words_are_counted(tmp_path):
    found = read(tmp_path, binary([b"the", b"caf\xc3", b"the", b"end"]))
    assert (found.words, found.distinct, found.duplicates, found.skipped) == (["the", "end"], 2, 1, 1)
    assert np.array_equal(found.table, TABLE[[0, 3]])


def test_lower_case_wins_and_rare_words_are_kept_only_when_wanted(tmp_path):
    found = read(tmp_path, binary([b"Apple", b"Paris", b"apple", b"rare", b"odd"]), wanted={"odd"}, common=2)
    assert found.words == ["apple", "paris", "odd"] and np.array_equal(found.table, TABLE[[2, 1, 4]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", TEXT + b"short 1 2\n", "line 8"),
        ("v.txt", TEXT + b"long 1.5 2 3 4 5 6\n", "line 8"),
        ("v.txt", b"short 1 2\n" + TEXT, "line 1"),
        ("v.txt", TEXT + b"bad 1 2 nan 4 5\n", "line 8.*NaN"),
        ("v.txt", HEADER + b"".join(LINES[:4]), "cut off after line 5"),
        ("v.bin", binary([b"a", b"b"])[:-3], "cut off.*word 2"),
        ("v.gz", gzip.compress(TEXT, mtime=0)[:-12], "cut off"),
        ("v.txt", b"text,label\nfine,1\n", "line 1"),
        ("v.txt", b"", "no word vectors"),
    ],
)
def test_damage_is_named_with_file_and_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path, content, name)


@pytest.mark.parametrize("seed", range(4))
def test_random_damage_gives_only_clean_errors(tmp_path, seed):
    random = np.random.default_rng(seed)
    refused = 0
    for content in [TEXT, HEADER + TEXT, binary([b"a", b"b", b"c"])] * 40:
        damaged = bytearray(content[: random.integers(len(content) // 2, len(content) + 20)])
        damaged[random.integers(len(damaged))] = random.integers(256)
        try:
            assert np.isfinite(read(tmp_path, bytes(damaged)).table).all()
        except UserError:
            refused += 1
    assert refused > 40


def test_low_coverage_is_a_warning_and_unused_words_stay_known(tmp_path):
    (tmp_path / "v.txt").write_bytes(TEXT)
    tokenizer, table, facts, notes = build_embedding(
        open_vectors(str(tmp_path / "v.txt")), ["the jira jira bug"], 10, 0
    )
    assert facts.coverage == 0.25 and "25%" in notes[0] and "'jira', 'bug'" in notes[0]
    assert np.array_equal(table[tokenizer.encode("CAFÉ").ids[0]], TABLE[-1])
    assert (tokenizer.encode("jira bug").ids > 0).tolist() == [True, False]


def test_learned_vectors_put_words_of_like_contexts_together():
    random = np.random.default_rng(0)
    topics = [(["cat", "dog"], ["fur", "paw", "tail", "pet"]), (["bus", "car"], ["road", "fuel", "seat", "lane"])]
    texts = [[str(random.choice(nouns)), *map(str, random.choice(context, 4))] for nouns, context in topics * 200]
    found = learn_vectors(texts, 0)
    cat, dog, bus = (found.table[found.words.index(word)] for word in ("cat", "dog", "bus"))
    assert cat @ dog > 0.5 * cat @ cat and cat @ bus < 0


def test_a_hugging_face_table_averages_the_pieces_of_a_word(tmp_path):
    pieces = {"[UNK]": 0, "[SEP]": 1, "[CLS]": 2, "play": 3, "##ing": 4, "good": 5}
    tokenizers.BertWordPieceTokenizer(pieces).save(str(tmp_path / "tokenizer.json"))
    safetensors.numpy.save_file({"bert.embeddings.word_embeddings.weight": TABLE[:6]}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({}))
    tokenizer, table, facts, _ = build_embedding(open_vectors(f"hf:{tmp_path}"), ["Playing chess"], 10, 0)
    np.testing.assert_allclose(table[tokenizer.encode("playing good").ids], [TABLE[3:5].mean(axis=0), TABLE[5]])
    assert facts.missing == ["chess"]


def test_real_vector_files(real_data):
    found = read_vectors(real_data / "word2vec" / "GoogleNews-300d.top1k.bin.gz")
    assert found.table.shape == (1000, 300)
    np.testing.assert_allclose(np.linalg.norm(found.table, axis=1), 1, atol=1e-3)
    glove = read_vectors(real_data / "glove" / "glove.6B.50d.top100k.txt.gz")
    assert (glove.distinct, glove.table.shape[1]) == (100_000, 50) and '"' in glove.words
