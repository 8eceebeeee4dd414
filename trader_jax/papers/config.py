"""Settings for the experiments of the TRADER and overinterpretation papers."""

import dataclasses

from trader_jax.config.audit import TaskOptions
from trader_jax.config.base import Config, Options, option, seed_option, with_flags
from trader_jax.config.commands import workdir_option
from trader_jax.config.data import DataOptions
from trader_jax.config.repair import METHODS, MethodOptions
from trader_jax.config.training import CELLS, SampleOptions, ShapeOptions, SystemOptions, TrainingOptions, VectorOptions

__all__ = ["GLUE", "GridConfig", "ReplayConfig", "StudyConfig"]

GLUE = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte")
PAPER_DATASETS = ("AppReviews", "JIRA", "StackOverflow", "IMDB", "Yelp")
PAPER_EMBEDDINGS = ("glove", "w2v", "adv")


@dataclasses.dataclass(frozen=True, kw_only=True)
class VariantOptions(Options):
    """Which models a study trains beside the one on full text."""

    seed: int = seed_option()
    mask_rates: tuple[float, ...] = option((0.15, 0.4, 0.8), "The rates to train at.", above=0, below=1)
    by_word: bool = option(True, "Also train with whole words masked.")
    subsets: bool = option(True, "Also train on subsets, and on as many random words.")
    ensemble: int = option(3, "Models in the ensemble. 1 leaves it out.", at_least=1, at_most=64)
    row_shares: tuple[float, ...] = option(
        (), "Shares of the training rows to train on too, for a learning curve.", above=0, below=1
    )
    pretraining_steps: int = option(0, "Steps of language modelling at each rate, as a further variant.", at_least=0)


@with_flags(
    DataOptions, VectorOptions, ShapeOptions, TrainingOptions, SystemOptions, SampleOptions, TaskOptions, VariantOptions
)
class StudyConfig(Config):
    """The flags of `study`."""

    model: str | None = option(None, "A Hugging Face transformer to fine-tune, in place of a new RNN.")
    workdir: str = workdir_option()
    glue: tuple[str, ...] = option((), "GLUE tasks to run. --data then holds glue_NAME for each.", choices=GLUE)


@with_flags(MethodOptions)
class GridConfig(Config):
    """The flags of `grid`."""

    workdir: str = workdir_option()
    data_root: str = option("", "The folder that holds trader/, and imdb/ and yelp/ if those are run.", required=True)
    datasets: tuple[str, ...] = option(PAPER_DATASETS, "Data sets.", choices=PAPER_DATASETS)
    embeddings: tuple[str, ...] = option(PAPER_EMBEDDINGS, "Embeddings.", choices=PAPER_EMBEDDINGS)
    cells: tuple[str, ...] = option(("rnn", "lstm", "gru"), "Cells.", choices=CELLS)
    sizes: tuple[int, ...] = option((64, 128, 256), "Units.", at_least=1)
    methods: tuple[str, ...] = option(
        ("rs", "trader", "all_dims"), "Methods to set beside 'original'.", choices=METHODS
    )
    diagnose: bool = option(True, "Also measure the machines' fit and cost, for Tables 3 and 4.")
    pick_on_test: bool = option(False, "Also measure what picking a run by its test score seems to gain.")
    folds: int = option(
        1, "Folds over all rows. 1 uses the published splits. IMDB and Yelp repeat one split.", at_least=1
    )
    glove: str | None = option(None, "The GloVe file for IMDB and Yelp.")
    word2vec: str | None = option(None, "The word2vec file for IMDB and Yelp.")
    shards: int = option(1, "Processes that share the grid and the work folder.", at_least=1)
    shard: int = option(0, "This process's number, from 0.", at_least=0)


@with_flags()
class ReplayConfig(Config):
    """The flags of `replay`."""

    artifact: str = option("", "A folder of the TRADER authors' data and models.", required=True)
    out: str = option("", "The CSV file to write.", required=True)
