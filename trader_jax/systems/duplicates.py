"""Duplicate bug reports with HINDBR or DWEN."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from trader_jax.config import DataOptions, PredictConfig, SystemOptions, TableOptions
from trader_jax.data.columns import named_column
from trader_jax.data.examples import read_tables
from trader_jax.data.linked import Item, Parts, linked_groups
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.io.tables.formats import Table
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.code import code_tokens
from trader_jax.stats.baselines import nearest_texts, pair_cosines
from trader_jax.systems.building import cells, new_system, tables_to_predict
from trader_jax.systems.sentences import Classes
from trader_jax.systems.task import Cell

LABELS = ("distinct", "duplicate")
# What is known when a report is filed. `status` and `resolution` would give the answer away, and are never read.
FIELDS = ("product", "component", "version", "priority", "severity")
SUMMARY_TOKENS, FIELD_TOKENS = 20, 8
# Each training duplicate stands beside so many different wrong partners.
TRAINING_ROUNDS = 8
SHORTLIST = 5
_USUAL = ("id", "summary", "description", "duplicate_of")


def _reports(table: Table, config: TableOptions) -> Iterator[tuple[str, str]]:
    """Each report's id and its three parts."""
    summaries = cells(table, config.text_column, ("summary", "title"), "text")
    descriptions = cells(table, config.pair_column, ("description", "body"), "pair")
    known = {field: table.columns[name] for field in FIELDS if (name := named_column(table, None, field))}
    for row, number in enumerate(cells(table, None, ("id", "bug_id", "issue_id", "key"), "id")):
        values = ((field, value.lower().split()) for field, own in known.items() for value in own[row].split(";"))
        fields = " ".join(f"{field}={'_'.join(words)}" for field, words in values if words)
        yield number.strip(), PAIR_MARK.join([summaries[row], descriptions[row], fields])


def _prose(parts: Sequence[str]) -> str:
    return " ".join(parts[:2])[:5000]


class Duplicates(Classes):
    baseline = "TF-IDF cosine"
    fields = {"text": (0, 1, 3, 4), "summary": (0, 3), "description": (1, 4), "fields": (2, 5)}  # noqa: RUF012
    epochs = 3

    def read(self, config: DataOptions) -> tuple[Parts, list[str]]:
        """An item is one report. Its first key is its text, and the others are its own id and those it links to."""
        parts: Parts = {}
        for split, tables in read_tables(config, _USUAL).items():
            for table in tables:
                links = [cells(table, config.label_column, ("duplicate_of", "dup_id"), "label")]
                links += [list(table.columns[name]) for name in [named_column(table, None, "duplicated_by")] if name]
                for (number, text), *linked in zip(_reports(table, config), *links, strict=True):
                    ids = (
                        re.sub(r"\.0$", "", each)
                        for each in [number, *re.findall(r"[^\s,;'\"\[\]]+", " ".join(linked))]
                    )
                    keys = [
                        fingerprint(_prose(text.split(PAIR_MARK))),
                        *(fingerprint(f"id {each}") for each in ids if each),
                    ]
                    parts.setdefault(split, []).append(Item(text, "", tuple(keys)))
        return parts, []

    def rows(self, items: list[Item], seed: int, training: bool = False) -> list[Item]:
        """As many distinct pairs as duplicate ones. Both are made of the same reports, so none tells by itself."""
        chains = defaultdict(list)
        for row, chain in enumerate(linked_groups([item._replace(keys=item.keys[1:]) for item in items])):
            chains[chain].append(row)
        random, groups = np.random.default_rng(seed), linked_groups(items)
        twins = [pair for chain in chains.values() for pair in itertools.pairwise(chain)]
        if len({groups[first] for first, _ in twins}) < 2:
            raise UserError("A split has under two groups of duplicate reports. Check the ids and --label_column.")
        pairs = []
        for first, second in twins * (TRAINING_ROUNDS if training else 1):
            while groups[other := twins[random.integers(len(twins))][1]] == groups[first]:
                pass
            pairs += [(first, second, LABELS[1]), (first, other, LABELS[0])]
        return [
            Item(items[first].text + PAIR_MARK + items[second].text, label, items[first].keys + items[second].keys)
            for first, second, label in (pairs[number] for number in random.permutation(len(pairs)))
        ]

    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel:
        return new_system(config, items, (SUMMARY_TOKENS, config.max_length, FIELD_TOKENS) * 2, LABELS)

    def _simple(self, train: Sequence[Item], labels: np.ndarray, test: Sequence[Item]) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        parts = [row.text.split(PAIR_MARK) for row in (*train, *test)]
        cosines = pair_cosines([(_prose(own), _prose(own[3:])) for own in parts], len(train), code_tokens)[:, None]
        return LogisticRegression(C=1e4).fit(cosines[: len(train)], labels).predict(cosines[len(train) :])

    def predict(self, model: TextModel, config: PredictConfig) -> dict[str, Sequence[Cell]]:
        """For each report, the likeliest duplicate among the few others that are nearest by TF-IDF."""
        reports = [report for table in tables_to_predict(config, _USUAL) for report in _reports(table, config)]
        if len(reports) < 2:
            raise UserError("Finding duplicates needs two reports or more.")
        prose = [_prose(text.split(PAIR_MARK)) for _, text in reports]
        nearest = nearest_texts(prose, prose, code_tokens, SHORTLIST + 1)
        others = np.array([own[own != row][: nearest.shape[1] - 1] for row, own in enumerate(nearest)])
        pairs = (reports[row][1] + PAIR_MARK + reports[other][1] for row, own in enumerate(others) for other in own)
        shares = model.probabilities(pairs)[:, 1].reshape(others.shape)
        return {
            "id": [number for number, _ in reports],
            "text": [text.split(PAIR_MARK)[0] for _, text in reports],
            "prediction": [reports[own[best]][0] for own, best in zip(others, shares.argmax(axis=1), strict=True)],
            "p_duplicate": shares.max(axis=1).tolist(),
        }
