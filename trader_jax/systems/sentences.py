"""Classes or values of texts and text pairs, as in GLUE."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import expit, logit, softmax

from trader_jax.config import DataOptions, PredictConfig, SystemOptions, TaskOptions
from trader_jax.data.embedding import build_embedding
from trader_jax.data.examples import read_labelled, read_texts
from trader_jax.data.groups import related_groups
from trader_jax.data.labels import class_names
from trader_jax.data.linked import Item, Parts
from trader_jax.data.splits import MOST_CLASSES
from trader_jax.data.tokenizer import PAIR_MARK, fingerprint, split_words
from trader_jax.errors import UserError, quoted
from trader_jax.io.foreign.transformer import load_transformer
from trader_jax.io.opening import check_reachable
from trader_jax.models.text_model import TextModel
from trader_jax.networks.rnn import RNNClassifier, architecture_of, init_network
from trader_jax.networks.table import TableModel
from trader_jax.probes.search import class_odds
from trader_jax.stats.baselines import tfidf_features
from trader_jax.stats.scores import pair_scores
from trader_jax.systems.task import Cell, Confidence, Outcomes, Task, replacement_of
from trader_jax.tasks import regression
from trader_jax.tasks.classification import class_loss
from trader_jax.tasks.masked import shown_outputs
from trader_jax.training.corpus import Corpus


def _pretrained(config: SystemOptions, labels: Sequence[str]) -> TextModel:
    name = str(config.model).removeprefix("hf:")
    check_reachable(name)
    model = load_transformer(name, labels=labels, seed=config.seed)
    longest = min(config.max_length, model.tokenizer.max_length)
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, max_length=longest))


def _features(train: Sequence[Item], test: Sequence[Item]) -> tuple:
    known, new = ([row.text.split(PAIR_MARK) for row in rows] for rows in (train, test))
    return tfidf_features(known, new, split_words)


class _Sentences(Task):
    fields = {"both": (0, 1), "text": (0,), "pair": (1,)}  # noqa: RUF012
    epochs = 10

    def read(self, config: DataOptions) -> tuple[Parts, list[str]]:
        """Rows are tied by either of their texts, and in a set of phrases by the text that holds them."""
        data, parts = read_labelled(config), {}
        for split, rows in data.parts.items():
            holders = [rows[group].fingerprint for group in related_groups(rows)]
            parts[split] = [
                Item(
                    row.text,
                    row.label,
                    (row.fingerprint, holder, *map(fingerprint, filter(None, row.text.split(PAIR_MARK)))),
                )
                for row, holder in zip(rows, holders, strict=True)
            ]
        return parts, list(data.notes)

    def predict(self, model: TextModel, config: PredictConfig) -> dict[str, Sequence[Cell]]:
        texts = read_texts(config)
        halves = [text.partition(PAIR_MARK) for text in texts]
        columns: dict[str, Sequence[Cell]] = {"text": [first for first, _, _ in halves]}
        columns |= {"text_pair": [second for _, _, second in halves]} if config.pair_column else {}
        said = model.probabilities(texts)
        if model.is_regression:
            return columns | {"prediction": said[:, 0].tolist()}
        shares = {f"p_{label}": share for label, share in zip(model.labels, said.T.tolist(), strict=True)}
        return columns | {"prediction": [model.labels[number] for number in said.argmax(axis=1)]} | shares


class Classes(_Sentences):
    metric, floor, baseline = "accuracy", "one class for all", "TF-IDF with logistic regression"
    loss = staticmethod(class_loss)

    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel:
        if len(labels := class_names(item.label for item in items)) < 2:
            raise UserError(f"Every training row has the class {quoted(labels)}. Two classes are needed.")
        if len(labels) > MOST_CLASSES:
            raise UserError(f"There are {len(labels):,} classes, and the limit is {MOST_CLASSES:,}.")
        if config.model:
            return _pretrained(config, labels)
        if config.pair_column:
            raise UserError("Text pairs need a transformer. Name one with --model.")
        tokenizer, table, *_ = build_embedding(
            config.vectors, [item.text for item in items], config.max_length, config.seed
        )
        network = init_network(architecture_of(config, table.shape[1], len(labels)), jax.random.key(config.seed))
        return TextModel(RNNClassifier(table, network), tokenizer, labels)

    def _labels(self, model: TextModel, rows: Sequence[Item]) -> np.ndarray:
        return np.array(model.classes([row.label for row in rows]))

    def corpus(self, model: TextModel, rows: Sequence[Item]) -> Corpus:
        return super().corpus(model, rows).relabelled(self._labels(model, rows))

    def outcomes(
        self, model: TextModel, members: Sequence[TableModel], rows: Sequence[Item], corpus: Corpus, beam: int
    ) -> Outcomes:
        shares = [softmax(shown_outputs(member, replacement_of(model), corpus), axis=-1) for member in members]
        return np.stack([corpus.labels, np.mean(shares, axis=0).argmax(axis=-1)], axis=1)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return pair_scores(outcomes[:, 0], outcomes[:, 1])

    def _simple(self, train: Sequence[Item], labels: np.ndarray, test: Sequence[Item]) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        known, new = _features(train, test)
        return LogisticRegression(C=10, max_iter=300).fit(known, labels).predict(new)

    def references(self, model: TextModel, train: Sequence[Item], test: Sequence[Item]) -> tuple[Outcomes, Outcomes]:
        known, wanted = self._labels(model, train), self._labels(model, test)
        constant = max(np.unique(known), key=lambda label: pair_scores(known, np.full_like(known, label))[self.metric])
        answers = np.full_like(wanted, constant), self._simple(train, known, test)
        return np.stack([wanted, answers[0]], axis=1), np.stack([wanted, answers[1]], axis=1)

    def confidence(self, model: TextModel, rows: Sequence[Item], corpus: Corpus, config: TaskOptions) -> Confidence:
        said = shown_outputs(model.classifier, replacement_of(model), corpus).argmax(axis=-1)
        judge, names = jax.tree_util.Partial(class_odds, model.scorer()), [model.labels[label] for label in said]
        return Confidence(judge, corpus.relabelled(said), logit(config.threshold), "probability", names, expit)


class Values(_Sentences):
    metric, floor, baseline = "spearman", "one value for all", "TF-IDF with ridge regression"
    loss = staticmethod(regression.squared_error)

    def new_model(self, config: SystemOptions, items: list[Item]) -> TextModel:
        if not config.model:
            raise UserError("--system=regressor fine-tunes a transformer. Name one with --model.")
        model = _pretrained(config, ("value",))
        # Starting at the mean spares the steps that it would take to get there.
        head = model.classifier.head  # type: ignore[attr-defined]
        if head.bias is not None:
            head.bias[...] += _values(items).mean()
        return model

    def corpus(self, model: TextModel, rows: Sequence[Item]) -> Corpus:
        return super().corpus(model, rows).relabelled(_values(rows))

    def outcomes(
        self, model: TextModel, members: Sequence[TableModel], rows: Sequence[Item], corpus: Corpus, beam: int
    ) -> Outcomes:
        values = [shown_outputs(member, replacement_of(model), corpus)[:, 0] for member in members]
        return np.stack([corpus.labels, np.mean(values, axis=0)], axis=1)

    def metrics(self, outcomes: Outcomes) -> dict[str, float]:
        return regression.correlations(outcomes)

    def references(self, model: TextModel, train: Sequence[Item], test: Sequence[Item]) -> tuple[Outcomes, Outcomes]:
        from sklearn.linear_model import Ridge

        (known, new), wanted = _features(train, test), _values(test)
        simple = Ridge().fit(known, _values(train)).predict(new)
        return np.stack([wanted, np.zeros_like(wanted)], axis=1), np.stack([wanted, simple], axis=1)

    def confidence(self, model: TextModel, rows: Sequence[Item], corpus: Corpus, config: TaskOptions) -> Confidence:
        values = shown_outputs(model.classifier, replacement_of(model), corpus)[:, 0]
        tolerance = config.tolerance or 0.25 * float(values.std())
        judge, meaning = (
            jax.tree_util.Partial(regression.closeness, model.scorer()),
            "distance from the full text's value",
        )
        return Confidence(judge, corpus.relabelled(values), -tolerance, meaning, [f"{v:.3g}" for v in values], abs)


def _values(rows: Sequence[Item]) -> np.ndarray:
    def number(label: str) -> float:
        try:
            value = float(label)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise UserError(f"The model gives a number, and the label {label!r} is none.")
        return value

    return np.array([number(row.label) for row in rows], np.float32)
