"""A rough forecast of how long `auto` takes, from counts of tokens and weights and this machine's speed."""

import math
import time

import jax
import numpy as np

from trader_jax.models.text_model import TextModel
from trader_jax.reference import ridge
from trader_jax.repairs.subject import Subject
from trader_jax.repairs.teachers.distillation import MAX_SYNTHETIC, MIN_SYNTHETIC
from trader_jax.repairs.teachers.tables import MAX_OTHER_WORDS
from trader_jax.repairs.teachers.teaching import Teaching

# Compiling, reading and reporting, whatever the size of the job.
FIXED_SECONDS = 25
# A transformer reaches about this share of the speed of one large product, and a small network far less.
TRANSFORMER_EFFICIENCY = 0.5
SMALL_NETWORK_EFFICIENCY = 0.1
# How often the texts go through each network in the worst case, where a training step counts three times.
ENCODER_PASSES = 1.3
TEACHER_PASSES = 12
PRETRAINED_PASSES = 14
SMALL_NETWORK_PASSES = 250
# The weights of all-MiniLM-L6-v2 beside its table, for a teacher that is not open yet.
USUAL_ENCODER_WEIGHTS = 11_000_000
# The reference model and the checks, in products' worth of multiplications for each row.
WORK_PER_ROW = 4e8
_TOKENS_PER_WORD = 1.4
_SAMPLE = 500


def duration_notice(subject: Subject, teaching: Teaching) -> str:
    """A sentence for the user, before the long work starts."""
    minutes = math.ceil(_seconds(subject, teaching) / 60)
    notice = f"This repair should take about {minutes} min"
    if subject.network is None:
        notice += ", beside the time that your own model takes"
    return f"{notice}. It stops sooner if the model gets as good as the reference."


def _seconds(subject: Subject, teaching: Teaching) -> float:
    rows = len(subject.train) + 2 * len(subject.validation)
    words = np.array([len(text.split()) for text in subject.train.sample(_SAMPLE, seed=0).texts])

    def tokens(limit: int, texts: float = rows) -> float:
        return texts * float(np.minimum(_TOKENS_PER_WORD * words + 2, limit).mean())

    def work(model: TextModel | None, token_passes: float, efficiency: float = TRANSFORMER_EFFICIENCY) -> float:
        return 2 * (model.classifier.network_weights if model else USUAL_ENCODER_WEIGHTS) * token_passes / efficiency

    network = subject.network.template if subject.network else None
    has_student = network is not None and not subject.is_pretrained
    synthetic = np.clip(len(subject.train), MIN_SYNTHETIC, MAX_SYNTHETIC) if has_student else 0
    labelled = tokens(48, synthetic + len(teaching.unlabelled)) + (3 * MAX_OTHER_WORDS if has_student else 0)
    total = WORK_PER_ROW * rows
    if teaching.encoder:
        total += work(teaching.encoder.load(), ENCODER_PASSES * tokens(teaching.encoder.max_tokens) + labelled)
    if teaching.teacher:
        total += work(teaching.encoder.load() if teaching.encoder else None, TEACHER_PASSES * tokens(256) + labelled)
    if network and subject.is_pretrained:
        total += work(network, PRETRAINED_PASSES * tokens(network.tokenizer.max_length))
    elif network:
        total += work(network, SMALL_NETWORK_PASSES * tokens(network.tokenizer.max_length), SMALL_NETWORK_EFFICIENCY)
    return FIXED_SECONDS + total / _operations_per_second()


def _operations_per_second() -> float:
    matrix = jax.device_put(np.ones((1024, 1024), np.float32))
    ridge.products(matrix, matrix).block_until_ready()
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        ridge.products(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(seconds)
