"""`Problem`: all that a repair method is given. It holds no test row."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from trader_jax.config.repair import MethodOptions
from trader_jax.data.batching import batch_widths, scan_widths
from trader_jax.data.corpus import Corpus
from trader_jax.models.networks.rnn import Architecture, recurrent_layers
from trader_jax.models.networks.table import TableModel
from trader_jax.runtime.checkpointer import NO_CHECKPOINTS, Checkpointer
from trader_jax.runtime.progress import Progress, silent
from trader_jax.training.plain import Table, TrainingData
from trader_jax.training.schedule import Schedule
from trader_jax.training.trainer import Trainer, training_widths


@dataclasses.dataclass(frozen=True, eq=False)
class StartingPoint:
    """The network that a repair starts from: one that the user gave, or the shape of an RNN that is still untrained.

    Attributes:
        architecture: The shape of the RNN. None for any other kind of network.
        table: The word vectors that training starts from.
        network: The user's trained network, if there is one.
        keeps_weights: Whether methods must continue from the weights of `network`. Otherwise they build a new RNN.
        pretrained: Whether it was pre-trained on other text, and so needs a low learning rate.
        unsupervised_table: If `table` was trained on the labels (`--vectors=adversarial`), the table before that.
    """

    architecture: Architecture | None
    table: Table
    network: TableModel | None = None
    keeps_weights: bool = False
    pretrained: bool = False
    unsupervised_table: Table | None = None

    @classmethod
    def of(cls, network: TableModel, *, imported: bool = False, pretrained: bool = False) -> Self:
        """Starts from a trained network. Only an RNN that this package trained may be replaced by a new one."""
        layers = recurrent_layers(network)
        return cls(
            architecture=None if layers is None else layers.architecture,
            table=np.asarray(network.table[...]),
            network=network,
            keeps_weights=imported or layers is None,
            pretrained=pretrained,
        )

    @property
    def is_rnn(self) -> bool:
        return self.architecture is not None

    @property
    def rnn_architecture(self) -> Architecture:
        assert self.architecture is not None, "Only an RNN can be built anew."
        return self.architecture


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A network to improve, the rows to do it with, and the user's settings.

    Attributes:
        holds_out_validation: Whether no method may train on the validation rows, even though it builds a new RNN.
        validation_repeats: If set, the final model learns the validation rows too, so many times each.
        cache: Results that all methods share, such as those of `repairs.baseline`. A copy starts without any.
    """

    start: StartingPoint
    data: TrainingData
    options: MethodOptions
    progress: Progress = silent
    checkpointer: Checkpointer = NO_CHECKPOINTS
    holds_out_validation: bool = False
    validation_repeats: int | None = None
    cache: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.options.training, len(self.data.train), self.start.table.shape[1], self.start.pretrained)

    @functools.cached_property
    def trainer(self) -> Trainer:
        """One trainer for all methods, so that they share compiled programs."""
        if self.start.network is None:
            widths = scan_widths(self.data.lengths)
        else:
            widths = training_widths(self.start.network, self.data.lengths)
        return Trainer(
            self.options.training.batch_size,
            widths,
            self.data.validation,
            self.data.link,
            progress=self.progress,
            checkpointer=self.checkpointer,
        )

    @functools.cached_property
    def search_trainer(self) -> Trainer:
        """The trainer of methods that train many RNNs. It pads less, which is worth its longer compilation there."""
        if not self.start.is_rnn:
            return self.trainer
        widths = batch_widths(self.data.lengths, self.options.training.batch_size)
        return dataclasses.replace(self.trainer, widths=widths)

    @property
    def refits(self) -> bool:
        """Whether the final models are trained again with the validation rows added.

        The model before the repair and the one after it must see the same rows. So a given model rules this out,
        unless a remedy for wrong labels asks for it.
        """
        return bool(self.validation_repeats) or (self.start.network is None and not self.holds_out_validation)

    @property
    def final_rows(self) -> Corpus:
        """The rows that the final models are trained on."""
        return self.data.all_rows if self.refits else self.data.train

    def with_edited_texts(self, table: Table, train: Corpus, validation: Corpus) -> Self:
        """The same problem on other texts and vectors. Where an RNN may be built anew, the given one is dropped."""
        network = None
        if self.start.keeps_weights:
            assert self.start.network is not None
            network = self.start.network.with_table(table)
        return dataclasses.replace(
            self,
            start=dataclasses.replace(self.start, table=table, network=network, unsupervised_table=None),
            data=dataclasses.replace(self.data, train=train, validation=validation),
            holds_out_validation=not self.refits,
        )
