"""Real models with a known fault, and sound ones, for `check_real_models.py`. Run alone, it trains and caches them.

python benchmarks/real_cases.py --data_root=$TRADER_DATA --out=runs/real_models

A fault is either published with the data, or made by how the model was trained. A made fault counts as real when its
remedy gains two points on the validation rows. Each case's fault and half were fixed before `check` was run on
it. The tweets hold offensive texts; none is printed.
"""

import dataclasses
import functools
import hashlib
import pickle
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import trader_jax as tj

HALVES = ("development", "held_out")
DATA_ROOT = flags.DEFINE_string("data_root", None, "The folder of data sets.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder for models and results. What is there is reused.", required=True)
HALF = flags.DEFINE_enum("half", None, HALVES, "The half of the cases to run.")
NAMES = flags.DEFINE_list("cases", [], "The cases to run, by name.")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# A model takes the two texts of a pair as one string, with this between them.
PAIR_MARK = "\x1e"
REAL_GAIN = 0.02


@dataclasses.dataclass(frozen=True)
class Rows:
    """A case's rows, with `text`, `label`, and where they apply `text_pair` and `true_label`.

    `spare` holds further training rows, for learning what twice the data would give.
    """

    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    spare: pd.DataFrame | None = None

    def arguments(self) -> dict:
        """The data arguments of `tj.train` and `tj.check`, without the true labels."""
        columns = [*text_columns(self.train), "label"]
        arguments = {
            "data": self.train[columns],
            "validation_data": self.validation[columns],
            "test_data": self.test[columns],
        }
        if "text_pair" in columns:
            arguments |= {"text_column": "text", "pair_column": "text_pair"}
        return arguments

    def with_train(self, train: pd.DataFrame) -> "Rows":
        return dataclasses.replace(self, train=train.reset_index(drop=True))

    def doubled(self) -> "Rows":
        return self.with_train(pd.concat([self.train, self.spare]))


def text_columns(frame: pd.DataFrame) -> list[str]:
    return [column for column in ("text", "text_pair") if column in frame]


def texts_of(frame: pd.DataFrame) -> list[str]:
    if "text_pair" in frame:
        return list(frame.text + PAIR_MARK + frame.text_pair)
    return list(frame.text)


# The rows.


def read(name: str) -> pd.DataFrame:
    """A file's rows in a fixed random order."""
    frame = pd.read_json(Path(DATA_ROOT.value) / f"{name}.jsonl.gz", lines=True)
    return frame.sample(frac=1, random_state=0)


def draw(
    train: pd.DataFrame,
    validation: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    sizes: tuple[int, int, int] = (1500, 500, 1000),
) -> Rows:
    """Takes at most `sizes` training, validation and test rows. A split that is not given comes out of `train`.

    No text is taken twice, and no first text of a pair, so that no case has a leak beside its own fault.
    """
    taken: set[str] = set()

    def take(source: pd.DataFrame, count: int) -> pd.DataFrame:
        keys = source.text.str.lower().str.strip()
        is_new = ~keys.isin(taken) & ~keys.duplicated() & (keys != "")
        taken.update(keys[is_new][:count])
        columns = [column for column in ("text", "text_pair", "label", "true_label") if column in source]
        return source[is_new][:count][columns].astype(str).reset_index(drop=True)

    test_rows = take(train if test is None else test, sizes[2])
    validation_rows = take(train if validation is None else validation, sizes[1])
    train_rows = take(train, sizes[0])
    spare = take(train, sizes[0])
    return Rows(train_rows, validation_rows, test_rows, spare if len(spare) == len(train_rows) else None)


def published_splits(name: str, sizes: tuple[int, int, int] = (1500, 500, 1000)) -> Rows:
    return draw(read(f"{name}/train"), read(f"{name}/validation"), read(f"{name}/test"), sizes)


def first_rows(rows: Rows, count: int) -> Rows:
    """The same held-out rows, with only `count` training rows."""
    return Rows(rows.train[:count], rows.validation, rows.test, rows.train[count : 2 * count])


def noisy_news() -> Rows:
    """The crowd labelled the validation rows too. Only the test labels are clean."""
    return draw(read("noisy_ag_news/train"), test=read("noisy_ag_news/test"))


def news_titles() -> Rows:
    """The titles of AG News, with their original labels."""
    news = read("noisy_ag_news/test")
    return draw(news.assign(text=news.text.str.split(" . ", regex=False).str[0]))


def yoruba() -> Rows:
    return published_splits("yoruba_topics")


def snli() -> Rows:
    return published_splits("snli_hypothesis")


def kindle() -> Rows:
    return published_splits("kindle_spurious")


def banking() -> Rows:
    return draw(read("banking77/train"), test=read("banking77/test"), sizes=(2000, 600, 1000))


def banking_without_some_classes() -> Rows:
    """Every fourth intent is missing from training, and has the label `other` in the held-out rows."""
    rows = banking()
    removed = sorted(set(rows.train.label))[::4]
    train, spare = (frame[~frame.label.isin(removed)].reset_index(drop=True) for frame in (rows.train, rows.spare))
    validation, test = (
        frame.assign(label=frame.label.mask(frame.label.isin(removed), "other"))
        for frame in (rows.validation, rows.test)
    )
    return Rows(train, validation, test, spare)


def sms() -> Rows:
    return published_splits("sms_spam", (1000, 500, 500))


def chemprot(rules_label_validation: bool = False) -> Rows:
    """Keyword rules labelled the training rows. Only rows that a rule covers are used, in every split."""
    validation = read("chemprot_rules/validation").dropna(subset="rule_label")
    if rules_label_validation:
        validation = validation.assign(true_label=validation.label, label=validation.rule_label)
    test = read("chemprot_rules/test").dropna(subset="rule_label")
    return draw(read("chemprot_rules/train"), validation, test, (1200, 500, 800))


def mnli() -> Rows:
    """Gururangan et al. (2018) found the hypothesis to give the label away here, as in SNLI."""
    names = {"premise": "text", "hypothesis": "text_pair"}
    train = read("glue_mnli/train").rename(columns=names)
    held_out = read("glue_mnli/validation").rename(columns=names)
    classes = dict(enumerate(["entailment", "neutral", "contradiction"]))
    held_out = held_out.assign(label=held_out.label.map(classes))
    return draw(train.assign(label=train.label.map(classes)), held_out, held_out, (1500, 500, 800))


def tweets() -> Rows:
    return published_splits("davidson_hate", (2000, 600, 1000))


def curekart() -> Rows:
    return published_splits("hint3_curekart")


def bug_titles() -> Rows:
    """Which of Hadoop's four projects a report's title belongs to."""
    return draw(read("bugs_hadoop/all").rename(columns={"summary": "text", "product": "label"}))


def emotions(sizes: tuple[int, int, int] = (1500, 500, 1000)) -> Rows:
    """The comments of GoEmotions that have one label, among the twelve commonest emotions."""
    comments = pd.concat([read("go_emotions/train"), read("go_emotions/test")], ignore_index=True)
    column = "labels" if "labels" in comments else "label"
    single = comments[comments[column].str.len() == 1]
    single = single.assign(label=single[column].str[0])
    common = single.label.value_counts().drop("neutral").index[:12]
    return draw(single[single.label.isin(common)], sizes=sizes)


def sst2() -> Rows:
    """The training rows are overlapping phrases, so both held-out splits come from the official validation split."""
    phrases = read("glue_sst2/train").rename(columns={"sentence": "text"})
    sentences = read("glue_sst2/validation").rename(columns={"sentence": "text"})
    return draw(phrases[phrases.text.str.split().str.len() >= 8], sentences, sentences, (1500, 500, 372))


def jira() -> Rows:
    return draw(read("jira/all"), sizes=(600, 150, 150))


def short_yelp_reviews() -> Rows:
    reviews = read("yelp/all")
    return draw(reviews[reviews.text.str.split().str.len() <= 50], sizes=(1000, 500, 500))


# The models. Each recipe can `fit` a model into a folder and `load` it, and gives the recipes that follow advice.


class ScikitLearn:
    """What the recipes of scikit-learn pipelines share."""

    def pipeline(self, columns: list[str]) -> Pipeline:
        raise NotImplementedError

    def fit(self, rows: Rows, folder: Path) -> None:
        columns = text_columns(rows.train)
        inputs = rows.train[columns] if len(columns) > 1 else list(rows.train.text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = self.pipeline(columns).fit(inputs, list(rows.train.label))
        (folder / "pipeline.pickle").write_bytes(pickle.dumps(fitted))

    def load(self, folder: Path):
        return tj.wrap(pickle.loads((folder / "pipeline.pickle").read_bytes()))

    def with_longer_texts(self) -> None:
        """A pipeline reads whole texts already."""


@dataclasses.dataclass(frozen=True)
class Tfidf(ScikitLearn):
    """Logistic regression on the TF-IDF of words and word pairs, and optionally of character n-grams."""

    inverse_penalty: float = 10.0
    characters: bool = False

    def features(self):
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        if not self.characters:
            return words
        return make_union(words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), min_df=2, sublinear_tf=True))

    def pipeline(self, columns: list[str]) -> Pipeline:
        features = self.features()
        if len(columns) > 1:
            features = ColumnTransformer([(column, self.features(), column) for column in columns])
        return make_pipeline(features, LogisticRegression(C=self.inverse_penalty, max_iter=200))

    def trained_more(self) -> "Tfidf":
        return dataclasses.replace(self, inverse_penalty=self.inverse_penalty * 10)

    def regularised(self) -> "Tfidf":
        return dataclasses.replace(self, inverse_penalty=self.inverse_penalty / 10)


@dataclasses.dataclass(frozen=True)
class Perceptron(ScikitLearn):
    """A multi-layer perceptron on 300 latent dimensions of TF-IDF, without early stopping."""

    epochs: int = 200
    penalty: float = 0.0

    def pipeline(self, columns: list[str]) -> Pipeline:
        network = MLPClassifier(
            (64,), alpha=self.penalty, max_iter=self.epochs, n_iter_no_change=self.epochs, random_state=0
        )
        return make_pipeline(TfidfVectorizer(), TruncatedSVD(300, random_state=0), StandardScaler(), network)

    def trained_more(self) -> "Perceptron":
        return dataclasses.replace(self, epochs=self.epochs * 4)

    def regularised(self) -> "Perceptron":
        return dataclasses.replace(self, epochs=self.epochs // 4, penalty=10.0)


@dataclasses.dataclass(frozen=True)
class NearestNeighbours(ScikitLearn):
    """A vote of the nearest training texts by TF-IDF. With one neighbour, it only memorises its rows."""

    neighbours: int = 1

    def pipeline(self, columns: list[str]) -> Pipeline:
        return make_pipeline(TfidfVectorizer(), KNeighborsClassifier(self.neighbours, metric="cosine"))

    def trained_more(self) -> "NearestNeighbours":
        return NearestNeighbours(max(self.neighbours // 20, 1))

    def regularised(self) -> "NearestNeighbours":
        return NearestNeighbours(self.neighbours * 20)


@dataclasses.dataclass(frozen=True)
class Lstm:
    """The LSTM of `tj.train`. On these sizes, its default is 1,000 steps."""

    steps: int = 1000
    mask_rate: float = 0.0
    max_length: int = 256

    def fit(self, rows: Rows, folder: Path) -> None:
        tj.save_model(tj.train(**rows.arguments(), **dataclasses.asdict(self)).model, folder / "model")

    def load(self, folder: Path):
        return tj.load_model(str(folder / "model"))

    def trained_more(self) -> "Lstm":
        return dataclasses.replace(self, steps=self.steps * 4)

    def regularised(self) -> "Lstm":
        """Training keeps its best step already, so this masks words."""
        return dataclasses.replace(self, mask_rate=0.2)

    def with_longer_texts(self) -> "Lstm":
        return dataclasses.replace(self, max_length=self.max_length * 4)


@dataclasses.dataclass(frozen=True)
class MiniLm:
    """MiniLM under a new head, fine-tuned in PyTorch on batches of 16, but for its table and `frozen_layers`."""

    steps: int
    learning_rate: float = 5e-4
    max_length: int = 128
    frozen_layers: int = 4

    def fit(self, rows: Rows, folder: Path) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        labels = sorted(set(rows.train.label))
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM, model_max_length=self.max_length)
        network = transformers.AutoModelForSequenceClassification.from_pretrained(
            MINILM, id2label=dict(enumerate(labels)), label2id={label: n for n, label in enumerate(labels)}
        )
        network.train()
        for frozen in (network.bert.embeddings, *network.bert.encoder.layer[: self.frozen_layers]):
            frozen.requires_grad_(False).eval()
        optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], self.learning_rate)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, self.steps // 10, self.steps)
        for batch in self.batches(rows.train):
            inputs = tokenizer(list(batch.text), padding=True, truncation=True, return_tensors="pt")
            network(**inputs, labels=torch.tensor([labels.index(label) for label in batch.label])).loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        network.save_pretrained(folder / "model")
        tokenizer.save_pretrained(folder / "model")

    def batches(self, train: pd.DataFrame) -> list[pd.DataFrame]:
        """A batch for each step. Texts of like length go together, which saves the work on padding."""
        random = np.random.default_rng(0)
        batches = []
        while len(batches) < self.steps:
            lengths = train.text.str.len().to_numpy() * random.uniform(0.8, 1.2, len(train))
            epoch = np.array_split(np.argsort(lengths), max(len(train) // 16, 1))
            batches += [train.iloc[epoch[n]] for n in random.permutation(len(epoch))]
        return batches[: self.steps]

    def load(self, folder: Path):
        import transformers

        transformers.logging.disable_progress_bar()
        network = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "model")
        return tj.wrap(network, encode=transformers.AutoTokenizer.from_pretrained(folder / "model"))

    def trained_more(self) -> "MiniLm":
        return dataclasses.replace(self, steps=self.steps * 4)

    def regularised(self) -> "MiniLm":
        return dataclasses.replace(self, steps=self.steps // 2)

    def with_longer_texts(self) -> "MiniLm":
        return dataclasses.replace(self, max_length=self.max_length * 4)


Recipe = Tfidf | Perceptron | NearestNeighbours | Lstm | MiniLm
BASELINE = Tfidf(characters=True)


@dataclasses.dataclass(frozen=True)
class Answers:
    """A model's predicted label and top probability for each of some rows."""

    labels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, model, frame: pd.DataFrame) -> "Answers":
        classified = model.classify(texts_of(frame))
        return cls(np.array(model.labels)[classified.decisions], np.max(classified.probabilities, axis=1))

    def right(self, frame: pd.DataFrame) -> np.ndarray:
        return self.labels == frame.label.to_numpy()


@dataclasses.dataclass(frozen=True)
class Trained:
    """A cached model, whether it is right on each held-out row, and what its training took."""

    folder: Path
    right_on_validation: np.ndarray
    right_on_test: np.ndarray
    cpu_seconds: float


def train(recipe: Recipe, rows: Rows) -> Trained:
    """Fits a model and scores it, unless the cache has one of the same recipe and rows."""
    content = repr(recipe) + "".join(frame.to_csv(index=False) for frame in (rows.train, rows.validation, rows.test))
    folder = Path(OUT.value) / "models" / hashlib.sha256(content.encode()).hexdigest()[:16]
    scores = folder / "scores.npz"
    if not scores.exists():
        folder.mkdir(parents=True, exist_ok=True)
        started = time.process_time()
        recipe.fit(rows, folder)
        seconds = time.process_time() - started
        model = recipe.load(folder)
        # Renamed last, so that a stopped run leaves nothing that looks finished.
        partial = folder / "partial.npz"
        np.savez(
            partial,
            seconds=seconds,
            validation=Answers.of(model, rows.validation).right(rows.validation),
            test=Answers.of(model, rows.test).right(rows.test),
        )
        partial.replace(scores)
    with np.load(scores) as saved:
        return Trained(folder, saved["validation"], saved["test"], float(saved["seconds"]))


# The cases.

# The kinds of cause that name each fault. `more_data` does so when its gain is larger than that of every cause.
ACCEPTED_KINDS = {
    "wrong_labels": ("wrong_labels",),
    "out_of_scope": ("out_of_scope",),
    "unread_input": ("unread_input",),
    "shortcut": ("shortcut",),
    "undertrained": ("undertrained",),
    "overfitted": ("overfitted",),
    "weak_model": ("weak_model",),
    "too_little_data": ("overfitted", "weak_model", "more_data"),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A model and its rows. `fault` is a key of `ACCEPTED_KINDS`, or None for a sound model."""

    name: str
    make_rows: Callable[[], Rows]
    recipe: Recipe
    fault: str | None

    @functools.cached_property
    def rows(self) -> Rows:
        return self.make_rows()

    def control(self) -> Trained | None:
        """The model without its made fault. None where the fault lies in the data, or there is none."""
        match self.fault:
            case "undertrained":
                return train(self.recipe.trained_more(), self.rows)
            case "overfitted":
                return train(self.recipe.regularised(), self.rows)
            case "weak_model":
                return train(BASELINE, self.rows)
            case "too_little_data":
                return train(self.recipe, self.rows.doubled())
        return None

    def can_double(self) -> bool:
        """Whether there are spare rows, and the model is cheap enough to train on them."""
        is_cheap = not isinstance(self.recipe, MiniLm) or self.fault == "too_little_data"
        return self.rows.spare is not None and is_cheap


CASES = {
    "development": (
        Case("noisy_ag_news", noisy_news, Tfidf(), "wrong_labels"),
        Case("yoruba_topics", yoruba, Tfidf(characters=True), "wrong_labels"),
        Case("snli_hypothesis", snli, Lstm(), "unread_input"),
        Case("kindle_spurious", kindle, Tfidf(), "shortcut"),
        Case("banking77_out_of_scope", banking_without_some_classes, Tfidf(), "out_of_scope"),
        Case("banking77", banking, Lstm(), "weak_model"),
        Case("banking77_penalised", banking, Tfidf(inverse_penalty=0.3), "undertrained"),
        Case("banking77_brief_minilm", banking, MiniLm(steps=100), "undertrained"),
        Case("banking77_sound", banking, Tfidf(characters=True), None),
        Case("titles_brief_lstm", news_titles, Lstm(steps=40), "undertrained"),
        Case("kindle_one_neighbour", kindle, NearestNeighbours(), "overfitted"),
        Case("titles_few_minilm", lambda: first_rows(news_titles(), 32), MiniLm(steps=30), "too_little_data"),
        Case("titles_sound", news_titles, Tfidf(characters=True), None),
        Case("sms_sound", sms, Tfidf(characters=True), None),
    ),
    "held_out": (
        Case("chemprot_rules", chemprot, Lstm(), "wrong_labels"),
        Case("chemprot_rules_validation", lambda: chemprot(rules_label_validation=True), Tfidf(), "wrong_labels"),
        Case("mnli_hypothesis", mnli, Tfidf(), "unread_input"),
        Case("davidson_hate", tweets, Tfidf(), "shortcut"),
        Case("hint3_curekart", curekart, Tfidf(characters=True), "out_of_scope"),
        Case("emotions", emotions, Lstm(), "weak_model"),
        Case("emotions_penalised", emotions, Tfidf(inverse_penalty=0.3), "undertrained"),
        Case("emotions_brief_minilm", emotions, MiniLm(steps=30), "undertrained"),
        Case("bugs_brief_lstm", bug_titles, Lstm(steps=40), "undertrained"),
        Case("bugs_long_mlp", bug_titles, Perceptron(), "overfitted"),
        Case("bugs_few_minilm", lambda: first_rows(bug_titles(), 48), MiniLm(steps=30), "too_little_data"),
        Case("sst2_sound", sst2, Tfidf(characters=True), None),
        Case("jira_sound", jira, Tfidf(characters=True), None),
        Case("yelp_sound", short_yelp_reviews, Tfidf(characters=True), None),
    ),
}


def chosen_cases() -> list[Case]:
    """The cases that `--half` and `--cases` select."""
    halves = [HALF.value] if HALF.value else HALVES
    cases = [case for half in halves for case in CASES[half]]
    unknown = set(NAMES.value) - {case.name for case in cases}
    if unknown:
        raise app.UsageError(f"No such case in {' or '.join(halves)}: {', '.join(sorted(unknown))}.")
    return [case for case in cases if not NAMES.value or case.name in NAMES.value]


def evidence(case: Case, trained: Trained) -> str:
    """What shows a case's fault, without its test rows."""
    rows = case.rows
    validation = rows.validation
    control = case.control()
    if control:
        gain = control.right_on_validation.mean() - trained.right_on_validation.mean()
        return f"without the fault {gain:+.1%}, {'confirmed' if gain >= REAL_GAIN else 'NOT CONFIRMED'}"
    match case.fault:
        case "wrong_labels":
            return f"{(rows.train.label != rows.train.true_label).mean():.1%} of the training labels are wrong"
        case "out_of_scope":
            return f"{(~validation.label.isin(rows.train.label)).mean():.1%} are out of scope"
        case "unread_input":
            swapped = validation.assign(text=np.roll(validation.text, 1))
            right = Answers.of(case.recipe.load(trained.folder), swapped).right(swapped)
            return f"{right.mean():.1%} with another row's first text"
        case "shortcut":
            return "the shortcut is published, and not measured here"
    return "sound"


def confirm(case: Case) -> None:
    trained = train(case.recipe, case.rows)
    print(
        f"{case.name}: {len(case.rows.train)} training rows, {trained.right_on_validation.mean():.1%} on "
        f"{len(case.rows.validation)} validation rows; {evidence(case, trained)}",
        flush=True,
    )


def train_follow_ups(case: Case) -> None:
    """Caches the models that do not depend on what `check` says. Costly ones wait until advice asks for them."""
    train(BASELINE, case.rows)
    if case.can_double():
        train(case.recipe, case.rows.doubled())
    if isinstance(case.recipe, ScikitLearn):
        train(case.recipe.trained_more(), case.rows)
    if isinstance(case.recipe, ScikitLearn | Lstm) or case.fault == "too_little_data":
        train(case.recipe.regularised(), case.rows)


def main(_):
    cases = chosen_cases()
    for case in cases:
        confirm(case)
    for case in cases:
        train_follow_ups(case)
        print(f"{case.name}: follow-ups cached ({time.process_time():.0f} CPU-seconds so far)", flush=True)


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
