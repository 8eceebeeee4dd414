"""Which words of a text a search has to look at: those that the model reads, and of very many the most telling."""

import bisect
from collections.abc import Callable

import numpy as np
import regex
from jaxtyping import Bool, Float, Int

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.function_model import FunctionModel
from trader_jax.models.model import Classified, Model
from trader_jax.models.text_model import TextModel
from trader_jax.probes.asking import Search, marking

Words = Bool[np.ndarray, " words"]

# A search looks at this many words of a text at most.
MOST_WORDS = 1000
# A longer text is cut into this many passages, of which a tenth stays, until few enough words are left.
PASSAGES = 200
# A function is not suspected of reading fewer words than this.
FEWEST_READ = 16


def words_read(model: Model, text: str) -> Words:
    """False for the words that the model's tokenizer cuts off a text, or off each part of a pair."""
    starts = [start for start, _ in word_spans(text)]
    parts = np.searchsorted([mark.start() for mark in regex.finditer(PAIR_MARK, text)], starts)
    read = np.ones(len(starts), bool)
    seen = model.words(text)

    def cut_end(places: np.ndarray) -> bool:
        def is_enough(count: int) -> bool:
            return model.words(rewrite(text, read & ~marking([places[count:]], len(read))[0])) == seen

        if not is_enough(len(places) - 1):
            return False
        # Doubling first keeps the tries about as short as what is read.
        enough = next(count for count in (2**power for power in range(64)) if count >= len(places) or is_enough(count))
        read[places[bisect.bisect_left(range(min(enough, len(places))), True, key=is_enough) :]] = False
        return True

    for part in np.unique(parts):
        places = np.flatnonzero(parts == part)
        if not cut_end(places) and isinstance(model, TextModel) and model.tokenizer.is_truncated(text):
            cut_end(places[::-1])
    return read


def find_words_read(model: Model, text: str) -> Search[Words]:
    """Like `words_read`, but also finds from a function's answers where it stops reading."""
    read = words_read(model, text)
    count = len(read)
    if not isinstance(model, FunctionModel) or model.cache.is_random or count <= FEWEST_READ or not read.all():
        return read
    places = np.arange(count)
    answers = yield [text, rewrite(text, places < count - 1), rewrite(text, places < FEWEST_READ - 1)]
    if not _same(answers, 0, 1) or _same(answers, 0, 2):
        return read
    whole = answers.take([0])
    too_few = FEWEST_READ - 1
    enough = count - 1
    while enough - too_few > 1:
        middle = min((enough + too_few) // 2, 2 * too_few)
        answer = yield [rewrite(text, places < middle)]
        if _same(Classified.concatenate([whole, answer]), 0, 1):
            enough = middle
        else:
            too_few = middle
    # The rest is unread if it counts when it stands first, and not after as much filler.
    start = word_spans(text)[enough][0]
    filler = regex.sub(r"\w", "q", text[:start])
    rest = text[start:]
    answers = yield [filler, filler + rest, rewrite(text, np.zeros(count, bool)), rewrite(text, places >= enough)]
    return places < enough if _same(answers, 0, 1) and not _same(answers, 2, 3) else read


def _same(answers: Classified, first: int, second: int) -> bool:
    """Compared by log-odds, which still move when the probabilities round to 0 and 1."""
    odds = answers.log_odds(int(answers.top_labels()[first]))
    same_odds = np.isclose(odds[first], odds[second], rtol=0, atol=1e-5)
    return bool(same_odds and np.allclose(answers.probabilities[first], answers.probabilities[second], 0, 1e-6))


def most_telling(text: str, words: Words, score: Callable[[Classified], Float[np.ndarray, " texts"]]) -> Search[Words]:
    """At most `MOST_WORDS` of these words: the passages that `score` highest when each stands alone.

    All the passages together are about as long as the text, so the cost grows only in step with its length.
    """
    places = np.flatnonzero(words)
    spans = word_spans(text)
    while len(places) > MOST_WORDS:
        passages = np.array_split(places, PASSAGES)
        answers = yield [_passage(text, spans, passage) for passage in passages]
        ranked = np.argsort(-score(answers), kind="stable")
        fitting = np.cumsum([len(passages[number]) for number in ranked]) <= max(MOST_WORDS, len(places) // 10)
        places = np.sort(np.concatenate([passages[number] for number in ranked[fitting]]))
    return marking([places], len(words))[0]


def _passage(text: str, spans: list[tuple[int, int]], places: Int[np.ndarray, " some"]) -> str:
    """Only these words, each in its own part of a pair. Unlike `rewrite`, it takes no time for the other words."""
    pieces: list[str] = []
    end = 0
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
        start = spans[run[0]][0]
        pieces.append(PAIR_MARK * text.count(PAIR_MARK, end, start) or (" " if pieces else ""))
        end = spans[run[-1]][1]
        pieces.append(text[start:end])
    return "".join(pieces) + PAIR_MARK * text.count(PAIR_MARK, end)
