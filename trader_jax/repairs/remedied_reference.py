"""Refits the reference model of the checks on training rows that remedies have changed."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from trader_jax.checks.registry import CheckInputs
from trader_jax.data.record import SplitRecord
from trader_jax.reference.classifier import ReferenceClassifier
from trader_jax.reference.model import ReferenceModel
from trader_jax.repairs.remedies.base import TrainingInputs


@dataclasses.dataclass(frozen=True, eq=False)
class RemediedReference:
    """The reference model of some `TrainingInputs`.

    Attributes:
        model: The fit.
        rows: The feature row of each of the inputs' texts. Repeated texts share one.
        checked: The rows as the checks saw them.
    """

    model: ReferenceModel
    rows: Int[np.ndarray, " texts"]
    checked: CheckInputs

    @classmethod
    def of(cls, checked: CheckInputs, inputs: TrainingInputs, *, ngrams_only: bool = False) -> "RemediedReference":
        """`checked` has a reference of its training rows. With `ngrams_only`, no edited text has to be encoded."""
        reference = checked.reference
        assert reference and checked.train
        given = checked.train.data.texts
        keys = list(zip(inputs.sources.tolist(), inputs.texts, strict=True))
        edited = list(dict.fromkeys(key for key in keys if key[1] != given[key[0]]))
        features = reference.features
        if edited:
            base = features.without_encoder() if ngrams_only else features
            features = base.extended([text for _, text in edited], checked.progress)
        new_rows = {key: len(reference.features) + number for number, key in enumerate(edited)}
        rows = np.array([new_rows.get(key, reference.train_rows[key[0]]) for key in keys])

        model = reference.model
        if ngrams_only or not (np.array_equal(rows, model.rows) and np.array_equal(inputs.targets, model.labels)):
            distinct, first, repeats = np.unique(rows, return_index=True, return_counts=True)
            model = model.refit(
                distinct,
                inputs.targets[first],
                weights=repeats,
                groups=model.groups[inputs.sources[first]],
                features=features,
                ngrams_only=ngrams_only,
                recalibrate=True,
            )
        return cls(model, rows, checked)

    @classmethod
    def unchanged(cls, checked: CheckInputs) -> "RemediedReference":
        """The fit of the checks, on the rows that they saw."""
        assert checked.reference
        return cls(checked.reference.model, checked.reference.train_rows, checked)

    def on_training_rows(self) -> Float[np.ndarray, "texts labels"]:
        """Its probabilities for the inputs' texts, each as if it had not been trained on."""
        return self.model.leave_one_out(self.rows)

    def with_validation_rows(
        self, repeats: int = 1, chosen: Int[np.ndarray, " some"] | slice = slice(None)
    ) -> ReferenceModel:
        """The fit with the `chosen` validation rows added, each counting `repeats` times."""
        assert self.checked.reference
        held_out = self.checked.held_out
        model = self.model
        rows = self.checked.reference.held_out_rows[chosen]
        groups = model.groups.max() + 1 + np.unique(held_out.resampler.groups[chosen], return_inverse=True)[1]
        return model.refit(
            np.concatenate([model.rows, rows]),
            np.concatenate([model.labels, held_out.classes[chosen]]),
            # The training rows are weighted down instead, so that the fit does not get looser.
            weights=np.concatenate([model.weights / repeats, np.ones(len(rows))]),
            groups=np.concatenate([model.groups, groups]),
            recalibrate=True,
        )

    def classifier(self, record: SplitRecord | None = None) -> ReferenceClassifier:
        return ReferenceClassifier.of(self.model, self.checked.model.labels, record or SplitRecord())
