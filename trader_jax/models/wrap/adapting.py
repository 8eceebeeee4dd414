"""Builds a `WrappedModel` from a user's network, so that it can be run on word vectors in place of token ids.

Each step is checked against the network's own predictions. An `Adapter` hides the framework (PyTorch, Keras or Flax),
`encode` is the user's function from texts to network inputs, and a `Head` turns its outputs into probabilities.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from trader_jax.errors import UserError
from trader_jax.models.label_order import match_labels
from trader_jax.models.model import Model
from trader_jax.models.wrap.adapter import Adapter, RunSpec, Weights, full_precision
from trader_jax.models.wrap.failures import CannotAdapt
from trader_jax.models.wrap.fallback import network_as_function
from trader_jax.models.wrap.functions import Encode
from trader_jax.models.wrap.head import Head, Output, OutputLabels
from trader_jax.models.wrap.head_search import infer_head
from trader_jax.models.wrap.inputs.encoder import infer_encoder, sample_texts
from trader_jax.models.wrap.inputs.layout import pad_right
from trader_jax.models.wrap.inputs.tokenizer import EncodeTokenizer, make_tokenizer
from trader_jax.models.wrap.model import WrappedModel
from trader_jax.models.wrap.network import WrappedNetwork
from trader_jax.models.wrap.runner import Runner
from trader_jax.models.wrap.token_trace import token_trace

# The search for the shortest input that a network accepts stops at this length.
MAX_KERNEL_SIZE = 12
_NOT_ONE_TABLE = "its words do not reach it through one embedding layer alone"
_READS_PADDING = "its answer depends on its padding, and encode pads to the longest text of a batch"


def classes_for(own: tuple[str, ...], labels: tuple[str, ...] | None, multi_label: bool) -> OutputLabels:
    """Matches the user's `labels` with the model's `own` class names, which may be empty."""
    if own:
        names, order = match_labels(own, labels)
        return OutputLabels(names, multi_label, () if order == sorted(order) else tuple(order))
    if labels is None:
        raise UserError("Name the model's classes in the order of its outputs: wrap(model, labels=['neg', 'pos']).")
    return OutputLabels(labels, multi_label)


def wrap_network(adapter: Adapter, classes: OutputLabels, encode: Encode | None, output: Output | None = None) -> Model:
    """A `WrappedModel` if the network can be run from its word vectors, else a black box with a note on why not."""
    samples = sample_texts(adapter.encoding(encode))
    head, notes = infer_head(adapter, encode, samples, classes, output)
    try:
        return _build_and_verify(adapter, head, encode, samples, notes)
    except CannotAdapt as error:
        model = network_as_function(adapter, adapter.model, encode, head, samples, str(error))
    return dataclasses.replace(model, origin=model.origin | {"notes": notes + model.origin["notes"]})


def wrap_as_function(
    adapter: Adapter, classes: OutputLabels, encode: Encode, output: Output | None, reason: str
) -> Model:
    """Wraps a network as a black box that only predicts. `reason` tells the user why it cannot be trained."""
    samples = sample_texts(encode)
    head, _ = infer_head(adapter, encode, samples, classes, output)
    return network_as_function(adapter, adapter.model, encode, head, samples, reason)


def _build_and_verify(
    adapter: Adapter, head: Head, encode: Encode | None, samples: list[str], notes: list[str]
) -> WrappedModel:
    def own(texts: list[str]) -> np.ndarray:
        return adapter.probabilities(adapter.model, texts, encode, head)

    if not adapter.agree(own(samples[:1]), own(samples[:1])):
        raise CannotAdapt("its answers are random, even in evaluation mode")
    model = _build(adapter, head, encode, samples, notes)
    unbatched = model.classifier.runner.unbatched
    texts = samples[1:3] if unbatched else samples
    expected = np.concatenate([own([text]) for text in texts]) if unbatched else own(texts)
    try:
        answers = model.probabilities(texts)
    except UserError as error:
        raise CannotAdapt(f"it does not take the batches of trader-jax ({error})") from error
    if not adapter.agree(answers, expected):
        raise CannotAdapt("its answers differ when it is run from its word vectors")
    return model


class _ProbeBatch(NamedTuple):
    """The sample texts with random embeddings. The weights are perturbed, as zero biases would hide padding."""

    weights: list[np.ndarray]
    vectors: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray

    def take(self, rows: list[int]) -> "_ProbeBatch":
        return _ProbeBatch(self.weights, self.vectors[rows], self.ids[rows], self.lengths[rows])


def _build(adapter: Adapter, head: Head, encode: Encode | None, samples: list[str], notes: list[str]) -> WrappedModel:
    """Tries each embedding table, largest first, until one explains the network's predictions."""
    tables = adapter.tables()
    if not tables:
        raise CannotAdapt("it has no embedding layer")
    encoder = infer_encoder(adapter.encoding(encode), samples)
    adapter.set_tolerance(encoder.encode(samples))
    ids, _ = pad_right(encoder.rows(samples))
    large_enough = [name for name, table in tables.items() if len(table) > ids.max()]
    names = sorted(large_enough, key=lambda name: -len(tables[name]))
    failures: list[CannotAdapt] = []
    for name, positions_as_ids in itertools.product(names, (False, True)):
        table = tables[name]
        pad = encoder.layout.pad
        tokenizer = make_tokenizer(encoder, len(table))
        weights = {key: array for key, array in adapter.weights().items() if key != name}
        pad_vector = np.array(table[pad] if pad >= 0 else np.zeros_like(table[pad]), np.float32)
        spec = RunSpec(encoder.layout, name, len(table), head.output, positions_as_ids)
        widths = (encoder.layout.min_width, tokenizer.max_length)
        runner = Runner(adapter, spec, head, encode, tuple(samples), tuple(weights), pad_vector, *widths)
        try:
            probe = _verify_embedding_table(runner, tokenizer, samples, weights | {name: table})
            break
        except CannotAdapt as error:  # This may be the wrong table.
            failures.append(error)
    else:
        raise failures[0] if failures else CannotAdapt(_NOT_ONE_TABLE)
    runner = _probe_padding(runner, probe)
    runner = _probe_empty_texts(runner, probe)
    runner = _probe_states(runner, probe)
    if runner.unbatched:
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


def _verify_embedding_table(
    runner: Runner, tokenizer: EncodeTokenizer, samples: list[str], arrays: Weights
) -> _ProbeBatch:
    """Checks that the network reads its tokens through this table alone.

    Given one text's ids and another's embeddings, it has to predict what the user's network does for the other text.
    """
    adapter = runner.adapter
    spec = runner.spec
    layout = runner.spec.layout
    random = np.random.default_rng(0)
    perturbed = {name: _perturbed(array, random) for name, array in arrays.items()}
    if layout.pad >= 0:
        perturbed[spec.table][layout.pad] = runner.pad_vector
    ids, lengths = pad_right(tokenizer.encoder.rows(samples))
    fixed = [layout.pad, *tokenizer.encoder.specials]
    # A network may special-case the unknown token, so it is replaced only if it makes up most of the sample.
    if tokenizer.unknown is not None and (ids[0] == tokenizer.unknown).mean() < 0.8:
        fixed.append(tokenizer.unknown)
    random_ids = random.choice(np.setdiff1d(np.arange(spec.words), fixed), ids.shape)
    other_ids = np.where(np.isin(ids, fixed), ids, random_ids)
    if (other_ids == ids)[0, : lengths[0]].all():
        raise CannotAdapt("encode gives no tokens for any sample text, so it cannot be tried out")
    width = max(ids.shape[1], layout.min_width)
    padded = layout.pad_batch(other_ids, lengths, width)
    encoded = layout.join(layout.columns(padded), adapter.convert)
    weights = runner.arrays([perturbed[name] for name in runner.names], perturbed[spec.table])
    probe = _ProbeBatch(weights, perturbed[spec.table][other_ids], ids, lengths)
    answers = runner.at_width(*probe, width)
    with full_precision():
        expected = spec.output.rows(adapter.answer(adapter.rebuild(perturbed), encoded), len(ids))
    if not adapter.agree(answers, expected):
        raise CannotAdapt(_NOT_ONE_TABLE)
    return probe


def _perturbed(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = random.standard_normal(array.shape, np.float32)
    return np.asarray(array + 0.1 * (float(array.std()) or 1) * noise, np.float32)


def _try_run(runner: Runner, probe: _ProbeBatch, width: int, with_states: bool = False) -> Any:
    """The network's answers, or None if it refuses or gives NaN."""
    try:
        answers = runner.at_width(*probe, width, with_states)
    except CannotAdapt:
        return None
    return answers if np.isfinite(answers).all() else None


def _probe_padding(runner: Runner, probe: _ProbeBatch) -> Runner:
    """Finds out whether predictions depend on the batch or the padding, and so how little padding is needed."""
    adapter = runner.adapter
    min_width = runner.min_width
    width = max(probe.ids.shape[1], min_width)
    is_fixed = min_width >= runner.max_width
    expected = runner.at_width(*probe, width)
    # Of the sample texts, row 2 has a medium length and row 3 is a single word.
    middle = probe.take([2] * len(probe.ids))
    one_word = probe.take([3] * len(probe.ids))
    if not adapter.agree(runner.at_width(*middle, width), expected[2]):
        raise CannotAdapt("its answer for a text depends on the other texts of the batch (check batch_first)")
    # A convolution refuses a text that is shorter than its kernel, and a flattened network any other width.
    sizes = range(max(int(probe.lengths[3]), 1), min(width, MAX_KERNEL_SIZE))
    shortest_width = next((size for size in sizes if _try_run(runner, one_word, size) is not None), width)
    unpadded = [
        _try_run(runner, one_word, shortest_width),
        _try_run(runner, middle, max(int(probe.lengths[2]), shortest_width)),
    ]
    pairs = zip(unpadded, (expected[3], expected[2]), strict=True)
    if shortest_width < width and all(answer is not None and adapter.agree(answer, padded) for answer, padded in pairs):
        return dataclasses.replace(runner, min_width=shortest_width)
    if is_fixed:
        return runner
    if adapter.traceable:
        raise CannotAdapt(f"{_READS_PADDING} (mask the padding, or pad to a fixed length)")
    return dataclasses.replace(runner, min_width=max(min_width, shortest_width), unbatched=True)


def _probe_empty_texts(runner: Runner, probe: _ProbeBatch) -> Runner:
    """Finds out whether the network accepts a text of no tokens."""
    width = max(probe.ids.shape[1], runner.min_width) if runner.adapter.traceable else runner.min_width
    answers = _try_run(runner, probe._replace(lengths=np.zeros_like(probe.lengths)), width)
    return dataclasses.replace(runner, accepts_empty=answers is not None)


def _probe_states(runner: Runner, probe: _ProbeBatch) -> Runner:
    """Finds out whether the network's states can be recorded, and their widths."""
    width = max(probe.ids.shape[1], runner.min_width)
    if _try_run(runner, probe, width, with_states=True) is None:
        return runner
    named = runner.named(probe.weights)
    feed = runner.feed(probe.vectors, probe.ids, probe.lengths, width)[1]
    _, states = runner.adapter.evaluate(dataclasses.replace(runner.spec, with_states=True), named, feed)
    runner = dataclasses.replace(runner, state_widths=tuple(state.shape[-1] for state in states))
    return dataclasses.replace(runner, traces_tokens=_traces_tokens(runner, probe))


def _traces_tokens(runner: Runner, probe: _ProbeBatch) -> bool:
    if runner.adapter.traceable or not runner.state_widths:
        return False
    try:
        return all(np.isfinite(part).all() for part in token_trace(runner, *probe))
    except CannotAdapt:
        return False
