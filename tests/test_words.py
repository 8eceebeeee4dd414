"""The built-in word splitters."""

import random

import pytest

from trader_jax.data.phrases import containing_texts
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.data.words import fingerprint, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ไม่อร่อยมาก ok", "ไม่ อ ร่ อ ย มา ก ok"),
        ("ເມືອງລາວ", "ເມື ອ ງ ລາ ວ"),
        ("ខ្មែរ\u200bល្អ", "ខ្មែ រ ល្អ"),
        ("မြန်မာ", "မြ န် မာ"),
        ("İyi Işık I\u0307Z, I said", "iyi ışık iz , i said"),
        ("ΟΔΟΣ 𝐁𝐨𝐥𝐝 hy\u00adphen", "οδος bold hyphen"),
        ("नमस्ते 한국어 好吃", "नमस्ते 한국어 好 吃"),
    ],
)
def test_scripts_without_spaces_and_special_capitals(text, words):
    assert split_words(text) == words.split() == split_words(words)


def test_a_model_saved_by_the_first_release_keeps_its_tokens_and_hashes():
    tokenizer = WordTokenizer(("<unk>", "i\u0307yi", "ดีมาก"), 9, splitter="builtin")
    assert list(tokenizer.encode("İyi ดีมาก").ids) == [1, 2]
    assert list(WordTokenizer(tokenizer.vocabulary, 9, ("i\u0307yi",), splitter="builtin").encode("İyi ดีมาก").ids) == [
        2
    ]
    assert fingerprint("İyi ดีมาก") == 0x481D5F8EE9B3DCA1


@pytest.mark.parametrize("unknown", [0, None])
def test_a_split_of_mostly_unknown_words_gets_a_warning(unknown):
    tokenizer = WordTokenizer(("<unk>", "a", "fine", "film", "."), 9, unknown=unknown)
    assert not tokenizer.unknown_words_notes(["A fine, fine plot!", ""], "test")
    (note,) = tokenizer.unknown_words_notes(["un bon film.", "bon..."], "test")
    assert note.startswith("75% of the words in the test texts are unknown to the model, such as 'bon', 'un'")


def test_each_text_gets_the_first_longest_text_that_holds_it():
    for seed in range(100):
        draw = random.Random(seed)
        pieces = ["a", "A", "b", "b,", "<br />", "ab"]
        texts = [" ".join(draw.choices(pieces, k=draw.randint(0, 6))) for _ in range(draw.randint(0, 25))]
        words = [f" {' '.join(split_words(text))} " for text in texts]
        by_length = sorted(range(len(texts)), key=lambda row: -len(words[row].split()))
        expected = [
            next(row for row in by_length if own in words[row]) if own.strip() else number
            for number, own in enumerate(words)
        ]
        assert list(containing_texts(texts)) == expected
