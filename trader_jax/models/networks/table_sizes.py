"""Rounds the size of an RNN's embedding table up, so that models of other vocabularies share compiled programs."""

from typing import TypeVar

import numpy as np

from trader_jax.models.networks.table import TableModel

Network = TypeVar("Network", bound=TableModel)

MIN_ROWS = 4096
# A larger table takes too long to copy. It comes from a file of vectors, and so seldom changes its size.
MAX_ROWS = 65_536


def with_rounded_table(network: Network) -> Network:
    """An RNN with rows of zeros added, up to a power of two. Any other network may read its whole table, and stays.

    JAX compiles a program for each shape and keeps it, so a process would grow with each model that it trains.
    The result is only for unmasked texts, since the mean of its table is another.
    """
    rows = max(MIN_ROWS, 1 << (network.words - 1).bit_length())
    if network.as_rnn() is None or rows == network.words or rows > MAX_ROWS:
        return network
    return network.with_table(np.pad(np.asarray(network.table[...]), ((0, rows - network.words), (0, 0))))
