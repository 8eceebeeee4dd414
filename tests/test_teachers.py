"""A teacher's knowledge reaches a student of the user's own architecture, and no held-out row reaches the teacher."""

import jax
import numpy as np
import pytest
from helpers import BAD, FILLER, GOOD, random_corpus, reviews, same_bits, whole
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from test_transformers import tiny, torch

import trader_jax as tj
from trader_jax.data.tokenizer import PAIR_MARK, WordTokenizer
from trader_jax.models.convert.transformer import load_transformer
from trader_jax.models.networks.half import with_full_products, with_half_products
from trader_jax.reference.ngrams import fit_ngrams
from trader_jax.repairs.teachers.augmentation import synthetic_texts
from trader_jax.repairs.teachers.pretrained import word_vectors
from trader_jax.repairs.teachers.tables import taught_table, with_words
from trader_jax.training.fine_tuning import FineTuner
from trader_jax.training.losses.token_teacher import fit_token_teacher
from trader_jax.training.tasks.losses import Softmax

QUICK = {"hidden": 8, "steps": 300, "learning_rate": 0.01, "resamples": 0}


def frame(rows):
    return {"text": [text for text, _ in rows], "label": [label for _, label in rows]}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tiny(folder, "bert", spread=0.1)
    return str(folder)


def test_synthetic_texts_hold_only_real_words_and_their_neighbours_and_keep_pairs():
    texts = [text for text, _ in reviews(20)] + [f"good film{PAIR_MARK}bad plot", "", "很好的电影"]
    made = synthetic_texts(texts, 2000, np.random.default_rng(0), {"good": ["superb"]})
    words = {word for text in made for word in text.split() if word.isascii()}
    assert words == {*" ".join(texts[:-1]).split(), "superb"} and len(set(made)) > 1000
    assert all(text.count(PAIR_MARK) == 1 for text in synthetic_texts(texts[20:21], 50, np.random.default_rng(0), {}))


def test_a_taught_table_keeps_a_small_direction_that_tells_the_classes_apart():
    random = np.random.default_rng(0)
    words = [f"w{number}" for number in range(40)]
    old = random.normal(3, 0.2, (31, 2)).astype(np.float32)
    tokenizer, longer = with_words(WordTokenizer(("<unk>", *words[:30]), 9), old, words)
    sides = np.arange(40) % 2
    vectors = np.column_stack([random.normal(size=(40, 5)), 0.6 * (2 * sides - 1)])
    labels = random.integers(2, size=2000)
    texts = [" ".join(f"w{2 * number + label}" for number in random.integers(15, size=1)) for label in labels]
    # Within each class, the other directions have a mean of zero.
    for side in (0, 1):
        vectors[side:30:2, :5] -= vectors[side:30:2, :5].mean(axis=0)
    table = taught_table(tokenizer, longer, tokenizer.corpus(texts).relabelled(labels), words, vectors)

    def on_new_words(features):
        return (
            LogisticRegression()
            .fit(features[:30] / features.std(), sides[:30])
            .score(features[30:] / features.std(), sides[30:])
        )

    assert on_new_words(table[1:] - 3) == 1 > on_new_words(PCA(2).fit(vectors[:30]).transform(vectors))
    used = np.arange(1, 31)
    assert table[used].std() == pytest.approx(old[used].std(), rel=1e-3) and (table[0] == old[0]).all()


def test_the_baseline_is_scikit_learns_and_reads_parts_of_words():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=300)
    texts = [f"{random.choice(FILLER)} {('dread', 'delight')[label]}{row}x" for row, label in enumerate(labels)]
    ours = fit_ngrams(texts[:200], labels[:200], 2).logits(texts[200:])
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    theirs = make_pipeline(make_union(words, characters), LogisticRegression(C=10)).fit(texts[:200], labels[:200])
    np.testing.assert_allclose(ours[:, 1] - ours[:, 0], theirs.decision_function(texts[200:]), atol=0.05)
    assert (ours.argmax(axis=1) == labels[200:]).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_teacher_is_scikit_learns_regression_with_damped_scores(classes):
    corpus = random_corpus(80, classes=classes)
    table = np.random.default_rng(0).normal(size=(30, 4))
    counts = np.array([np.bincount(corpus[row], minlength=30) for row in range(80)])
    tfidf = TfidfTransformer().fit(counts)
    words = tfidf.transform(counts).toarray()
    vectors = table - table.mean(axis=0)
    features = np.hstack([words, words @ vectors / np.linalg.norm(vectors, axis=1).mean() / 2])
    weights = np.bincount(corpus.labels)[corpus.labels] ** -0.5
    theirs = LogisticRegression(C=10, max_iter=500).fit(features, corpus.labels, weights / weights.mean())
    # scikit-learn divides by the length of a text's TF-IDF vector. The teacher, which also scores prefixes, sums the
    # squares token by token and adds 10. That factor is the only difference.
    damping = np.linalg.norm(counts * tfidf.idf_, axis=1) / np.sqrt(counts @ tfidf.idf_**2 + 10)
    expected = theirs.predict_proba(features * damping[:, None])
    batch = whole(corpus)
    logits = fit_token_teacher(corpus, table, classes).text_logits(batch.ids, batch.word_numbers() >= 0)
    assert counts.max() > 1
    np.testing.assert_allclose(jax.nn.softmax(logits), expected, atol=1e-5)


def test_half_products_stay_near_the_full_ones_with_their_gradients(encoder):
    model = load_transformer(encoder)
    batch = model.tokenizer.corpus(["good film !", "the plot is dull"]).batch(np.arange(2), 8)
    measure = jax.jit(jax.value_and_grad(lambda network: network(batch.ids, batch.lengths)[:, 0].sum()))
    full, slopes = measure(model.classifier)
    half, rough = measure(with_half_products(model.classifier))
    exact, rounded = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(each)]) for each in (slopes, rough))
    assert abs(half - full) < 0.02 and 0 < np.linalg.norm(exact - rounded) < 0.03 * np.linalg.norm(exact)
    assert measure(with_full_products(with_half_products(model.classifier)))[0] == full


def test_a_teachers_word_vectors_are_the_mean_states_of_transformers(encoder):
    import transformers

    words = ["good", "dull", "table"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    network = transformers.AutoModel.from_pretrained(encoder)
    with torch.no_grad():
        means = torch.stack([network(**tokenizer(word, return_tensors="pt"))[0][0].mean(dim=0) for word in words])
    expected = torch.nn.functional.normalize(means).numpy()
    np.testing.assert_allclose(word_vectors(load_transformer(encoder), words), expected, atol=1e-4)


def test_packed_fine_tuning_learns_soft_targets_in_either_precision(encoder):
    model = load_transformer(encoder, labels=("a", "b"))
    texts = ["good film", "the plot is dull"] * 8
    corpus = model.tokenizer.corpus(texts).relabelled(np.array([[0.8, 0.2], [0.3, 0.7]] * 8, np.float32))
    for half in (False, True):
        tuned = FineTuner(Softmax(), 8, 0.01, half=half).fit(model.classifier, corpus, 150, jax.random.key(0), "")
        np.testing.assert_allclose(model.retrained(tuned).probabilities(texts[:2])[:, 0], [0.8, 0.3], atol=0.06)


def test_a_teacher_goes_with_auto_alone(reviews_csv):
    with pytest.raises(tj.UserError, match="method auto"):
        tj.repair(data=reviews_csv, method="trader", teacher="org/encoder")
    with pytest.raises(tj.UserError, match="does not exist"):
        tj.repair(data=reviews_csv, teacher="./no/such/folder")


@pytest.mark.slow
def test_a_student_keeps_its_architecture_and_the_teacher_is_kept_beside_it(encoder, tmp_path, in_browser):
    test = reviews(100, seed=1)
    flags = QUICK | {"data": frame(reviews(400)), "teacher": encoder, "teacher_epochs": 2}
    unlabelled = [text for text, _ in reviews(50, seed=2) + test[:5]]
    first = tj.repair(test_data=frame(test), unlabelled_data=unlabelled, workdir=tmp_path, **flags)
    assert first["repair"]["candidates"][-1]["method"] == "student" and first["after"]["accuracy"] > 0.75
    assert first["repair"]["candidates"][-1]["accuracy"] > 0.7 and first.model.describe()["kind"] == "rnn"
    assert first["teacher"]["unlabelled_texts"] == 50 and "The fine-tuned teacher" in in_browser(tmp_path)

    again = tj.repair(test_data=frame(test), unlabelled_data=unlabelled, workdir=tmp_path, **flags)
    answers = again.teacher.probabilities([text for text, _ in test]).argmax(axis=1)
    assert again["resumed"] and same_bits(tj.load_model(tmp_path / "teacher").classifier, first.teacher.classifier)
    assert np.mean(answers == [label == "pos" for _, label in test]) == pytest.approx(first["teacher"]["test"]["score"])

    flipped = [(text, "pos" if label == "neg" else "neg") for text, label in test]
    other = tj.repair(test_data=frame(flipped), unlabelled_data=unlabelled, **flags)
    assert same_bits(other.teacher.classifier, first.teacher.classifier)
    assert same_bits(other.model.classifier, first.model.classifier)


@pytest.mark.slow
def test_a_wrapped_student_comes_back_as_its_own_class(encoder):
    index = {word: number for number, word in enumerate(["", "?", *GOOD, *BAD, *FILLER])}

    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding(len(index), 8, padding_idx=0)
            self.head = torch.nn.Linear(8, 2)

        def forward(self, ids):
            return self.head(self.words(ids).sum(dim=1))

    def encode(texts):
        return torch.tensor([([index.get(word, 1) for word in text.split()] + [0] * 12)[:12] for text in texts])

    torch.manual_seed(0)
    test = frame(reviews(100, seed=1))
    data = {"data": frame(reviews(400)), "validation_data": frame(reviews(80, seed=2))}
    repaired = tj.repair(tj.wrap(Bag(), ["neg", "pos"], encode), **data, test_data=test, teacher=encoder, **QUICK)
    answers = repaired.model.unwrap()(encode(test["text"])).argmax(dim=1).numpy()
    assert repaired["repair"]["candidates"][-1]["accuracy"] > 0.7
    assert np.mean(answers == (np.array(test["label"]) == "pos")) == pytest.approx(repaired["after"]["accuracy"])
