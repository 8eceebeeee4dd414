"""`WrappedModel`: a user's PyTorch, Keras or Flax network and their `encode` function (from texts to inputs).

The network is run on word vectors in place of token ids, so that JAX can train and mask it. `unwrap` returns it as an
object of the user's framework, and `write_weights` saves it in that framework's format.
"""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, quoted
from trader_jax.models.model import Ability, Model
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.confirmation import difference, sample_of
from trader_jax.models.wrap.failures import CannotAdapt, failure_in
from trader_jax.models.wrap.fallback import network_as_function
from trader_jax.models.wrap.head import OutputLabels
from trader_jax.models.wrap.inputs.tokenizer import EncodeTokenizer
from trader_jax.models.wrap.network import WrappedNetwork


@dataclasses.dataclass(frozen=True, eq=False)
class WrappedModel(TextModel):
    """A `TextModel` whose network is the user's, and whose tokenizer is their `encode`."""

    classifier: WrappedNetwork
    tokenizer: EncodeTokenizer

    @property
    def abilities(self) -> frozenset[Ability]:
        # The tokenizer is the user's `encode`, so it cannot be replaced.
        return (super().abilities - {Ability.RETOKENIZING}) | {Ability.FRAMEWORK_WEIGHTS}

    @property
    def user_objects(self) -> list[object]:
        runner = self.classifier.runner
        return [runner.adapter.model, runner.encode, runner.head]

    def unwrap(self) -> Any:
        return self.classifier.runner.adapter.as_given(self.classifier.rebuild())

    def confirmed(self, texts: Sequence[str]) -> Model:
        """This model if it agrees with the user's own network on a sample of `texts`, else a black-box fallback."""
        sample = [text for text in sample_of(texts) if text not in self._confirmed_texts]
        if not sample:
            return self
        runner = self.classifier.runner
        network = self.classifier.rebuild()
        reference = functools.partial(runner.adapter.probabilities, network, encode=runner.encode, head=runner.head)
        # An answer that is 1e-4 off on a real text is rounding, in a deep network or on a long text.
        mismatch = difference(self.probabilities, reference, sample, max(runner.adapter.tolerance, 1e-3))
        if not mismatch:
            self._confirmed_texts.update(sample)
            return self
        if not any(PAIR_MARK in text for text in texts):
            single_segment = self._without_segments()
            if single_segment:
                return single_segment.confirmed(texts)
        reason = f"when it was run from its word vectors {mismatch}"
        function = network_as_function(runner.adapter, network, runner.encode, runner.head, runner.samples, reason)
        return dataclasses.replace(
            function, labels=self.labels, record=self.record, thresholds=self.thresholds, retrain=self.retrain
        )

    def _without_segments(self) -> "WrappedModel | None":
        """The same model with all segment ids at 0, or None if it is that already.

        A text that spells out `[SEP]` has the ids of a pair, but is one segment.
        """
        runner = self.classifier.runner
        layout = runner.spec.layout
        if all(argument.role != "segments" for argument in layout.arguments):
            return None
        arguments = [
            dataclasses.replace(argument, role="zeros") if argument.role == "segments" else argument
            for argument in layout.arguments
        ]
        layout = dataclasses.replace(layout, arguments=tuple(arguments))
        runner = dataclasses.replace(runner, spec=dataclasses.replace(runner.spec, layout=layout))
        encoder = dataclasses.replace(self.tokenizer.encoder, layout=layout)
        return dataclasses.replace(
            self,
            classifier=WrappedNetwork(runner, self.classifier.arrays()),
            tokenizer=dataclasses.replace(self.tokenizer, encoder=encoder),
        )

    @functools.cached_property
    def _confirmed_texts(self) -> set[str]:
        """Not a field, so that a copy with other weights starts without any."""
        return set()

    @property
    def _classes(self) -> OutputLabels:
        return dataclasses.replace(self.classifier.runner.head.classes, labels=self.labels)

    @property
    def output_thresholds(self) -> tuple[float, ...]:
        """The thresholds in the order of the network's own outputs, as an export needs them."""
        return self._classes.in_output_order(self.thresholds)

    def write_weights(self, folder: Path) -> None:
        """Makes the folder, with the weights in the framework's own format, and checks it by loading it again."""
        runner = self.classifier.runner
        adapter = runner.adapter
        folder.mkdir()
        adapter.save(self.classifier.rebuild(), folder, self._classes, self.output_thresholds)
        saved = adapter.reopen(folder)
        arrays = adapter.arrays(saved.network)
        expected = self.classifier.arrays()
        if changed := [
            name for name in expected if not _same_array(arrays.get(name), expected[name], adapter.tolerance)
        ]:
            raise UserError(
                f"{adapter.name} was not saved: loaded again, it has other values for {quoted(changed, 3)}."
            )
        encode = saved.encode or runner.encode
        reference = functools.partial(adapter.probabilities, saved.network, encode=encode, head=runner.head)
        texts = list(runner.samples[1:])
        if mismatch := difference(self.probabilities, reference, texts, max(adapter.tolerance, 1e-3)):
            raise UserError(f"{adapter.name} was not saved: loaded again, {mismatch}.")

    def with_weights(self, folder: Path) -> "WrappedModel":
        """The same model with the weights that `write_weights` left in the folder."""
        runner = self.classifier.runner
        saved = runner.adapter.arrays(runner.adapter.reopen(folder).network)
        current = self.classifier.arrays()
        misshaped = [name for name, weight in current.items() if np.shape(saved.get(name, ())) != weight.shape]
        if misshaped:
            raise UserError(f"The weights in {folder} do not fit {runner.adapter.name}. See {quoted(misshaped)}.")
        return dataclasses.replace(self, classifier=WrappedNetwork(runner, saved))

    def with_order(self, order: Sequence[int]) -> "WrappedModel":
        """The same model, whose label number `n` stands for the network's own output number `order[n]`."""
        runner = self.classifier.runner
        head = dataclasses.replace(runner.head, classes=dataclasses.replace(runner.head.classes, order=tuple(order)))
        network = WrappedNetwork(dataclasses.replace(runner, head=head), self.classifier.arrays())
        return dataclasses.replace(self, classifier=network)

    def _logits(self, texts: list[str]) -> Float[np.ndarray, "texts labels"]:
        try:
            return super()._logits(texts)
        except (jax.errors.JaxRuntimeError, CannotAdapt) as error:
            cause = str(error) if isinstance(error, CannotAdapt) else failure_in(str(error))
            if cause is None:
                raise
            raise UserError(f"{self.classifier.runner.adapter.name} failed on a text: {cause}") from error


def _same_array(saved: np.ndarray | None, expected: np.ndarray, tolerance: float) -> bool:
    """A network in half precision rounds the weights that it is given."""
    if saved is None or saved.shape != expected.shape:
        return False
    return np.allclose(np.asarray(saved, np.float32), expected, tolerance, 1e-6)
