"""On several hosts, each process reads its share of a `datasets` table, and gets the other rows from its peers."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from trader_jax.data.readers.storing import BATCH_ROWS
from trader_jax.runtime.sharding import gathered

# Rows that a process reads between two exchanges.
SHARE_ROWS = 8 * BATCH_ROWS


def arrow_batches(dataset: Any) -> Iterator[Any]:
    """All the rows, in their order. Every process has to ask, since splits and vocabulary depend on them all."""
    dataset, processes = dataset.with_format("arrow"), jax.process_count()
    if processes == 1 or not hasattr(dataset, "num_rows"):
        yield from dataset.iter(BATCH_ROWS)
        return
    for start in range(0, dataset.num_rows, processes * SHARE_ROWS):
        block = dataset.select(range(start, min(start + processes * SHARE_ROWS, dataset.num_rows)))
        has_share = jax.process_index() < block.num_rows
        yield from _exchanged(
            block.shard(processes, jax.process_index(), contiguous=True)[:] if has_share else block[:0]
        )


def _exchanged(own: Any) -> Iterator[Any]:
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, own.schema) as writer:
        writer.write_table(own)
    data = np.frombuffer(sink.getvalue(), np.uint8)
    # Each size is a program to compile. A stream marks its own end, so the padding is never read.
    size = 1 << int(gathered(np.array([len(data)])).max()).bit_length()
    for theirs in gathered(np.pad(data, (0, size - len(data)))):
        yield pyarrow.ipc.open_stream(theirs.tobytes()).read_all()
