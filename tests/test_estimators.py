"""A wrapped scikit-learn model answers as its own `predict` does."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, multiclass, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators

import trader_jax as tj
from trader_jax.data.tokenizer import PAIR_MARK

pytestmark = pytest.mark.filterwarnings("ignore")

CUES = {"billing": "invoice", "delivery": "late", "account": "login", "other": "hello"}
FILLER = ["the", "order", "today", "again", "my", "box"]
QUICK = {
    "n_estimators": 5,
    "max_iter": 20,
    "cv": 2,
    "random_state": 0,
    "Cs": 2,
    "radius": 5,
    "min_categories": 9,
    "reg_param": 0.1,
}


def tickets(count, classes, seed):
    """A third of the texts have another class's cue, so that models are unsure of many."""
    random = np.random.default_rng(seed)
    names = list(CUES)[:classes]
    labels = random.choice(names, count)
    cues = [CUES[random.choice(names) if random.random() < 0.35 else label] for label in labels]
    return [" ".join([*random.choice(FILLER, 4), cue]) for cue in cues], labels.astype(object)


def tagged(count, seed):
    """Texts with any of three labels. A fourth is never given."""
    random = np.random.default_rng(seed)
    marks = (random.random((count, 4)) < [0.4, 0.4, 0.4, 0]).astype(int)
    cues = np.array(list(CUES.values()))
    return [" ".join([*random.choice(FILLER, 3), *cues[row > 0]]) for row in marks], marks


def on_counts(classifier):
    return make_pipeline(CountVectorizer(), FunctionTransformer(lambda counts: counts.toarray()), classifier)


def members():
    return [("linear", LogisticRegression()), ("bayes", MultinomialNB()), ("tree", DecisionTreeClassifier(max_depth=2))]


# Each takes one class a text, and is tried with two, three and four classes unless it is in TWO_CLASSES.
META_ESTIMATORS = {
    "FixedThresholdClassifier": lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    "TunedThresholdClassifierCV": lambda: TunedThresholdClassifierCV(LinearSVC(), scoring="f1_macro", cv=2),
    "OneVsOneClassifier": lambda: multiclass.OneVsOneClassifier(LinearSVC()),
    "OneVsRestClassifier": lambda: multiclass.OneVsRestClassifier(LogisticRegression()),
    "OutputCodeClassifier": lambda: multiclass.OutputCodeClassifier(LinearSVC(), random_state=0),
    "SelfTrainingClassifier": lambda: SelfTrainingClassifier(LogisticRegression()),
    "StackingClassifier": lambda: ensemble.StackingClassifier(members(), SVC(decision_function_shape="ovo"), cv=2),
    "VotingClassifier": lambda: ensemble.VotingClassifier(members()),
    "soft voting": lambda: ensemble.VotingClassifier(members(), voting="soft"),
    "one versus one": lambda: SVC(decision_function_shape="ovo"),
    "searched pairs": lambda: GridSearchCV(SVC(decision_function_shape="ovo"), {"C": [1, 3]}, cv=2),
    "calibrated": lambda: CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2),
    "selected": lambda: RFE(LogisticRegression(), step=3),
}
TWO_CLASSES = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
MULTI_LABEL = {
    "MultiOutputClassifier": lambda: multioutput.MultiOutputClassifier(DecisionTreeClassifier()),
    "ClassifierChain": lambda: multioutput.ClassifierChain(DecisionTreeClassifier(), order=[2, 0, 3, 1]),
    "one versus rest": lambda: multiclass.OneVsRestClassifier(LogisticRegression()),
    "margins": lambda: multiclass.OneVsRestClassifier(LinearSVC()),
    "forest": lambda: ensemble.RandomForestClassifier(4, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(4),
    "ridge": RidgeClassifier,
    "perceptron": lambda: MLPClassifier((8,), max_iter=60, learning_rate_init=0.05, random_state=0),
}
CLASSIFIERS = dict(all_estimators("classifier"))


def build(name):
    if name in META_ESTIMATORS:
        return META_ESTIMATORS[name]()
    classifier = CLASSIFIERS[name]()
    return classifier.set_params(**{key: value for key, value in QUICK.items() if key in classifier.get_params()})


@pytest.mark.parametrize("name", sorted((CLASSIFIERS | META_ESTIMATORS).keys() - MULTI_LABEL.keys()))
def test_every_classifier_answers_as_its_predict(name):
    for classes in (2,) if name in TWO_CLASSES else (2, 3, 4):
        pipeline = on_counts(build(name)).fit(*tickets(90, classes, seed=classes))
        texts = [*tickets(40, classes, seed=9)[0], ""]
        for labels in (None, [label.upper() for label in pipeline.classes_[::-1]]):
            model = tj.wrap(pipeline, labels)
            answers = model.classify(texts)
            assert [model.labels[number].lower() for number in answers.decisions] == pipeline.predict(texts).tolist()
            if hasattr(pipeline, "predict_proba"):
                expected = pipeline.predict_proba(texts)[:, :: -1 if labels else 1]
                np.testing.assert_allclose(answers.probabilities, expected, atol=1e-6)


@pytest.mark.parametrize("classes", [3, 4])
def test_scores_for_pairs_of_classes_become_those_of_the_classes(classes):
    texts, labels = tickets(90, classes, seed=0)
    pairs, plain = (on_counts(SVC(decision_function_shape=shape)).fit(texts, labels) for shape in ("ovo", "ovr"))
    np.testing.assert_allclose(tj.wrap(pairs).probabilities(texts), tj.wrap(plain).probabilities(texts), atol=1e-9)


@pytest.mark.parametrize("outer", ["bare", "searched", "frozen"])
@pytest.mark.parametrize("name", MULTI_LABEL)
def test_several_labels_are_found_behind_any_meta_estimator(name, outer):
    estimator = on_counts(MULTI_LABEL[name]())
    estimator = (GridSearchCV(estimator, {}, cv=2) if outer == "searched" else estimator).fit(*tagged(60, seed=0))
    estimator = FrozenEstimator(estimator) if outer == "frozen" else estimator
    texts = tagged(30, seed=1)[0]
    answers = tj.wrap(estimator, list(CUES)).classify(texts)
    np.testing.assert_array_equal(answers.decisions, estimator.predict(texts) > 0)
    assert answers.probabilities[:, 3].max() < 0.4


def test_several_targets_are_refused_by_name():
    texts, labels = tickets(60, 3, seed=0)
    pipeline = on_counts(multioutput.MultiOutputClassifier(LogisticRegression()))
    search = GridSearchCV(pipeline, {}, cv=2).fit(texts, np.column_stack([labels, labels[::-1]]))
    with pytest.raises(tj.UserError, match="several targets, and target 0 has the classes 'account'"):
        tj.wrap(search)


def test_explain_and_audit_go_by_the_decision():
    texts, labels = tickets(200, 2, seed=0)
    pipeline = on_counts(FixedThresholdClassifier(LogisticRegression(), threshold=0.88)).fit(texts, labels)
    texts = texts[:25]
    assert (pipeline.predict(texts) != pipeline.classes_[pipeline.predict_proba(texts).argmax(axis=1)]).sum() > 3
    for entry in tj.explain(pipeline, texts)["explanations"]:
        assert entry["prediction"] == entry["explained"] == pipeline.predict([entry["text"]])[0]
        assert pipeline.predict([entry["subset_trial"]["text"]])[0] == entry["prediction"]
        assert not entry["flip"] or pipeline.predict([entry["flip_trial"]["text"]])[0] != entry["prediction"]
    table = tj.audit(pipeline, {"text": texts, "label": labels[:25].tolist()}, threshold=0.7).table("subsets")
    assert table["prediction"].tolist() == pipeline.predict(table["text"]).tolist()
    kept = [(" ".join(each["words"]), row.prediction) for row in table.itertuples() for each in row.subsets]
    assert {label for _, label in kept} == set(labels)
    assert all(pipeline.predict([words])[0] == label for words, label in kept)


def frame_pipeline(*columns):
    steps = [(name, StandardScaler(), [name]) if name == "age" else (name, TfidfVectorizer(), name) for name in columns]
    texts, labels = tickets(90, 3, seed=0)
    frame = pd.DataFrame({"age": range(90), "title": tickets(90, 3, seed=1)[0], "body": texts, "label": labels})
    return make_pipeline(ColumnTransformer(steps), LogisticRegression()).fit(frame, labels), frame


def test_a_pipeline_may_take_its_text_from_a_data_frame():
    pipeline, frame = frame_pipeline("body")
    model = tj.wrap(pipeline)
    np.testing.assert_allclose(model.probabilities(frame["body"]), pipeline.predict_proba(frame))


@pytest.mark.parametrize("columns", [("title", "body"), ("body", "title")])
def test_a_pair_of_columns_is_matched_by_name(columns):
    pipeline, frame = frame_pipeline("title", "body")
    result = tj.explain(pipeline, frame, text_column=columns[0], pair_column=columns[1], limit=5)
    confidences = [entry["confidence"] for entry in result["explanations"]]
    np.testing.assert_allclose(confidences, pipeline.predict_proba(frame[:5]).max(axis=1))
    with pytest.raises(tj.UserError, match="--pair_column"):
        tj.explain(pipeline, ["one text"])


def test_other_input_is_refused_with_its_cause():
    with pytest.raises(tj.UserError, match=r"DataFrame with the columns 'age'.*encode"):
        tj.wrap(frame_pipeline("age", "body")[0])
    with pytest.raises(tj.UserError, match=r"cannot predict from a list of texts.*encode"):
        tj.wrap(LogisticRegression().fit([[0], [1]], [0, 1]))


def test_an_encode_may_know_only_the_users_texts():
    features = {"cold": [0], f"hot{PAIR_MARK}day": [9]}
    estimator = LogisticRegression().fit(list(features.values()), ["no", "yes"])
    model = tj.wrap(estimator, encode=lambda texts: [features[text] for text in texts])
    assert model.classify(list(features)).decisions.tolist() == [0, 1]


def test_a_pipeline_that_predicts_otherwise_than_its_steps_is_run_whole():
    texts, labels = tickets(60, 2, seed=0)
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    pipeline.predict = lambda texts: Pipeline.predict(pipeline, [text.replace("late", "invoice") for text in texts])
    assert {entry["prediction"] for entry in tj.explain(pipeline, texts[:8])["explanations"]} == {"billing"}
    assert set(labels[:8]) == {"billing", "delivery"}
