"""`diagnose`: trace divergence analysis of a saved model, on rows that it was not trained on."""

from trader_jax.config import DiagnoseConfig
from trader_jax.data.examples import Labelled, read_labelled
from trader_jax.data.linked import contents
from trader_jax.data.splits import held_out_rows
from trader_jax.io.opening import load_model
from trader_jax.io.workdir import Result, Workdir
from trader_jax.jobs.decoder import diagnose_summarizer
from trader_jax.jobs.findings import diagnosis_findings, scored
from trader_jax.jobs.preparation import describe
from trader_jax.models.text_model import TextModel
from trader_jax.papers.overinterpretation.networks.summarizers import CodeNN
from trader_jax.remedies.problem import diagnose_with
from trader_jax.stats.scores import majority
from trader_jax.systems.described_code import read_described_code
from trader_jax.training.inference import predictions
from trader_jax.training.progress import Progress, silent


def diagnose(config: DiagnoseConfig, progress: Progress = silent) -> Result:
    with Workdir("diagnose", config) as work:
        model = load_model(config.model)
        if isinstance(model.classifier, CodeNN):
            given, _ = read_described_code(config)
            return work.claim(contents(given)) or work.finish(diagnose_summarizer(config, given, model))
        model.require_traces()
        data = read_labelled(config)
        return work.claim(data.contents()) or work.finish(_diagnose(config, data, model, progress))


def _diagnose(config: DiagnoseConfig, data: Labelled, model: TextModel, progress: Progress) -> Result:
    rows, notes = held_out_rows(data, model.record, "validation", allow_seen=config.allow_seen)
    corpus, classes = model.corpus(rows), len(model.labels)
    result = {
        "diagnosis": diagnosis_findings(diagnose_with(config, model.rnn, corpus, progress), model, rows),
        "held_out": scored(corpus.labels, predictions(model.classifier, corpus), classes),
        "majority": scored(corpus.labels, majority(corpus.labels, len(corpus)), classes),
    }
    return result | describe(config, data, rows, model, notes)
