"""From a user's network to a `WrappedModel`. Each step is tried against the network's own answers."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from trader_jax.errors import UserError, brief
from trader_jax.io.wrapping.adapter import Adapter, Plan, Weights, output_rows
from trader_jax.io.wrapping.encoder import learn_encoder, sample_texts
from trader_jax.io.wrapping.functions import Encode, function_model
from trader_jax.io.wrapping.head import Head, learn_head
from trader_jax.io.wrapping.layout import CannotAdapt, stacked
from trader_jax.io.wrapping.model import WrappedModel
from trader_jax.io.wrapping.network import WrappedNetwork
from trader_jax.io.wrapping.runner import Runner
from trader_jax.io.wrapping.tokens import EncodeTokenizer, make_tokenizer
from trader_jax.models.model import Model

WIDEST_KERNEL = 12
_NOT_ONE_TABLE = "its words do not reach it through one embedding layer alone"
_READS_PADDING = "its answer depends on its padding, and encode pads to the longest text of a batch"


def wrap_network(adapter: Adapter, labels: tuple[str, ...] | None, encode: Encode | None, multi_label: bool) -> Model:
    """A `WrappedModel` if the network can be run from its word vectors, else a function with a note of why."""
    if labels is None:
        raise UserError("Name the model's classes in the order of its outputs: wrap(model, labels=['neg', 'pos']).")
    samples = sample_texts(adapter.encoding(encode))
    head, notes = learn_head(adapter, encode, samples, labels, multi_label)

    def own_answers(texts: list[str]) -> np.ndarray:
        rows = output_rows(adapter.answer_texts(adapter.model, texts, encode), head.output, len(texts))
        logits = head.logits(rows.astype(np.float64))
        return logits if head.is_regression else expit(logits) if multi_label else softmax(logits, axis=1)

    try:
        if not _close(own_answers(samples[:1]), own_answers(samples[:1]), adapter):
            raise CannotAdapt("its answers are random, even in evaluation mode")
        model = _adapted(adapter, head, adapter.encoding(encode), samples, notes)
        alone = model.classifier.runner.alone
        texts = samples[1:3] if alone else samples
        expected = np.concatenate([own_answers([text]) for text in texts]) if alone else own_answers(texts)
        if not _close(model.probabilities(texts), expected, adapter):
            raise CannotAdapt("its answers differ when it is run from its word vectors")
        return model
    except Exception as error:  # The user's code may raise anything when it is run in a way that it does not expect.
        reason = str(error) if isinstance(error, CannotAdapt) else f"it raised {type(error).__name__}: {brief(error)}"
    if head.is_regression:
        raise UserError(f"{adapter.name} cannot be wrapped as a regressor, because {reason}.")
    notes.append(
        f"{adapter.name} is run as a function from texts to probabilities, because {reason}. "
        "It can be checked, explained and audited, but not repaired."
    )
    fallback = function_model(own_answers, labels, multi_label, adapter.framework, adapter.model, notes)
    return dataclasses.replace(fallback, batch_size=32 if _can_batch(own_answers, samples, adapter) else 1)


def _close(first: np.ndarray, second: np.ndarray, adapter: Adapter) -> bool:
    return np.allclose(first, second, rtol=adapter.tolerance, atol=adapter.tolerance)


def _can_batch(answers: Callable[[list[str]], np.ndarray], samples: list[str], adapter: Adapter) -> bool:
    texts = [samples[2], samples[0]]
    try:
        return _close(answers(texts), np.concatenate([answers([text]) for text in texts]), adapter)
    except Exception:  # It may want its rows sorted, or take one text only.
        return False


class _Trial(NamedTuple):
    """The sample texts with random words, under shaken weights: zero biases would hide what padding does."""

    weights: list[np.ndarray]
    vectors: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray

    def take(self, rows: list[int]) -> "_Trial":
        return _Trial(self.weights, self.vectors[rows], self.ids[rows], self.lengths[rows])


def _adapted(adapter: Adapter, head: Head, encode: Encode, samples: list[str], notes: list[str]) -> WrappedModel:
    tables = adapter.tables()
    if not tables:
        raise CannotAdapt("it has no embedding layer")
    encoder = learn_encoder(encode, samples)
    ids, _ = stacked(encoder.rows(samples))
    names = sorted((name for name in tables if len(tables[name]) > ids.max()), key=lambda name: -len(tables[name]))
    failures: list[Exception] = []
    for name, tagged in itertools.product(names, (False, True)):
        table, pad = tables[name], encoder.layout.pad
        tokenizer = make_tokenizer(encoder, len(table))
        weights = {key: array for key, array in adapter.weights().items() if key != name}
        pad_vector = np.array(table[pad] * (pad >= 0), np.float32)
        plan = Plan(encoder.layout, name, len(table), head.output, tagged)
        runner = Runner(adapter, plan, head, tuple(weights), pad_vector, encoder.layout.narrowest, tokenizer.max_length)
        try:
            trial = _passed_trial(runner, tokenizer, samples, weights | {name: table})
            break
        except Exception as error:  # A network may raise anything when the wrong table is swapped.
            failures.append(error)
    else:
        raise failures[0] if failures else CannotAdapt(_NOT_ONE_TABLE)
    runner = _with_states(_with_empty_texts(_with_padding(runner, trial), trial), trial)
    if runner.alone:
        notes = [
            *notes,
            f"{adapter.name} gives a text another answer in another batch, because {_READS_PADDING}. Here each text "
            "gets the answer that it has by itself. Mask the padding, or pad to a fixed length.",
        ]
    return WrappedModel(
        WrappedNetwork(runner, weights | {name: table}),
        tokenizer,
        head.labels,
        origin={"framework": adapter.framework, "notes": notes},
        thresholds=(0.5,) * len(head.labels) * head.multi_label,
    )


def _passed_trial(runner: Runner, tokenizer: EncodeTokenizer, samples: list[str], arrays: Weights) -> _Trial:
    """Given one text's ids and another's vectors, the network has to answer as the user's own does for the other."""
    adapter, plan, layout, random = runner.adapter, runner.plan, runner.plan.layout, np.random.default_rng(0)
    shaken = {name: _shaken(array, random) for name, array in arrays.items()}
    if layout.pad >= 0:
        shaken[plan.table][layout.pad] = runner.pad_vector
    ids, lengths = stacked(tokenizer.encoder.rows(samples))
    fixed = [layout.pad, *tokenizer.encoder.specials]
    # A network may treat unknown words apart. They are swapped only where the samples have too few others.
    if tokenizer.unknown is not None and (ids[0] == tokenizer.unknown).mean() < 0.8:
        fixed.append(tokenizer.unknown)
    others = np.where(np.isin(ids, fixed), ids, random.choice(np.setdiff1d(np.arange(plan.words), fixed), ids.shape))
    if (others == ids)[0, : lengths[0]].all():
        raise CannotAdapt("encode gives no tokens for any sample text, so it cannot be tried out")
    width = max(ids.shape[1], layout.narrowest)
    encoded = layout.join(layout.columns(layout.grid(others, lengths, width)), adapter.convert)
    trial = _Trial([shaken[name] for name in runner.names], shaken[plan.table][others], ids, lengths)
    answers = runner.at_width(*trial, width)
    expected = output_rows(adapter.answer(adapter.rebuild(shaken), encoded), plan.output, len(ids))
    if not _close(answers, expected, adapter):
        raise CannotAdapt(_NOT_ONE_TABLE)
    return trial


def _shaken(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = random.standard_normal(array.shape, np.float32)
    return np.asarray(array + 0.1 * (float(array.std()) or 1) * noise, np.float32)


def _attempt(runner: Runner, trial: _Trial, width: int, watch: bool = False) -> Any:
    """The network's answers, or None if it refuses or gives NaN."""
    try:
        answers = runner.at_width(*trial, width, watch)
    except Exception:  # The user's code may raise anything.
        return None
    return answers if np.isfinite(answers).all() else None


def _with_padding(runner: Runner, trial: _Trial) -> Runner:
    """Finds out whether the answer depends on the batch or on the padding, and so how narrowly a text can be run."""
    adapter, narrowest = runner.adapter, runner.narrowest
    width, is_fixed = max(trial.ids.shape[1], narrowest), narrowest >= runner.widest
    expected = runner.at_width(*trial, width)
    middle, one_word = (trial.take([row] * len(trial.ids)) for row in (2, 3))
    if not _close(runner.at_width(*middle, width), expected[2], adapter):
        raise CannotAdapt("its answer for a text depends on the other texts of the batch (check batch_first)")
    # A convolution refuses a text that is shorter than its kernel, and a flattened network any other width.
    sizes = range(max(int(trial.lengths[3]), 1), min(width, WIDEST_KERNEL))
    least = next((size for size in sizes if _attempt(runner, one_word, size) is not None), width)
    unpadded = [_attempt(runner, one_word, least), _attempt(runner, middle, max(int(trial.lengths[2]), least))]
    pairs = zip(unpadded, (expected[3], expected[2]), strict=True)
    if least < width and all(answer is not None and _close(answer, padded, adapter) for answer, padded in pairs):
        return dataclasses.replace(runner, narrowest=least)
    if is_fixed:
        return runner
    if adapter.traceable:
        raise CannotAdapt(f"{_READS_PADDING} (mask the padding, or pad to a fixed length)")
    return dataclasses.replace(runner, narrowest=max(narrowest, least), alone=True)


def _with_empty_texts(runner: Runner, trial: _Trial) -> Runner:
    width = max(trial.ids.shape[1], runner.narrowest) if runner.adapter.traceable else runner.narrowest
    answers = _attempt(runner, trial._replace(lengths=np.zeros_like(trial.lengths)), width)
    return dataclasses.replace(runner, reads_empty=answers is not None)


def _with_states(runner: Runner, trial: _Trial) -> Runner:
    width = max(trial.ids.shape[1], runner.narrowest)
    if _attempt(runner, trial, width, watch=True) is None:
        return runner
    named = dict(zip(runner.names, trial.weights, strict=True))
    feed = runner.feed(trial.vectors, trial.ids, trial.lengths, width)[1]
    _, states = runner.adapter.evaluate(dataclasses.replace(runner.plan, watch=True), named, feed)
    return dataclasses.replace(runner, state_widths=tuple(state.shape[-1] for state in states))
