"""What checks cost in one process: over a loop of them, and for a transformer as an object and as a folder.

python benchmarks/repeated_checks.py loop --data=$TRADER_DATA/banking77/train.jsonl.gz
python benchmarks/repeated_checks.py object --data=$TRADER_DATA/banking77/train.jsonl.gz

The loop reads /proc, and so needs Linux.
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import pandas as pd

import trader_jax as tj
from trader_jax.reference.encoder import DEFAULT_ENCODER

RUNS = 8


def loop(rows: pd.DataFrame) -> None:
    """Each check trains a model of its own, on other rows with another vocabulary."""
    for seed in range(RUNS):
        tj.check(data=rows.sample(600, random_state=seed), steps=100, encoder="none")
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 >> 20
        maps = len(Path("/proc/self/maps").read_text().splitlines())
        print(f"After check {seed + 1}: {resident} MiB, {maps} memory maps", flush=True)


def as_object(rows: pd.DataFrame) -> None:
    """MiniLM is fine-tuned briefly, and checked without an encoder so that only its own passes count."""
    import transformers

    train, held_out = rows[:300], rows[300:400]
    with tempfile.TemporaryDirectory() as scratch:
        tuned = tj.train(train, model=DEFAULT_ENCODER, steps=40)
        tj.run("export", model=tuned, format="transformers", out=f"{scratch}/tuned")
        network = transformers.AutoModelForSequenceClassification.from_pretrained(f"{scratch}/tuned")
        tokenizer = transformers.AutoTokenizer.from_pretrained(f"{scratch}/tuned")
        models = {"folder": lambda: f"{scratch}/tuned", "object": lambda: tj.wrap(network, encode=tokenizer)}
        for name, model in models.items():
            start = time.process_time()
            checked = tj.check(model(), train, validation_data=held_out, encoder="none")
            causes = [cause["kind"] for cause in checked["causes"]]
            print(f"{name}: {time.process_time() - start:.0f} CPU-seconds, {causes}", flush=True)


def main() -> None:
    parts = {"loop": loop, "object": as_object}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", required=True, help="A JSON Lines file with the columns text and label.")
    arguments = parser.parse_args()
    rows = pd.read_json(arguments.data, lines=True)[["text", "label"]]
    rows = rows[rows.label.isin(rows.label.value_counts().index[:10])]
    parts[arguments.part](rows.sample(frac=1, random_state=0))


if __name__ == "__main__":
    main()
