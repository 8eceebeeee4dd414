"""From a user's network to a `WrappedModel`. Each step is tried against the network's own answers."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from trader_jax.errors import UserError
from trader_jax.models.label_order import match_labels
from trader_jax.models.model import Model
from trader_jax.models.wrap.adapter import Adapter, Plan, Weights, full_precision
from trader_jax.models.wrap.encoder import learn_encoder, sample_texts
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.fallback import network_as_function
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Classes, Head
from trader_jax.models.wrap.head_search import learn_head
from trader_jax.models.wrap.layout import stacked
from trader_jax.models.wrap.model import WrappedModel
from trader_jax.models.wrap.network import WrappedNetwork
from trader_jax.models.wrap.outputs import Output
from trader_jax.models.wrap.runner import Runner
from trader_jax.models.wrap.tokens import EncodeTokenizer, make_tokenizer

WIDEST_KERNEL = 12
_NOT_ONE_TABLE = "its words do not reach it through one embedding layer alone"
_READS_PADDING = "its answer depends on its padding, and encode pads to the longest text of a batch"


def classes_for(own: tuple[str, ...], labels: tuple[str, ...] | None, multi_label: bool) -> Classes:
    """`own` are the model's own names for its outputs, and empty if it has none."""
    if own:
        names, order = match_labels(own, labels)
        return Classes(names, multi_label, () if order == sorted(order) else tuple(order))
    if labels is None:
        raise UserError("Name the model's classes in the order of its outputs: wrap(model, labels=['neg', 'pos']).")
    return Classes(labels, multi_label)


def wrap_network(adapter: Adapter, classes: Classes, encode: Encode | None, output: Output | None = None) -> Model:
    """A `WrappedModel` if the network can be run from its word vectors, else a function that says why not."""
    samples = sample_texts(adapter.encoding(encode))
    head, notes = learn_head(adapter, encode, samples, classes, output)
    try:
        return _checked(adapter, head, encode, samples, notes)
    except CannotAdapt as limit:
        model = network_as_function(adapter, adapter.model, encode, head, samples, str(limit))
    return dataclasses.replace(model, origin=model.origin | {"notes": notes + model.origin["notes"]})


def wrap_as_function(adapter: Adapter, classes: Classes, encode: Encode, output: Output | None, reason: str) -> Model:
    """For a network of which it is known beforehand that it cannot be repaired."""
    samples = sample_texts(encode)
    head, _ = learn_head(adapter, encode, samples, classes, output)
    return network_as_function(adapter, adapter.model, encode, head, samples, reason)


def _checked(adapter: Adapter, head: Head, encode: Encode | None, samples: list[str], notes: list[str]) -> WrappedModel:
    def own(texts: list[str]) -> np.ndarray:
        return adapter.probabilities(adapter.model, texts, encode, head)

    if not adapter.agree(own(samples[:1]), own(samples[:1])):
        raise CannotAdapt("its answers are random, even in evaluation mode")
    model = _adapted(adapter, head, encode, samples, notes)
    alone = model.classifier.runner.alone
    texts = samples[1:3] if alone else samples
    expected = np.concatenate([own([text]) for text in texts]) if alone else own(texts)
    try:
        answers = model.probabilities(texts)
    except UserError as error:
        raise CannotAdapt(f"it does not take the batches of trader-jax ({error})") from error
    if not adapter.agree(answers, expected):
        raise CannotAdapt("its answers differ when it is run from its word vectors")
    return model


class _Trial(NamedTuple):
    """The sample texts with random words, under shaken weights: zero biases would hide what padding does."""

    weights: list[np.ndarray]
    vectors: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray

    def take(self, rows: list[int]) -> "_Trial":
        return _Trial(self.weights, self.vectors[rows], self.ids[rows], self.lengths[rows])


def _adapted(adapter: Adapter, head: Head, encode: Encode | None, samples: list[str], notes: list[str]) -> WrappedModel:
    tables = adapter.tables()
    if not tables:
        raise CannotAdapt("it has no embedding layer")
    encoder = learn_encoder(adapter.encoding(encode), samples)
    adapter.set_tolerance(encoder.encode(samples))
    ids, _ = stacked(encoder.rows(samples))
    names = sorted((name for name in tables if len(tables[name]) > ids.max()), key=lambda name: -len(tables[name]))
    failures: list[CannotAdapt] = []
    for name, tagged in itertools.product(names, (False, True)):
        table, pad = tables[name], encoder.layout.pad
        tokenizer = make_tokenizer(encoder, len(table))
        weights = {key: array for key, array in adapter.weights().items() if key != name}
        pad_vector = np.array(table[pad] * (pad >= 0), np.float32)
        plan = Plan(encoder.layout, name, len(table), head.output, tagged)
        widths = (encoder.layout.narrowest, tokenizer.max_length)
        runner = Runner(adapter, plan, head, encode, tuple(samples), tuple(weights), pad_vector, *widths)
        try:
            trial = _passed_trial(runner, tokenizer, samples, weights | {name: table})
            break
        except CannotAdapt as error:  # This may be the wrong table.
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
        head.classes.labels,
        origin={"framework": adapter.framework, "notes": notes},
        thresholds=head.classes.thresholds,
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
    weights = runner.arrays([shaken[name] for name in runner.names], shaken[plan.table])
    trial = _Trial(weights, shaken[plan.table][others], ids, lengths)
    answers = runner.at_width(*trial, width)
    with full_precision():
        expected = plan.output.rows(adapter.answer(adapter.rebuild(shaken), encoded), len(ids))
    if not adapter.agree(answers, expected):
        raise CannotAdapt(_NOT_ONE_TABLE)
    return trial


def _shaken(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = random.standard_normal(array.shape, np.float32)
    return np.asarray(array + 0.1 * (float(array.std()) or 1) * noise, np.float32)


def _attempt(runner: Runner, trial: _Trial, width: int, watch: bool = False) -> Any:
    """The network's answers, or None if it refuses or gives NaN."""
    try:
        answers = runner.at_width(*trial, width, watch)
    except CannotAdapt:
        return None
    return answers if np.isfinite(answers).all() else None


def _with_padding(runner: Runner, trial: _Trial) -> Runner:
    """Finds out whether the answer depends on the batch or on the padding, and so how narrowly a text can be run."""
    adapter, narrowest = runner.adapter, runner.narrowest
    width, is_fixed = max(trial.ids.shape[1], narrowest), narrowest >= runner.widest
    expected = runner.at_width(*trial, width)
    middle, one_word = (trial.take([row] * len(trial.ids)) for row in (2, 3))
    if not adapter.agree(runner.at_width(*middle, width), expected[2]):
        raise CannotAdapt("its answer for a text depends on the other texts of the batch (check batch_first)")
    # A convolution refuses a text that is shorter than its kernel, and a flattened network any other width.
    sizes = range(max(int(trial.lengths[3]), 1), min(width, WIDEST_KERNEL))
    least = next((size for size in sizes if _attempt(runner, one_word, size) is not None), width)
    unpadded = [_attempt(runner, one_word, least), _attempt(runner, middle, max(int(trial.lengths[2]), least))]
    pairs = zip(unpadded, (expected[3], expected[2]), strict=True)
    if least < width and all(answer is not None and adapter.agree(answer, padded) for answer, padded in pairs):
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
    named = runner.named(trial.weights)
    feed = runner.feed(trial.vectors, trial.ids, trial.lengths, width)[1]
    _, states = runner.adapter.evaluate(dataclasses.replace(runner.plan, watch=True), named, feed)
    return dataclasses.replace(runner, state_widths=tuple(state.shape[-1] for state in states))
