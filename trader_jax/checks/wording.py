# TEMP: the whole file.
from trader_jax.checks.word_index import WordIndex, words_of  # noqa: F401
