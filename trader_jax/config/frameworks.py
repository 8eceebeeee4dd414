"""Settings for moving models from and to other frameworks."""

import dataclasses

from trader_jax.config.base import Config, WorkOptions, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportConfig(WorkOptions):
    weights: str = option("", "A .safetensors, .pt or .keras file.", required=True)
    labels: tuple[str, ...] = option((), "The classes, in the order of the model's outputs.", required=True)
    vocab: str | None = option(None, "The tokens by id: one a line, or JSON. Not needed with a tokenizer.json.")
    tokenizer: str = option("whitespace", "'whitespace', 'builtin', or the path of a tokenizer.json.")
    lowercase: bool = option(False, "Lower-case texts before the whitespace tokenizer.")
    unknown: str | None = option(None, "The token for unknown words, or 'skip'. By default <unk> or the like.")
    max_length: int | None = option(None, "Tokens kept from the start of a text.", at_least=1)
    padding: str | None = option(
        None, "Where a model that reads its padding has it.", choices=("left", "right", "none")
    )
    pooling: str | None = option(None, "What the head reads. By default 'last'.", choices=("last", "mean", "max"))
    activation: str = option("tanh", "A PyTorch nn.RNN's nonlinearity.", choices=("tanh", "relu"))
    table_name: str | None = option(None, "The embedding's tensor, if shapes cannot tell.")
    verify: str | None = option(None, "A table of texts with your own model's predictions, to check the import.")
    encoding: str = option("utf-8", "The encoding of --vocab and --verify.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(Config):
    model: str = option("", "A saved model's folder.", required=True)
    format: str = option(
        "", "What to write.", required=True, choices=("torch", "keras", "transformers", "word2vec", "glove")
    )
    out: str = option("", "The file to write. For transformers, a new folder.", required=True)
