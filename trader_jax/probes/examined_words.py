"""Chooses which words of a text an explanation examines.

Words that the model truncates are left out. If more than `MAX_WORDS` remain, only the highest-scoring passages stay. A
`Search` is a generator that yields texts and is sent the model's outputs for them (see `driver.py`).
"""

import bisect
from collections.abc import Callable

import numpy as np
import regex
from jaxtyping import Float, Int

from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.models.model import Ability, Classified, Model
from trader_jax.probes.driver import Search
from trader_jax.probes.word_masks import WordMask, mask_of

# A search examines at most this many words of a text.
MAX_WORDS = 1000
# A longer text is cut into this many passages. The best tenth stays, and that is repeated until few enough words do.
PASSAGES = 200
# A black-box model (a prediction function) is assumed to read at least this many words.
MIN_WORDS_READ = 16


def words_read(model: Model, text: str) -> WordMask:
    """False for the words that the model's tokenizer cuts off a text, or off each part of a pair."""
    starts = [start for start, _ in word_spans(text)]
    parts = np.searchsorted([mark.start() for mark in regex.finditer(PAIR_MARK, text)], starts)
    read = np.ones(len(starts), bool)
    seen = model.words(text)

    def cut_end(positions: np.ndarray) -> bool:
        """Marks as unread the last of these words that make no difference to the tokens. False if there is none."""

        def is_enough(count: int) -> bool:
            return model.words(rewrite(text, read & ~mask_of(positions[count:], len(read)))) == seen

        if not is_enough(len(positions) - 1):
            return False
        # Doubling before bisecting keeps the texts that are tokenized about as short as the part that is read.
        enough = 1
        while enough < len(positions) and not is_enough(enough):
            enough *= 2
        needed = bisect.bisect_left(range(min(enough, len(positions))), True, key=is_enough)
        read[positions[needed:]] = False
        return True

    for part in np.unique(parts):
        positions = np.flatnonzero(parts == part)
        if cut_end(positions) or not model.can(Ability.VECTORS):
            continue
        # Some tokenizers truncate on the left.
        if model.require_network(Ability.VECTORS).tokenizer.is_truncated(text):
            cut_end(positions[::-1])
    return read


def find_words_read(model: Model, text: str) -> Search[WordMask]:
    """Like `words_read`, but also infers from a black-box model's outputs where it truncates the text."""
    read = words_read(model, text)
    count = len(read)
    black_box = model.black_box
    if black_box is None or black_box.cache.is_random or count <= MIN_WORDS_READ or not read.all():
        return read
    if not model.can(Ability.CONFIDENCE):
        # Most words leave a label unchanged, whether they are read or not.
        return read
    positions = np.arange(count)
    # Truncation shows as a last word that changes nothing, in a text whose first few words give another output.
    answers = yield [text, rewrite(text, positions < count - 1), rewrite(text, positions < MIN_WORDS_READ - 1)]
    if not _same(answers, 0, 1) or _same(answers, 0, 2):
        return read
    whole = answers.take([0])
    too_few = MIN_WORDS_READ - 1
    enough = count - 1
    while enough - too_few > 1:
        middle = min((enough + too_few) // 2, 2 * too_few)
        answer = yield [rewrite(text, positions < middle)]
        if _same(Classified.concatenate([whole, answer]), 0, 1):
            enough = middle
        else:
            too_few = middle
    # The rest may be read but irrelevant. It counts as truncated only if it changes the output on its own, but not
    # when it follows meaningless text as long as the first part.
    start = word_spans(text)[enough][0]
    filler = regex.sub(r"\w", "q", text[:start])
    rest = text[start:]
    answers = yield [filler, filler + rest, rewrite(text, np.zeros(count, bool)), rewrite(text, positions >= enough)]
    return positions < enough if _same(answers, 0, 1) and not _same(answers, 2, 3) else read


def _same(answers: Classified, first: int, second: int) -> bool:
    """Whether two outputs are equal, also in log-odds, which still move when the probabilities round to 0 and 1."""
    odds = answers.log_odds(int(answers.top_labels()[first]))
    same_odds = np.isclose(odds[first], odds[second], rtol=0, atol=1e-5)
    return bool(same_odds and np.allclose(answers.probabilities[first], answers.probabilities[second], 0, 1e-6))


def top_passages(
    text: str, words: WordMask, score: Callable[[Classified], Float[np.ndarray, " texts"]]
) -> Search[WordMask]:
    """At most `MAX_WORDS` of these words: the passages that `score` highest when each stands alone.

    All the passages together are about as long as the text, so the cost grows only in step with its length.
    """
    positions = np.flatnonzero(words)
    spans = word_spans(text)
    while len(positions) > MAX_WORDS:
        passages = np.array_split(positions, PASSAGES)
        answers = yield [_passage(text, spans, passage) for passage in passages]
        ranked = np.argsort(-score(answers), kind="stable")
        fitting = np.cumsum([len(passages[number]) for number in ranked]) <= max(MAX_WORDS, len(positions) // 10)
        positions = np.sort(np.concatenate([passages[number] for number in ranked[fitting]]))
    return mask_of(positions, len(words))


def _passage(text: str, spans: list[tuple[int, int]], positions: Int[np.ndarray, " some"]) -> str:
    """Only these words, each in its own part of a pair. Unlike `rewrite`, it takes no time for the other words."""
    pieces: list[str] = []
    end = 0
    for run in np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1):
        start = spans[run[0]][0]
        skipped_marks = text.count(PAIR_MARK, end, start)
        if skipped_marks:
            pieces.append(PAIR_MARK * skipped_marks)
        elif pieces:
            pieces.append(" ")
        end = spans[run[-1]][1]
        pieces.append(text[start:end])
    return "".join(pieces) + PAIR_MARK * text.count(PAIR_MARK, end)
