"""Duplicate bug reports with HINDBR or DWEN."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data.columns import named_column
from trader_jax.data.dataset import Dataset, Reading
from trader_jax.data.groups import connected
from trader_jax.data.table import Source, Table
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.models.building import Built, ModelSpec
from trader_jax.models.model import Model
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.building import cells, new_system, rows_of, shuffled, tables_to_predict
from trader_jax.papers.overinterpretation.code import code_tokens
from trader_jax.papers.overinterpretation.sentences import BenchmarkClasses
from trader_jax.reference.baselines import nearest_texts, pair_cosines
from trader_jax.training.tasks.labelling import beside
from trader_jax.training.tasks.task import Outcomes, Predictions

LABELS = ("distinct", "duplicate")
# What is known when a report is filed. `status` and `resolution` would give the answer away, and are never read.
FIELDS = ("product", "component", "version", "priority", "severity")
SUMMARY_TOKENS, FIELD_TOKENS = 20, 8
# Each training duplicate stands beside so many different wrong partners.
TRAINING_ROUNDS = 8
SHORTLIST = 5
# HINDBR's authors score on so many distinct pairs for each duplicate one.
DISTINCT_PER_DUPLICATE = 4


def _reports(table: Table, columns: ColumnOptions) -> Iterator[tuple[str, str]]:
    """Each report's id and its three parts."""
    summaries = cells(table, columns.text_column, ("summary", "title"), "text")
    descriptions = cells(table, columns.pair_column, ("description", "body"), "pair")
    known = {field: table.columns[name] for field in FIELDS if (name := named_column(table, None, field))}
    for row, number in enumerate(cells(table, None, ("id", "bug_id", "issue_id", "key"), "id")):
        values = ((field, value.lower().split()) for field, own in known.items() for value in own[row].split(";"))
        fields = " ".join(f"{field}={'_'.join(words)}" for field, words in values if words)
        yield number.strip(), PAIR_MARK.join([summaries[row], descriptions[row], fields])


def _prose(parts: Sequence[str]) -> str:
    return " ".join(parts[:2])[:5000]


class Duplicates(BenchmarkClasses):
    """A row is one report, and an example a pair of them. A report's links are its text, its id and those it names."""

    baseline = "TF-IDF cosine"
    fields = {"text": (0, 1, 3, 4), "summary": (0, 3), "description": (1, 4), "fields": (2, 5)}  # noqa: RUF012
    usual_columns = ("id", "summary", "description", "duplicate_of")
    epochs = 3

    def __init__(self, system: str):
        super().__init__()
        self.system = system

    def dataset(self, source: Source, columns: ColumnOptions) -> Dataset:
        rows = []
        for split, table in ((split, table) for split, tables in source.tables.items() for table in tables):
            named = [cells(table, columns.label_column, ("duplicate_of", "dup_id"), "label")]
            named += [list(table.columns[name]) for name in [named_column(table, None, "duplicated_by")] if name]
            for row, ((number, text), *others) in enumerate(zip(_reports(table, columns), *named, strict=True)):
                ids = [number, *re.findall(r"[^\s,;'\"\[\]]+", " ".join(others))]
                links = [_prose(text.split(PAIR_MARK)), *(f"id {each.removesuffix('.0')}" for each in ids if each)]
                rows.append((text, split, row, list(map(fingerprint, links))))
        texts, splits, row_ids, all_links = zip(*rows, strict=True)
        reading = Reading(columns.text_column or "summary", columns.label_column or "duplicate_of", notes=source.notes)
        return Dataset.of(texts, splits=splits, links=all_links, row_ids=np.array(row_ids), reading=reading)

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        """As many distinct pairs as duplicate ones. Both are made of the same reports, so none tells by itself."""
        reports, chains = shuffled(rows, seed), defaultdict(list)
        for row, chain in enumerate(connected(reports.links[:, 1:])):
            chains[chain].append(row)
        random, groups = np.random.default_rng(seed), connected(reports.links)
        twins = [pair for chain in chains.values() for pair in itertools.pairwise(chain)]
        if len({groups[first] for first, _ in twins}) < 2:
            raise UserError("A split has under two groups of duplicate reports. Check the ids and --label_column.")
        pairs = []
        for first, second in twins * (TRAINING_ROUNDS if training else 1):
            while groups[other := twins[random.integers(len(twins))][1]] == groups[first]:
                pass
            pairs += [(first, second, LABELS[1]), (first, other, LABELS[0])]
        pairs = [pairs[number] for number in random.permutation(len(pairs))]
        texts = [reports.texts[first] + PAIR_MARK + reports.texts[second] for first, second, _ in pairs]
        return Dataset.of(texts, [label for _, _, label in pairs])

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        """Also accuracy and F1 at the authors' ratio, for which each distinct pair counts several times."""
        counts = np.where(outcomes[:, 0] == self.positive, 1, DISTINCT_PER_DUPLICATE)
        skewed = super().metrics(outcomes.repeat(counts, axis=0))
        return super().metrics(outcomes) | {f"{name}_at_1_to_4": skewed[name] for name in ("accuracy", "f1")}

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> Built:
        slots = (SUMMARY_TOKENS, model_spec.shape.max_length, FIELD_TOKENS) * 2
        return new_system(self.system, model_spec, train, slots, LABELS)

    def baseline_outcomes(self, model: TextModel, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import LogisticRegression

        pairs = [text.split(PAIR_MARK) for text in (*train.texts, *test.texts)]
        cosines = pair_cosines([(_prose(parts), _prose(parts[3:])) for parts in pairs], len(train), code_tokens)[
            :, None
        ]
        linear = LogisticRegression(C=1e4).fit(cosines[: len(train)], self.targets(model, train))
        return beside(self.targets(model, test), linear.predict(cosines[len(train) :]))

    def predict(self, model: Model, source: Source, columns: ColumnOptions, beam: int) -> Predictions:
        """For each report, the likeliest duplicate among the few others that are nearest by TF-IDF."""
        tables = tables_to_predict(source)
        reports = [report for table in tables for report in _reports(table, columns)]
        if len(reports) < 2:
            raise UserError("Finding duplicates needs two reports or more.")
        ids, texts = zip(*reports, strict=True)
        prose = [_prose(text.split(PAIR_MARK)) for text in texts]
        nearest = nearest_texts(prose, prose, code_tokens, SHORTLIST + 1)
        others = np.array([near[near != row][: nearest.shape[1] - 1] for row, near in enumerate(nearest)])
        pairs = (texts[row] + PAIR_MARK + texts[other] for row, near in enumerate(others) for other in near)
        shares = model.probabilities(pairs)[:, 1].reshape(others.shape)
        found: dict[str, Sequence[str | float]] = {
            "id": ids,
            "text": [text.split(PAIR_MARK)[0] for text in texts],
            "prediction": [ids[near[best]] for near, best in zip(others, shares.argmax(axis=1), strict=True)],
            "p_duplicate": shares.max(axis=1).tolist(),
        }
        return Predictions(rows_of(tables, texts), found)
