"""The known word that an unknown one probably stands for."""

import string
from collections.abc import Mapping

# A shorter word has too many neighbours, and a longer string is no word.
SHORTEST, LONGEST = 4, 30


def nearest_spelling(word: str, index: Mapping[str, int]) -> int | None:
    """The id of a word that is one slip away, or else of the longest one that it begins with. A lower id wins a tie."""
    if not (SHORTEST <= len(word) <= LONGEST and word.isalpha()):
        return None
    cuts, letters = [(word[:place], word[place:]) for place in range(1, len(word))], {*string.ascii_lowercase, *word}
    likeliest_first = (
        [start + end[1] + end[0] + end[2:] for start, end in cuts[:-1]],
        [start + end[1:] for start, end in cuts] + [start + letter + end for start, end in cuts for letter in letters],
        *([word[:size]] for size in range(len(word) - 2, max(SHORTEST, len(word) // 2) - 1, -1)),
        [start + letter + end[1:] for start, end in cuts for letter in letters],
    )
    for spellings in likeliest_first:
        if known := [index[spelling] for spelling in spellings if spelling in index]:
            return min(known)
    return None
