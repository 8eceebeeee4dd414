"""Word splitting, text normalization, stop words, and the hash that identifies duplicate texts.

Saved models refer to their splitter by name and store these hashes, so neither may change. A better
splitter gets a new name.
"""

import functools
import hashlib
import itertools
import unicodedata
from collections.abc import Callable

import regex

CLITICS = frozenset({"n't", "'s", "'re", "'ve", "'ll", "'d", "'m"})
_LINE_BREAK_TAG = regex.compile(r"<br\s*/?>")
_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
# A zero-width space separates words. A soft hyphen and a byte-order mark are dropped.
_INVISIBLE = {0x200B: " ", 0xAD: None, 0xFEFF: None}
# In Turkish and Azerbaijani, I is the capital of ı. Their words are recognized by the letters ı, İ, ğ and Ğ.
_TURKIC_WORD = regex.compile(r"\b(?=\w*[ıİğĞ])\w+")

# Clitics are split as in the Penn Treebank, which GloVe follows.
_ENGLISH = r"[a-z]+?(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,]\d+)+"
_HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Thai, Lao, Khmer, Burmese and the other scripts that have no spaces between words.
_UNSPACED = r"\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}\p{Yi}\p{Bopomofo}"
# One character cluster in those scripts: a leading vowel, a letter, stacked letters and marks, a trailing vowel.
_CLUSTER = rf"[เ-ไເ-ໄ]?[{_UNSPACED}](?:[\u17d2\u1039][{_UNSPACED}]|\p{{M}})*[ะาະາ]?"
_TOKENS_1 = regex.compile(rf"{_ENGLISH}|[\w--[{_HAN_AND_KANA}]]+|\.\.\.|\S", regex.VERSION1)
_TOKENS_2 = regex.compile(rf"{_ENGLISH}|{_CLUSTER}|[\w--[{_HAN_AND_KANA}{_UNSPACED}]]+|\.\.\.|\S", regex.VERSION1)
# English words that carry no topic or opinion. Negations do carry one, so they are not here.
_STOP_WORDS = """
a an the this that these those some any each other another such own same
i me my myself we us our ours you your yours he him his she her hers it its itself they them their theirs one
who whom whose which what when where how there here
am is are was were be been being have has had having do does did will shall
i'm i've i'll i'd it's that's there's he's she's we're we've they're you're 's 're 've 'll 'd 'm
and or as if because while then than so also
of at by for with about into onto through during before after to from in on up out over under between via per
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def _normalize_1(text: str) -> str:
    text = text.lower()
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PLAIN_QUOTES)


def normalize(text: str) -> str:
    """Lower case with plain letters and quotes. `İ` becomes `i`, where `str.lower` would add a second dot."""
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    if "I" in text:
        text = _TURKIC_WORD.sub(lambda word: word[0].replace("I", "ı"), text)
    return _normalize_1(text).replace("i\u0307", "i")


@functools.lru_cache(maxsize=1 << 15)
def _chunk_1(chunk: str) -> tuple[str, ...]:
    return tuple(_TOKENS_1.findall(chunk))


@functools.lru_cache(maxsize=1 << 17)
def _chunk_2(chunk: str) -> tuple[str, ...]:
    return tuple(_TOKENS_2.findall(chunk))


def _split(text: str, split_chunk: Callable[[str], tuple[str, ...]]) -> list[str]:
    chunks = (_LINE_BREAK_TAG.sub(" ", text) if "<br" in text else text).split()
    return list(itertools.chain.from_iterable(map(split_chunk, chunks)))


def split_words_1(text: str) -> list[str]:
    """The first splitter, which older saved models and the search for phrases use. It does not split Thai or Khmer."""
    return _split(_normalize_1(text), _chunk_1)


def split_words(text: str) -> list[str]:
    """Lower-case words, clitics and punctuation marks. Scripts without spaces go one written letter at a time."""
    return _split(normalize(text), _chunk_2)


SPLITTERS = {"builtin": split_words_1, "builtin_2": split_words}


def fingerprint(text: str) -> int:
    """A 64-bit hash that ignores letter case and spacing."""
    letters = "".join(_normalize_1(text).split())
    return int.from_bytes(hashlib.blake2b(letters.encode(), digest_size=8).digest())


def is_filler(word: str) -> bool:
    """Whether a word is a stop word or punctuation. Emoji and other symbols are neither."""
    return word.lower() in STOP_WORDS or all(unicodedata.category(c)[0] in "PZ" or c in "<>=+|~^`$" for c in word)
