"""`export`: writes a model for PyTorch, Keras or transformers, or its embedding table as a file of word vectors."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import save_file

from trader_jax.commands.decline_rules import rule_from_repair
from trader_jax.commands.job import Job
from trader_jax.commands.result import Result
from trader_jax.config.commands import ExportConfig
from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.errors import UserError, counted
from trader_jax.models.convert.keras import to_keras
from trader_jax.models.convert.pytorch import to_pytorch
from trader_jax.models.convert.transformer_export import add_to_config, finish_folder, write_transformers
from trader_jax.models.declining import DeclineRule, DecliningModel
from trader_jax.models.model import Ability
from trader_jax.models.networks.rnn import RNNClassifier
from trader_jax.models.text_model import TextModel
from trader_jax.models.wrap.huggingface.native import has_transformers
from trader_jax.runtime.files import replacing, write_text
from trader_jax.storage.workdir import check_output

_TOLERANCE = 1e-3


def run_export(job: Job[ExportConfig]) -> Result:
    config = job.config
    out = check_output(config.out, *job.file_names("model"), folder=config.format == "transformers")
    model, rule = _network_and_rule(job)
    notes = []
    if config.format == "keras" and out.suffix != ".keras":
        raise UserError("Keras only loads a file whose name ends in .keras. Change --out.")
    needs_vocabulary = config.format == "torch" and not model.origin
    vocabulary = check_output(f"{out}.vocab.json", *job.file_names("model")) if needs_vocabulary else None
    needs_rule_file = rule and config.format in ("torch", "keras")
    rule_file = check_output(f"{out}.decline.json", *job.file_names("model")) if needs_rule_file else None
    with replacing(out) as path:
        if config.format in ("word2vec", "glove"):
            notes += _write_vectors(model, path, header=config.format == "word2vec")
        elif model.can(Ability.FRAMEWORK_WEIGHTS):
            notes += _write_wrapped(model, config.format, path)
        elif config.format == "transformers":
            notes += write_transformers(model, path)
            _check_in_transformers(model, path)
        elif config.format == "keras":
            to_keras(_rnn(model), model.origin, path)
        else:
            _write_state_dict(to_pytorch(_rnn(model), model.origin), path)
        if vocabulary:
            write_text(vocabulary, json.dumps(model.tokenizer.vocabulary))
            notes.append(f"The modules are called embedding, rnn and head. The tokens, by id, are in {vocabulary}.")
        if rule and rule_file:
            write_text(rule_file, json.dumps(dataclasses.asdict(rule), indent=2))
            notes.append(_how_to_decline(rule, f"in {rule_file}"))
        elif rule and config.format == "transformers":
            add_to_config(path, decline=dataclasses.asdict(rule))
            notes.append(_how_to_decline(rule, "under 'decline' in config.json"))
    if model.tokenizer.ignored and (config.format != "transformers" or model.can(Ability.FRAMEWORK_WEIGHTS)):
        notes.append(
            f"The model was trained without: {', '.join(model.tokenizer.ignored)}. Take those out of texts too."
        )
    if getattr(model.tokenizer, "guesses", False):
        notes.append("Here an unknown word is read as its nearest spelling. The export has no tokenizer to do that.")
    return Result({"command": "export", "summary": [f"Wrote {config.out}"], "out": config.out, "notes": notes})


def _network_and_rule(job: Job[ExportConfig]) -> tuple[TextModel, DeclineRule | None]:
    model = job.model()
    if not isinstance(model, DecliningModel):
        return model.require_network(), rule_from_repair(job.given("model"))
    if model.inner.lacks(Ability.TRAINING):
        raise UserError(
            "This model declines texts, and has no network to export. Serve it with tj.load_model or predict. If your "
            "own model is a network, export the repair's work folder or result: that writes the repaired model, with a "
            "rule of its own for declining."
        )
    return model.inner.require_network(), model.rule if model.rule.threshold else None


def _how_to_decline(rule: DeclineRule, place: str) -> str:
    return (
        f"The exported network does not decline by itself. Turn its outputs into probabilities, and {rule}. That rule "
        f"is also {place}."
    )


def _check_in_transformers(model: TextModel, folder: Path) -> None:
    """Raises if the exported folder predicts differently in transformers. It tests random texts of the vocabulary."""
    if not has_transformers():
        return
    from trader_jax.models.wrap.huggingface.pretrained import pretrained_answers

    words = [word for word in model.tokenizer.vocabulary[:5000] if word.isalpha()] or ["a"]
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(words, count)) for count in (1, 2, 4, 6)]
    texts.append(f"{texts[1]}{PAIR_MARK}{texts[0]}")
    found = pretrained_answers(str(folder), model.multi_label)(texts)
    with jax.default_matmul_precision("highest"):
        expected = model.probabilities(texts)
    if not np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise UserError(
            f"In transformers, the export's answers differ from the model's by up to "
            f"{np.abs(found - expected).max():.2g}, so nothing was written."
        )


def _rnn(model: TextModel) -> RNNClassifier:
    rnn = model.classifier.as_rnn()
    if rnn is None:
        raise UserError("--format=torch and keras write a single RNN. For a transformer, use --format=transformers.")
    return rnn


def _write_wrapped(model: TextModel, framework: str, path: Path) -> list[str]:
    """Writes a user's own network (from `tj.wrap`) with the framework that it came from. Other formats are refused."""
    home = model.origin["framework"].replace("pytorch", "torch")
    if framework != home:
        raise UserError(
            f"--format={framework} is not for this model, which runs in {home}. "
            "Name that framework, or call the model's unwrap() in Python."
        )
    if framework == "transformers":
        model.write_weights(path)
        return finish_folder(path, model.output_thresholds)
    if framework == "keras":
        model.unwrap().save(path)
        return []
    import safetensors.torch
    import torch

    # Cloned, since safetensors refuses tensors that share their memory.
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in model.unwrap().state_dict().items()}
    if path.suffix == ".safetensors":
        safetensors.torch.save_file(state, path)
    else:
        torch.save(state, path)
    return []


def _write_state_dict(tensors: dict[str, np.ndarray], path: Path) -> None:
    if path.suffix == ".safetensors":
        save_file(tensors, path)
        return
    try:
        import torch
    except ImportError:
        raise UserError("Without PyTorch installed, --out has to end in .safetensors.") from None
    torch.save({name: torch.from_numpy(array) for name, array in tensors.items()}, path)


def _write_vectors(model: TextModel, path: Path, header: bool) -> list[str]:
    table = np.asarray(model.classifier.table[...])
    rows = [(word, row) for word, row in zip(model.tokenizer.vocabulary, table, strict=False) if word.split() == [word]]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        if header:
            file.write(f"{len(rows)} {table.shape[1]}\n")
        file.writelines(f"{word} {' '.join(f'{value:.9g}' for value in row.tolist())}\n" for word, row in rows)
    if left_out := len(table) - len(rows):
        return [f"{counted(left_out, 'row was', 'rows were')} left out, for a token that is empty or holds spaces."]
    return []
