"""The CPU time and peak memory of `inspect` on a 24 MB CSV, and of its refusal of a table with too many rows.

python benchmarks/reading.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROWS = 200_000
WORDS = 50_000


def write_reviews(path: Path) -> None:
    """Made-up words, whose frequencies follow Zipf's law as a language's do."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(random.choice(letters, random.integers(2, 9))) for _ in range(WORDS)], object)
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    with path.open("w") as file:
        file.write("text,label\n")
        for row in range(ROWS):
            chosen = np.searchsorted(shares, random.random(random.integers(12, 28)) * shares[-1])
            file.write(f"{' '.join(words[chosen])},{('neg', 'pos')[row % 2]}\n")


def write_too_many(path: Path) -> None:
    with path.open("w") as file:
        file.write("text,label\none,1\n")
        file.writelines("bad,0\ngood,1\n" * 100_000 for _ in range(100))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for write in (write_reviews, write_too_many):
            write(path := Path(folder, "data.csv"))
            command = [sys.executable, "-m", "trader_jax", "inspect", f"--data={path}"]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            print(
                f"{path.stat().st_size / 1e6:.0f} MB: exit {os.waitstatus_to_exitcode(status)}, "
                f"{usage.ru_utime + usage.ru_stime:.1f} CPU-seconds, {usage.ru_maxrss / 1024:.0f} MiB at the peak"
            )


if __name__ == "__main__":
    main()
