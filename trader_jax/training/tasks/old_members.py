# TEMP: delete this file. It keeps the old members of Task working.
# mypy: ignore-errors
import importlib


def _function(module, name):
    return lambda *a, **k: getattr(importlib.import_module(f"trader_jax.training.tasks.{module}"), name)(*a, **k)


def _member(*path):
    import operator

    return property(operator.attrgetter(".".join(path)))


class OldMembers:
    corpus = _function("task", "encode_rows")
    focused = _function("task", "focus_on_field")
    evaluate = _function("scoring", "evaluate_model")
    scores = _function("scoring", "score_outcomes")
    model_scores = _function("scoring", "score_model")
    floor_scores = _function("scoring", "score_floor")
    baseline_scores = _function("scoring", "score_baseline")
    gain = _function("scoring", "paired_gain")
    of = _member("for_model")
    in_words = _member("format_answers")
    spell = _member("label_names")
    optimizing = _member("with_metric")
    benchmark = _member("protect_test")
    dataset = _member("io.dataset")
    examples = _member("io.examples")
    predict = _member("io.predict")
    usual_columns = _member("io.usual_columns")
    new_model = _member("recipe.new_model")
    epochs = _member("recipe.epochs")
    dropout = _member("recipe.dropout")
    tuning_score = _member("recipe.validation_score")
    tuned = _member("recipe.tune_thresholds")
    floor = _member("baselines.floor_name")
    baseline = _member("baselines.baseline_name")
    floor_outcomes = _member("baselines.floor_outcomes")
    baseline_outcomes = _member("baselines.baseline_outcomes")
    constant_answer = _member("baselines.constant_answer")
    linear_answers = _member("baselines.linear_answers")

    def remarks(self):
        return self.notes
