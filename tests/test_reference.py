"""The reference model: its solvers against scikit-learn and brute force, and what the checks ask of it."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

from trader_jax.data.tokenizer import PAIR_MARK
from trader_jax.reference import ridge, solvers
from trader_jax.reference.encoder import FrozenEncoder
from trader_jax.reference.encoding_cache import EncodingCache
from trader_jax.reference.features import MatrixFeatures, text_features
from trader_jax.reference.kernels import GaussianKernel, SparseKernel
from trader_jax.reference.learning_curve import learning_curve
from trader_jax.reference.model import fit_reference, linear_head
from trader_jax.reference.neighbours import contributing_rows, novelty

PENALTY = 0.3
TRAIN = np.arange(300)
NEW = np.arange(300, 500)


def random_words(random, count):
    return ["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(count)]


def topics(count, classes=3, cues=12, seed=0):
    """Each text has one of its class's cue words, and four words that mean nothing."""
    random = np.random.default_rng(seed)
    cue_words = np.reshape(random_words(random, classes * cues), (classes, cues))
    fillers = random_words(random, 40)
    labels = random.integers(classes, size=count)
    return [" ".join([random.choice(cue_words[label]), *random.choice(fillers, 4)]) for label in labels], labels


def accuracy(probabilities, labels):
    return (probabilities.argmax(axis=1) == labels).mean()


class FakeEncoder:
    """Gives noise, shifted by class for the texts whose labels it knows."""

    def __init__(self, labels=None):
        self.labels = labels or {}
        self.random = np.random.default_rng(0)
        self.encoded = []

    def encode(self, texts, progress):
        self.encoded += texts
        vectors = self.random.normal(size=(len(texts), 3, 16))
        for row, text in enumerate(texts):
            if text in self.labels:
                vectors[row, :, self.labels[text]] += 4
        return vectors.astype(np.float16)


@pytest.fixture(scope="module")
def fitted():
    texts, labels = topics(500)
    return texts, labels, fit_reference(text_features(texts, fit_rows=TRAIN), TRAIN, labels[TRAIN], 3)


def small_problem():
    """60 weighted training rows in groups of 1, 2, 3 and 20, and 10 further rows."""
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(70, 5)) / 2).astype(np.float32)
    targets = np.eye(3, dtype=np.float32)[random.integers(3, size=60)]
    groups = random.permutation(np.repeat(np.arange(26), [1] * 15 + [2] * 5 + [3] * 5 + [20]))
    weights = random.uniform(0.2, 3, 60).astype(np.float32)
    return vectors, solvers.TrainingRows(np.arange(60), sparse.csr_matrix(targets), weights, groups)


def sklearn_scores(gram, training, kept, rows):
    fit = KernelRidge(alpha=PENALTY, kernel="precomputed")
    fit.fit(gram[np.ix_(kept, kept)], training.targets[kept].toarray(), sample_weight=training.weights[kept])
    return fit.predict(gram[np.ix_(rows, kept)])


def solver_and_gram(kind, vectors, training):
    gaussian = GaussianKernel(vectors.__getitem__)
    if kind == "gaussian":
        return solvers.ExactSolver(gaussian, training, PENALTY), rbf_kernel(vectors, gamma=0.5)
    if kind == "nystrom":
        landmarks = np.random.default_rng(0).permutation(60)[:6]
        features = Nystroem(gamma=0.5, n_components=6).fit(vectors[landmarks]).transform(vectors)
        return solvers.PrimalSolver(gaussian, training, PENALTY, landmarks=6), features @ features.T
    if kind == "linear":
        scaled = (vectors - vectors.mean(axis=0)) / vectors.var(axis=0).sum() ** 0.5
        return solvers.PrimalSolver(MatrixFeatures(vectors).kernel, training, PENALTY), scaled @ scaled.T + 1
    # Two of the columns are common enough for the dense product, and three are not.
    thinned = vectors * (vectors > np.array([-9, -9, 0.5, 0.5, 0.5], np.float32))
    kernel = SparseKernel(sparse.csr_matrix(thinned))
    products = thinned @ thinned.T
    if kind == "sparse":
        return solvers.ExactSolver(kernel, training, PENALTY), 1 + (products + products**2) / 2
    # Scaling the kernel down is the same as the larger penalty that this solver uses.
    return solvers.IterativeSolver(kernel, training, PENALTY), (1 + products) * PENALTY / (2 * PENALTY + 1)


@pytest.mark.parametrize(
    ("kind", "tolerance"), [("gaussian", 1e-4), ("sparse", 1e-3), ("linear", 1e-4), ("nystrom", 1e-2)]
)
def test_scores_equal_kernel_ridge_and_leaving_out_equals_refitting(kind, tolerance):
    vectors, training = small_problem()
    solver, gram = solver_and_gram(kind, vectors, training)
    new = np.arange(60, 70)
    expected = sklearn_scores(gram, training, training.rows, new)
    np.testing.assert_allclose(solver.scores(solver.kernel, new), expected, atol=tolerance)

    rows = np.random.default_rng(1).permutation(60)[:45]
    others = [np.flatnonzero(training.groups != training.groups[row]) for row in rows]
    expected = [sklearn_scores(gram, training, kept, [row])[0] for row, kept in zip(rows, others, strict=True)]
    np.testing.assert_allclose(solver.left_out(rows), expected, atol=tolerance)


def test_conjugate_gradients_equal_kernel_ridge_on_all_rows_and_on_folds():
    vectors, training = small_problem()
    solver, gram = solver_and_gram("iterative", vectors, training)
    new = np.arange(60, 70)
    expected = sklearn_scores(gram, training, training.rows, new)
    np.testing.assert_allclose(solver.scores(solver.kernel, new), expected, atol=0.02)
    folds = np.random.default_rng(0).permutation(26)[training.groups] % 5
    for fold in range(5):
        rows = np.flatnonzero(folds == fold)
        expected = sklearn_scores(gram, training, np.flatnonzero(folds != fold), rows)
        np.testing.assert_allclose(solver.left_out(rows), expected, atol=0.02)


@pytest.mark.parametrize("count", [60, 50, 20])
def test_a_fit_that_reuses_an_earlier_one_equals_a_fresh_fit(count):
    vectors, training = small_problem()
    earlier, _ = solver_and_gram("gaussian", vectors, training)
    earlier.left_out(training.rows)
    part = training.take(np.arange(60)[-count:])
    part = solvers.TrainingRows(part.rows, part.targets[::-1], part.weights, part.groups)
    reused = solvers.ExactSolver(earlier.kernel, part, PENALTY, earlier)
    fresh = solvers.ExactSolver(earlier.kernel, part, PENALTY)
    np.testing.assert_allclose(reused.coefficients, fresh.coefficients, atol=1e-3)
    np.testing.assert_allclose(reused.left_out(np.arange(count)), fresh.left_out(np.arange(count)), atol=1e-3)


def test_a_gram_matrix_of_several_tiles_and_its_parts():
    vectors = np.random.default_rng(0).normal(size=(700, 5)).astype(np.float32)
    kernel = GaussianKernel(vectors.__getitem__)
    for rows in (np.arange(650), np.array([600, 3, 77]), np.array([699, 3])):
        np.testing.assert_allclose(kernel.gram(rows), rbf_kernel(vectors[rows], gamma=0.5), atol=1e-5)


def test_probabilities_are_calibrated_on_noisy_labels():
    texts, labels = topics(1400, cues=3)
    random = np.random.default_rng(1)
    noisy = np.where(random.random(1400) < 0.4, random.integers(3, size=1400), labels)
    model = fit_reference(text_features(texts), np.arange(500), noisy[:500], 3)
    probabilities = model.probabilities(np.arange(500, 1400))
    assert accuracy(probabilities, labels[500:]) > 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy(probabilities, noisy[500:]), abs=0.07)


@pytest.mark.parametrize("exact_rows", [1000, 100])
def test_copies_and_groups_do_not_flatter_the_score(exact_rows):
    random = np.random.default_rng(0)
    texts = [" ".join(random_words(random, 5)) for _ in range(150)]
    labels = np.tile(random.integers(2, size=150), 2)
    copies = text_features(texts + [text.upper() for text in texts])
    near_copies = text_features(texts + [f"{text} too" for text in texts])

    def score(features, groups=None):
        return accuracy(
            fit_reference(features, TRAIN, labels, 2, groups=groups, exact_rows=exact_rows).leave_one_out(), labels
        )

    assert score(copies) < 0.65
    assert score(near_copies) > 0.85
    assert score(near_copies, TRAIN % 150) < 0.65


@pytest.mark.parametrize("exact_rows", [1000, 100])
def test_an_encoder_is_kept_only_if_it_helps(exact_rows):
    texts, labels = topics(500, cues=60)
    useless = text_features(texts, FakeEncoder())
    assert not fit_reference(useless, TRAIN, labels[TRAIN], 3, exact_rows=exact_rows).uses_encoder

    useful = text_features(texts, FakeEncoder(dict(zip(texts, labels, strict=True))))
    model = fit_reference(useful, TRAIN, labels[TRAIN], 3, exact_rows=exact_rows)
    assert accuracy(model.probabilities(NEW), labels[NEW]) > 0.97
    assert accuracy(model.refit(ngrams_only=True).probabilities(NEW), labels[NEW]) < 0.9


def test_new_texts_get_the_answers_of_rows(fitted):
    texts, labels, model = fitted
    assert accuracy(model.probabilities(NEW), labels[NEW]) > 0.95
    np.testing.assert_allclose(model.predict(texts[300:]), model.probabilities(NEW), atol=1e-4)
    mixed = model.leave_one_out(np.array([400, 7]))
    np.testing.assert_allclose(mixed, [model.predict([texts[400]])[0], model.leave_one_out()[7]], atol=1e-4)
    np.testing.assert_allclose(model.predict(["", " ", "\ud800"]).sum(axis=1), 1, atol=1e-5)


def test_refits_on_subsets_weights_and_labels(fitted):
    _, labels, model = fitted
    without_first = model.refit(TRAIN[1:]).probabilities(TRAIN[:1])
    np.testing.assert_allclose(without_first, model.leave_one_out(TRAIN[:1]), atol=1e-4)
    by_weight = model.refit(weights=(TRAIN < 150).astype(float))
    by_rows = model.refit(TRAIN[:150])
    np.testing.assert_allclose(by_weight.leave_one_out(), by_rows.leave_one_out(TRAIN), atol=2e-3)
    shifted = (labels + 1) % 3
    assert accuracy(model.refit(labels=shifted[TRAIN]).probabilities(NEW), shifted[NEW]) > 0.95
    assert len(model.refit(np.arange(400), labels[:400], recalibrate=True).rows) == 400
    with pytest.raises(ValueError, match="need `labels`"):
        model.refit(np.arange(400))
    with pytest.raises(ValueError, match="row numbers"):
        model.refit(TRAIN < 150)


def test_only_edited_texts_are_encoded_again():
    texts, labels = topics(500)
    encoder = FakeEncoder()
    features = text_features(texts, encoder)
    model = fit_reference(features, TRAIN, labels[TRAIN], 3)
    without_cues = [text.split(" ", 1)[1] for text in texts[:300]]
    edited = features.edited(TRAIN, without_cues)
    assert accuracy(model.refit(features=edited).probabilities(NEW), labels[NEW]) < 0.5
    assert accuracy(model.probabilities(NEW, edited), labels[NEW]) > 0.95
    assert encoder.encoded == texts + without_cues


def test_a_pair_is_read_as_a_whole_or_by_one_side():
    random = np.random.default_rng(0)
    hints, labels = topics(500)
    firsts = [" ".join(random_words(random, 4)) for _ in range(500)]
    features = text_features([PAIR_MARK.join(pair) for pair in zip(firsts, hints, strict=True)])
    model = fit_reference(features, TRAIN, labels[TRAIN], 3)
    assert accuracy(model.refit(side=1).probabilities(NEW), labels[NEW]) > 0.95
    assert accuracy(model.refit(side=0).probabilities(NEW), labels[NEW]) < 0.5

    overlaps = random.integers(2, size=500)
    seconds = [
        first[:13] if same else " ".join(random_words(random, 2)) for first, same in zip(firsts, overlaps, strict=True)
    ]
    features = text_features([PAIR_MARK.join(pair) for pair in zip(firsts, seconds, strict=True)], FakeEncoder())
    model = fit_reference(features, TRAIN, overlaps[TRAIN], 2)
    assert accuracy(model.probabilities(NEW), overlaps[NEW]) > 0.97
    assert accuracy(model.refit(side=1).probabilities(NEW), overlaps[NEW]) < 0.65


def test_several_labels_a_text():
    texts, _ = topics(500)
    marks = (np.random.default_rng(0).random((500, 4)) < [0.5, 0.3, 0.1, 0]).astype(int)
    names = np.array(["red", "square", "heavy", "unused"])
    texts = [" ".join([text, *names[row == 1]]) for text, row in zip(texts, marks, strict=True)]
    model = fit_reference(text_features(texts), TRAIN, marks[TRAIN], 4)
    assert ((model.probabilities(NEW) > 0.5) == marks[NEW]).all(axis=1).mean() > 0.95


def test_many_classes_and_tiny_sets():
    texts, labels = topics(900, classes=200, cues=1)
    model = fit_reference(text_features(texts), np.arange(900), labels, 220, exact_rows=100)
    assert isinstance(model.solvers["ngrams"], solvers.PrimalSolver)
    assert accuracy(model.leave_one_out(), labels) > 0.8
    lone = fit_reference(text_features(["one", "other"]), np.array([0]), np.array([1]), 2)
    assert np.isfinite(lone.leave_one_out(np.arange(2))).all()
    assert learning_curve(lone) is None


@pytest.mark.parametrize("exact_rows", [1000, 100])
def test_the_mislabelled_row_that_teaches_a_class_is_found(exact_rows):
    texts, labels = topics(300)
    texts[17] = "the zebra crossing"
    model = fit_reference(text_features([*texts, "a zebra"]), TRAIN, labels, 3, exact_rows=exact_rows)
    found, shares = contributing_rows(model, np.array([300, 17]), labels[[17, 17]])
    assert found[0, 0] == 17
    assert shares[0, 0] > 2 * shares[0, 1]
    assert 17 not in found[1]
    assert (labels[found[found >= 0]] == labels[17]).all()


def test_novelty_is_uniform_on_usual_rows_and_high_on_strange_ones():
    texts, labels = topics(500)
    model = fit_reference(text_features([*texts, "что это"]), TRAIN, labels[TRAIN], 3)
    assert novelty(model, np.array([500]))[0] == 1
    for rows in (TRAIN, NEW):
        np.testing.assert_allclose(np.quantile(novelty(model, rows), [0.2, 0.5, 0.8]), [0.2, 0.5, 0.8], atol=0.12)


def test_more_data_is_forecast_only_where_it_helps():
    texts, labels = topics(300, cues=100)
    assert learning_curve(fit_reference(text_features(texts), TRAIN, labels, 3)).gain.low > 0.03
    texts, labels = topics(300, cues=1)
    assert learning_curve(fit_reference(text_features(texts), TRAIN, labels, 3)).gain.high < 0.01


def test_a_feature_matrix_gives_a_linear_head():
    random = np.random.default_rng(0)
    matrix = random.normal(5, 3, size=(500, 10))
    labels = matrix[:, :3].argmax(axis=1)
    model = fit_reference(MatrixFeatures(matrix), TRAIN, labels[TRAIN], 3)
    weights, bias = linear_head(model)
    probabilities = special.softmax(matrix[NEW] @ weights + bias, axis=1)
    np.testing.assert_allclose(probabilities, model.probabilities(NEW), atol=1e-4)
    assert accuracy(probabilities, labels[NEW]) > 0.85


def test_other_sizes_reuse_the_compiled_functions(fitted):
    model = fitted[2]
    model.refit(TRAIN[:200]).leave_one_out()
    functions = (ridge.factorize, ridge.solve, ridge.inverse_root)
    before = [function._cache_size() for function in functions]
    for count in (150, 201, 299):
        model.refit(TRAIN[:count]).leave_one_out()
    assert [function._cache_size() for function in functions] == before
    assert not jax.config.jax_enable_x64


def test_the_encoder_gives_the_layers_of_transformers_and_caches_them(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    shape = {"hidden_size": 8, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    network = transformers.BertModel(transformers.BertConfig(vocab_size=8, initializer_range=0.5, **shape)).eval()
    folder = tmp_path / "bert"
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    texts = ["good bad good film", "bad", "good bad good film", ""]
    vectors = FrozenEncoder(str(folder), cache=EncodingCache(tmp_path / "cache", "bert")).encode(texts)
    for text, found in zip(texts, vectors, strict=True):
        states = network(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
        expected = torch.nn.functional.normalize(torch.cat(states[2::2]).mean(dim=1))
        np.testing.assert_allclose(found, expected.detach(), atol=2e-3)

    folder.rename(tmp_path / "gone")
    again = FrozenEncoder(str(folder), cache=EncodingCache(tmp_path / "cache", "bert"))
    np.testing.assert_array_equal(again.encode(texts), vectors)


@pytest.mark.slow
def test_ngrams_keep_up_with_tfidf_on_long_reviews(real_data):
    rows = pd.read_json(real_data / "imdb" / "train.jsonl.gz", lines=True).sample(2500, random_state=7)
    texts = list(rows.text)
    labels = (rows.label == rows.label.iloc[0]).to_numpy(int)
    model = fit_reference(text_features(texts, fit_rows=np.arange(1000)), np.arange(1000), labels[:1000], 2)
    ours = np.mean(model.probabilities(np.arange(1000, 2500)).argmax(axis=1) == labels[1000:])
    theirs = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10))
    assert ours >= theirs.fit(texts[:1000], labels[:1000]).score(texts[1000:], labels[1000:]) - 0.01
