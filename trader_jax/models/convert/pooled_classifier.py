"""A sentence encoder with a linear head, as a transformers model.

No class of transformers pools in this way, so an exported folder carries a copy of this file. It needs only PyTorch
and transformers.
"""

from typing import Any

import torch
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class PooledConfig(PretrainedConfig):
    """`body` holds the encoder's settings. `pooling` is `mean`, `max`, `first` or `last`."""

    model_type = "pooled_classifier"

    def __init__(self, body: dict | None = None, pooling: str = "mean", unit_length: bool = False, **settings: Any):
        self.body = body
        self.pooling = pooling
        self.unit_length = unit_length
        super().__init__(**settings)


class PooledForSequenceClassification(PreTrainedModel):
    config_class = PooledConfig

    def __init__(self, config: Any):
        super().__init__(config)
        self.body = AutoModel.from_config(AutoConfig.for_model(**config.body))
        self.body.pooler = None
        self.classifier = torch.nn.Linear(self.body.config.hidden_size, config.num_labels)
        self.post_init()

    def get_input_embeddings(self) -> torch.nn.Module:
        return self.body.get_input_embeddings()

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        **options: Any,
    ) -> SequenceClassifierOutput:
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        states = self.body(input_ids, attention_mask=real, **segments).last_hidden_state
        logits = self.classifier(self._pool(states, real))
        loss = None if labels is None else self._loss(logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)  # type: ignore[arg-type]

    def _pool(self, states: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        if self.config.pooling == "mean":
            pooled = (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)
        elif self.config.pooling == "max":
            pooled = states.masked_fill(real[..., None] == 0, -torch.inf).amax(1)
        else:
            places = real.argmax(1) if self.config.pooling == "first" else real.cumsum(1).argmax(1)
            pooled = states[torch.arange(len(states)), places]
        if self.config.unit_length:
            return torch.nn.functional.normalize(pooled, dim=-1) * pooled.shape[-1] ** 0.5
        return pooled

    def _loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.config.problem_type == "regression":
            return torch.nn.functional.mse_loss(logits, labels.view_as(logits).to(logits.dtype))
        if self.config.problem_type == "multi_label_classification":
            return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
        return torch.nn.functional.cross_entropy(logits, labels)
