"""The repair methods on networks that are not our RNNs, and on multi-label data."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_trees_close, random_corpus, random_model, same_bits, whole
from sklearn.metrics import f1_score

from trader_jax import Corpus, UserError, config
from trader_jax.config.base import select
from trader_jax.config.repair import MethodOptions
from trader_jax.models.inference import outputs, predictions
from trader_jax.models.networks.table import TableModel, keep_all, real_tokens
from trader_jax.models.networks.transformer import Transformer, TransformerConfig
from trader_jax.repairs.baseline import retrain_plainly
from trader_jax.repairs.methods import METHODS
from trader_jax.repairs.preparation import tune_thresholds
from trader_jax.repairs.problem import Problem, StartingPoint
from trader_jax.training.loop import TrainingRun
from trader_jax.training.losses.token_teacher import fit_token_teacher
from trader_jax.training.losses.whole_text import kept_tokens
from trader_jax.training.plain import TrainingData
from trader_jax.training.step import Optimizer
from trader_jax.training.tasks.losses import CrossEntropy, Sigmoid, Softmax
from trader_jax.training.trainer import Trainer

KEY = jax.random.key(0)
OPTIONS = select(
    config.RepairConfig(steps=100, regulation_steps=100, candidates=2, learning_rate=0.01, resamples=0), MethodOptions
)


class Bag(TableModel):
    """A network without states, which looks at its ids and sees its padding."""

    def __init__(self, words=60, dim=12):
        random = np.random.default_rng(0)
        self.table = nnx.Param(jnp.asarray(random.normal(0, 0.3, (words, dim)), "f"))
        self.head = nnx.Param(jnp.asarray(random.normal(size=(dim, 2)), "f"))

    def read(self, vectors, ids, lengths, drop=keep_all):
        weights = jnp.where(real_tokens(lengths, ids.shape[1]), 1 + ids % 3, 0.01)
        return drop((vectors * weights[..., None]).sum(axis=1) / 8, 0) @ self.head[...]


def learnable(count, seed):
    """The class is whether words 30 to 32 occur. Compaction renumbers every word."""
    corpus = random_corpus(count, seed, longest=8, shortest=5)
    return Corpus.from_texts(
        (corpus[row] + 30 for row in range(count)), [corpus[row].min() < 3 for row in range(count)]
    )


def problem_of(model, **facts):
    return Problem(
        StartingPoint.of(model, imported=True, **facts), TrainingData(learnable(300, 0), learnable(120, 1)), OPTIONS
    )


def accuracy(model):
    test = learnable(200, 2)
    return np.mean(predictions(model, test) == test.labels)


def only_the_table_differs(first, second):
    return same_bits(first.with_table(second.table[...]), second) and not same_bits(first.table, second.table)


@pytest.fixture(scope="module")
def transformer():
    random = np.random.default_rng(0)
    plan = TransformerConfig(
        "bert", 12, 1, 2, 16, "relu", 1e-5, "classification", 2, positions=16, segments=2, separator=40
    )
    model = Transformer(plan, 60, lambda name, shape: random.normal("scale" in name, 0.3, shape).astype("f"))
    return problem_of(model, pretrained=True)


def test_training_on_a_compacted_table_is_exact_for_a_network_that_reads_its_ids():
    corpus = learnable(100, 0)
    trial = TrainingRun(Bag(), CrossEntropy(), Optimizer(0.01, 0.01), corpus, KEY, 30)
    compacted, full = (Trainer(8, (8,), compact_table=compact).fit([trial])[0].params for compact in (True, False))
    assert_trees_close(compacted, full)


@pytest.mark.parametrize("name", ["trader", "trader_artifact", "all_dims", "finetune", "table_only"])
def test_a_network_without_states_changes_in_one_tensor(name):
    problem = problem_of(Bag())
    repaired = METHODS[name](problem)
    assert only_the_table_differs(problem.start.network, repaired.model) and accuracy(repaired.model) > 0.8 > accuracy(
        Bag()
    )
    assert ("cannot give its states" in (repaired.details.note or "")) == name.startswith("trader")


@pytest.mark.parametrize("name", ["random_dims", "distilled_faulty"])
def test_a_method_that_needs_the_diagnosis_says_why_it_cannot_run(name):
    with pytest.raises(UserError, match="cannot give its states"):
        METHODS[name](problem_of(Bag()))


@pytest.mark.parametrize("name", ["auto", "rs_weights"])
def test_other_methods_train_all_of_a_network_without_states(name):
    repaired = METHODS[name](problem_of(Bag()))
    assert accuracy(repaired.model) > 0.8 and not same_bits(repaired.model.head, Bag().head)


def test_trader_perturbs_a_transformers_inputs_and_changes_its_table_alone(transformer):
    real, drawn = (METHODS[name](transformer) for name in ("trader", "random_dims"))
    assert only_the_table_differs(transformer.start.network, real.model) and real.details.note is None
    assert accuracy(real.model) > accuracy(transformer.start.network) + 0.1
    assert max(real.details.faulty) < 12 and real.details.faulty != drawn.details.faulty
    assert [each.dimensions for each in real.details.candidates] == [
        each.dimensions for each in drawn.details.candidates
    ]


@pytest.mark.slow
def test_auto_improves_a_transformer_or_else_keeps_it(transformer):
    repaired = METHODS["auto"](transformer)
    assert [each.method for each in repaired.details.candidates] == ["original", "longer_training"]
    assert accuracy(repaired.model) > 0.8
    agreeing = transformer.data.validation.relabelled(
        predictions(transformer.start.network, transformer.data.validation)
    )
    data = TrainingData(transformer.data.train, agreeing)
    assert METHODS["auto"](dataclasses.replace(transformer, data=data)).model is transformer.start.network


def test_damage_spares_special_tokens_and_one_word_and_takes_whole_words():
    words = [-1, 0, 0, 1, 2, 2, 3, -1]
    batch = whole(Corpus.from_texts([range(8)] * 500, words=[words] * 500), width=10)
    kept = np.asarray(jax.jit(kept_tokens)(batch, KEY, 0.5, 0.6))
    assert kept[:, [0, 7]].all() and not kept[:, 8:].any() and kept[:, 1:7].any(axis=1).all()
    assert (kept[:, 1] == kept[:, 2]).all() and (kept[:, 4] == kept[:, 5]).all() and kept[:, 1:7].mean() < 0.5
    crops = np.asarray(jax.jit(kept_tokens)(batch, KEY, 1.0, 0.0))[:, [1, 3, 4, 6]]
    runs = {tuple(range(first, end)) for first in range(4) for end in range(first + 1, 5)}
    assert {tuple(np.flatnonzero(row)) for row in crops} == runs


def marked(count, seed):
    """Label `n` is whether word `n` occurs."""
    corpus = random_corpus(count, seed, longest=8, shortest=5)
    return corpus.relabelled(np.array([np.isin(range(3), corpus[row]) for row in range(count)]))


def test_a_multi_label_teacher_is_one_two_class_teacher_for_each_label():
    corpus = marked(80, 0)
    table = np.random.default_rng(0).normal(size=(30, 4))
    batch = whole(corpus)

    def answers(labels, classes, link):
        teacher = fit_token_teacher(corpus.relabelled(labels), table, classes)
        return link.soft_targets(teacher.text_logits(batch.ids, batch.word_numbers() >= 0))

    each = [answers(marks, 2, Softmax())[:, 1] for marks in corpus.labels.T]
    np.testing.assert_allclose(answers(corpus.labels, 3, Sigmoid()), np.transpose(each), atol=1e-5)


@pytest.mark.parametrize("name", [pytest.param("auto", marks=pytest.mark.slow), "trader"])
def test_multi_label_repair_learns_every_label(name):
    model = random_model("gru", dim=12, hidden=8)
    test = marked(200, 2)
    options = dataclasses.replace(OPTIONS, training=dataclasses.replace(OPTIONS.training, steps=200))
    data = TrainingData(marked(300, 0), marked(120, 1), Sigmoid())
    problem = Problem(StartingPoint(model.architecture, model.table[...]), data, options)
    repaired = METHODS[name](problem)
    decided = Sigmoid().probabilities(outputs(repaired.model, test)) >= tune_thresholds(problem, repaired)
    assert f1_score(test.labels, decided, average=None).min() > 0.8
    chosen = repaired.details.candidates[repaired.details.chosen] if repaired.details.candidates else None
    assert chosen is None or (chosen.micro_f1 if name == "auto" else chosen.validation_f1) > 0.8


def test_plain_retraining_goes_on_from_a_foreign_models_weights():
    problem = problem_of(Bag())
    retrained = retrain_plainly(problem)
    assert accuracy(retrained.model) > 0.8 and not retrained.used_validation
    assert same_bits(retrained.model.table[1:30], Bag().table[1:30])
