"""Detecting duplicate bug reports, with HINDBR or DWEN."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from trader_jax.config.data import ColumnOptions
from trader_jax.data.columns import named_column
from trader_jax.data.dataset import Dataset, ReadSummary
from trader_jax.data.groups import connected
from trader_jax.data.table import SplitTables, Table
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint
from trader_jax.errors import UserError
from trader_jax.models.building import ModelSpec, NewModel
from trader_jax.models.model import Model
from trader_jax.papers.overinterpretation.building import new_system
from trader_jax.papers.overinterpretation.code import code_tokens
from trader_jax.papers.overinterpretation.tables import column_cells, prediction_rows, shuffled, tables_to_predict
from trader_jax.papers.overinterpretation.tasks.glue import GlueBaselines, GlueTask
from trader_jax.reference.baselines import nearest_texts, pair_cosines
from trader_jax.training.tasks.scoring import stack_outcomes
from trader_jax.training.tasks.task import TASKS, Outcomes, Predictions, TaskIO, TrainingRecipe
from trader_jax.training.tasks.text_classification import ClassifierBaselines

LABELS = ("distinct", "duplicate")
# What is known when a report is filed. `status` and `resolution` would leak the label, and are never read.
FIELDS = ("product", "component", "version", "priority", "severity")
SUMMARY_TOKENS = 20
FIELD_TOKENS = 8
# In training, each duplicate pair is repeated this often, each time with a new negative pair.
TRAINING_ROUNDS = 8
# `predict` scores this many of a report's nearest neighbours by TF-IDF.
SHORTLIST = 5
# The ratio of distinct to duplicate pairs on which HINDBR's authors score.
DISTINCT_PER_DUPLICATE = 4


class DuplicatesTask(GlueTask):
    """Classifies a pair of reports. Its six parts are the summary, description and fields of each report."""

    fields = {"text": (0, 1, 3, 4), "summary": (0, 3), "description": (1, 4), "fields": (2, 5)}  # noqa: RUF012
    masks_whole_row = False

    def __init__(self, system: str):
        super().__init__()
        self.system = system

    @property
    def io(self) -> TaskIO:
        return DuplicatesIO(self)

    @property
    def recipe(self) -> TrainingRecipe:
        return DuplicatesRecipe(self)

    @property
    def baselines(self) -> ClassifierBaselines:
        return DuplicatesBaselines(self)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        """Adds accuracy and F1 at the authors' class ratio, for which each distinct pair counts several times."""
        repeats = np.where(outcomes[:, 0] == self.positive_class, 1, DISTINCT_PER_DUPLICATE)
        reweighted = super().metrics(outcomes.repeat(repeats, axis=0))
        return super().metrics(outcomes) | {f"{name}_at_1_to_4": reweighted[name] for name in ("accuracy", "f1")}


TASKS.add("hindbr", functools.partial(DuplicatesTask, "hindbr"))
TASKS.add("dwen", functools.partial(DuplicatesTask, "dwen"))


class DuplicatesIO(TaskIO):
    """A row is one report, and an example is a pair of reports.

    A row's links are the hashes of its prose, of its id and of the ids of its duplicates, in this order.
    """

    usual_columns = ("id", "summary", "description", "duplicate_of")

    def dataset(self, source: SplitTables, columns: ColumnOptions) -> Dataset:
        rows = []
        for split, tables in source.tables.items():
            for table in tables:
                id_columns = [column_cells(table, columns.label_column, ("duplicate_of", "dup_id"), "label")]
                if name := named_column(table, None, "duplicated_by"):
                    id_columns.append(list(table.columns[name]))
                for row, (report_id, text) in enumerate(_reports(table, columns)):
                    duplicate_ids = re.findall(r"[^\s,;'\"\[\]]+", " ".join(column[row] for column in id_columns))
                    links = [_prose(text.split(PAIR_MARK))]
                    links += [f"id {value.removesuffix('.0')}" for value in [report_id, *duplicate_ids] if value]
                    rows.append((text, split, row, list(map(fingerprint, links))))
        texts, splits, row_ids, all_links = zip(*rows, strict=True)
        reading = ReadSummary(
            columns.text_column or "summary", columns.label_column or "duplicate_of", notes=source.notes
        )
        return Dataset.of(texts, splits=splits, links=all_links, row_ids=np.array(row_ids), reading=reading)

    def examples(self, rows: Dataset, seed: int, training: bool = False) -> Dataset:
        """As many distinct pairs as duplicate ones. Both use the same reports, so no single report leaks the label."""
        reports = shuffled(rows, seed)
        clusters = defaultdict(list)
        for row, cluster in enumerate(connected(reports.links[:, 1:])):
            clusters[cluster].append(row)
        duplicates = [pair for cluster in clusters.values() for pair in itertools.pairwise(cluster)]
        # A group also joins reports with equal text, which must not be called distinct.
        groups = connected(reports.links)
        if len({groups[first] for first, _ in duplicates}) < 2:
            raise UserError("A split has under two groups of duplicate reports. Check the ids and --label_column.")
        rng = np.random.default_rng(seed)
        pairs = []
        for first, second in duplicates * (TRAINING_ROUNDS if training else 1):
            negative = first
            while groups[negative] == groups[first]:
                _, negative = duplicates[rng.integers(len(duplicates))]
            pairs += [(first, second, "duplicate"), (first, negative, "distinct")]
        pairs = [pairs[index] for index in rng.permutation(len(pairs))]
        texts = [reports.texts[first] + PAIR_MARK + reports.texts[second] for first, second, _ in pairs]
        return Dataset.of(texts, [label for _, _, label in pairs])

    def predict(self, model: Model, source: SplitTables, columns: ColumnOptions, beam: int) -> Predictions:
        """For each report, the likeliest duplicate among its nearest neighbours by TF-IDF."""
        tables = tables_to_predict(source)
        reports = [report for table in tables for report in _reports(table, columns)]
        if len(reports) < 2:
            raise UserError("Finding duplicates needs two reports or more.")
        ids, texts = zip(*reports, strict=True)
        prose = [_prose(text.split(PAIR_MARK)) for text in texts]
        nearest = nearest_texts(prose, prose, code_tokens, SHORTLIST + 1)
        # A report is no candidate for itself.
        candidates = np.array([near[near != row][: nearest.shape[1] - 1] for row, near in enumerate(nearest)])
        pairs = (texts[row] + PAIR_MARK + texts[other] for row, near in enumerate(candidates) for other in near)
        probabilities = model.probabilities(pairs)[:, 1].reshape(candidates.shape)
        best = candidates[np.arange(len(texts)), probabilities.argmax(axis=1)]
        output: dict[str, Sequence[str | float]] = {
            "id": ids,
            "text": [text.split(PAIR_MARK)[0] for text in texts],
            "prediction": [ids[row] for row in best],
            "p_duplicate": probabilities.max(axis=1).tolist(),
        }
        return Predictions(prediction_rows(tables, texts), output)


class DuplicatesRecipe(TrainingRecipe):
    task: DuplicatesTask
    epochs = 3

    @property
    def optional_flags(self) -> tuple[str, ...]:
        return ("published",)

    def new_model(self, model_spec: ModelSpec, train: Dataset) -> NewModel:
        slots = (SUMMARY_TOKENS, model_spec.shape.max_length, FIELD_TOKENS) * 2
        return new_system(self.task.system, model_spec, train, slots, LABELS)


class DuplicatesBaselines(GlueBaselines):
    baseline_name = "TF-IDF cosine"

    def baseline_outcomes(self, model: Model, train: Dataset, test: Dataset) -> Outcomes:
        from sklearn.linear_model import LogisticRegression

        pairs = []
        for text in (*train.texts, *test.texts):
            parts = text.split(PAIR_MARK)
            pairs.append((_prose(parts[:3]), _prose(parts[3:])))
        cosines = pair_cosines(pairs, len(train), code_tokens)[:, None]
        linear = LogisticRegression(C=1e4).fit(cosines[: len(train)], self.task.targets(model, train))
        return stack_outcomes(self.task.targets(model, test), linear.predict(cosines[len(train) :]))


def _reports(table: Table, columns: ColumnOptions) -> Iterator[tuple[str, str]]:
    """Each report's id, and its summary, description and `field=value` words joined by `PAIR_MARK`."""
    summaries = column_cells(table, columns.text_column, ("summary", "title"), "text")
    descriptions = column_cells(table, columns.pair_column, ("description", "body"), "pair")
    field_columns = {field: table.columns[name] for field in FIELDS if (name := named_column(table, None, field))}
    for row, report_id in enumerate(column_cells(table, None, ("id", "bug_id", "issue_id", "key"), "id")):
        field_words = []
        for field, column in field_columns.items():
            for value in column[row].split(";"):
                if words := value.lower().split():
                    field_words.append(f"{field}={'_'.join(words)}")
        yield report_id.strip(), PAIR_MARK.join([summaries[row], descriptions[row], " ".join(field_words)])


def _prose(parts: Sequence[str]) -> str:
    """The start of a report's summary and description."""
    return " ".join(parts[:2])[:5000]
