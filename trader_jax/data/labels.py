"""Labels as people type them: `Positive` and `positive `, or `1` and `1.0`, are one class."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*|,0{1,2})?")
_PADDED = re.compile(r"[+-]?(0[0-9]+([.,]0*)?|[0-9]+(\.00+|,00))")


def tidy(label: str) -> str:
    """Normalizes a label's spaces, and writes a whole number in its shortest form."""
    label = _spaced(label)
    ascii_label = label.replace("−", "-")
    if not _NUMBER.fullmatch(ascii_label):
        return label
    number = Decimal(ascii_label.replace(",", "."))
    # Fractions stay as typed: 1.10 and 1.1 may be two versions.
    return str(int(number)) if number == int(number) else label


def _spaced(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def is_padded_number(label: str) -> bool:
    """Whether a whole number has zeros that saving it as a float does not add, as the codes 041 and 250.00 have."""
    return bool(_PADDED.fullmatch(label.strip()))


@functools.lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """A key that is equal for all spellings of one class, and empty for a missing label."""
    key = tidy(unicodedata.normalize("NFKC", label)).casefold()
    return key[:-1] if re.search(r"\w\.$", key) else key


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """Each class under its commonest spelling."""
    spellings: Counter[str] = Counter()
    counts = Counter(labels)
    # Where every label ends in the same zeros, as in 0.00 and 1.00, those are only a number format.
    is_format = all(re.fullmatch(r"[+-]?(0|[1-9][0-9]*)[.,]0+", label.strip()) for label in counts)
    for label, count in counts.items():
        spellings[_spaced(label) if is_padded_number(label) and not is_format else tidy(label)] += count
    names: dict[str, str] = {}
    for name in sorted(spellings, key=lambda name: (spellings[name], name), reverse=True):
        names.setdefault(label_key(name), name)
    return tuple(names.values())


def in_class_order(names: Iterable[str]) -> list[str]:
    """Numbers first, by value, and then words by alphabet."""

    def place(name: str) -> tuple[int, float, str]:
        key = label_key(name)
        return (0, float(key.replace(",", ".")), key) if is_number(key) else (1, 0, key)

    return sorted(names, key=place)
