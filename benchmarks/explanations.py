"""How far deleting an explanation's top words lowers the prediction: `explain`, LIME, integrated gradients and chance.

pip install lime captum
python benchmarks/explanations.py --model=runs/one/model --data=$TRADER_DATA/glue_sst2/validation.jsonl.gz --out=FILE

The model is a saved LSTM of one layer, or a Hugging Face name. All methods rank the same words, and are scored by the
same deletions. Each text is saved when it is done, so a stopped run goes on, and `--texts` can grow.
"""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from absl import app, flags, logging
from captum.attr import LayerIntegratedGradients
from lime.lime_text import LimeTextExplainer

from trader_jax import load_model
from trader_jax.data.spans import rewrite, word_spans
from trader_jax.data.tokenizer import split_words
from trader_jax.models.function_model import FunctionModel
from trader_jax.probes.driver import count_passes, run_searches
from trader_jax.probes.explanation import ExplainedLabel
from trader_jax.probes.weights import fitted_weights, word_weights
from trader_jax.probes.word_masks import EditedText, masks_of
from trader_jax.stats.intervals import mean_interval

MODEL = flags.DEFINE_string("model", None, "A saved LSTM's folder, or a Hugging Face name.", required=True)
DATA = flags.DEFINE_string("data", None, "A JSON Lines file with a `sentence` or `text` column.", required=True)
OUT = flags.DEFINE_string("out", None, "The file that keeps each text's results.", required=True)
TEXTS = flags.DEFINE_integer("texts", 100, "Texts to explain.")
SHORTEST = flags.DEFINE_integer("shortest", 8, "The fewest words of a text.")
LONGEST = flags.DEFINE_integer("longest", 60, "The most words of a text.")
LIME_SAMPLES = flags.DEFINE_integer("lime_samples", 5000, "LIME's samples. Its own default is 5,000.")
# Captum's default. A pass with a gradient counts as three forward passes.
STEPS = 50
GRADIENT_COST = 3
TOP = (1, 2, 3, 4, 5)


class Lstm:
    """A saved model answers for texts, and its copy in PyTorch gives Captum its gradients."""

    def __init__(self, folder):
        self.model = load_model(folder)
        self.probabilities = self.model.probabilities
        self.classify = self.model.classify
        network = self.model.classifier.network
        layer = network.directions[0]
        table, inputs, kernel, bias, self.head, self.head_bias = (
            torch.tensor(np.array(weights[...]))
            for weights in (
                self.model.classifier.table,
                *(layer.input_kernel, layer.kernel, layer.bias),
                *(network.head, network.head_bias),
            )
        )
        self.table = torch.nn.Embedding.from_pretrained(torch.cat([table, 0 * table[:1]]))
        self.lstm = torch.nn.LSTM(len(inputs), len(kernel), batch_first=True)
        self.lstm.load_state_dict(
            {"weight_ih_l0": inputs.T, "weight_hh_l0": kernel.T, "bias_ih_l0": bias, "bias_hh_l0": 0 * bias}
        )

    def forward(self, ids):
        return (self.lstm(self.table(ids))[0][:, -1] @ self.head + self.head_bias).softmax(dim=-1)

    def tokens(self, text):
        """The ids, the baseline's ids (a zero vector), and where each token starts in the text."""
        ids = torch.tensor(self.model.tokenizer.encode(text).ids[None]).long()
        starts = []
        end = 0
        for token in split_words(text)[: ids.shape[1]]:
            starts.append(max(text.lower().find(token, end), end))
            end = starts[-1] + len(token)
        return ids, torch.full_like(ids, len(self.table.weight) - 1), starts


class HuggingFace:
    def __init__(self, name):
        import transformers

        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.network = (
            transformers.AutoModelForSequenceClassification.from_pretrained(name).eval().requires_grad_(False)
        )
        self.table = self.network.get_input_embeddings()
        model = FunctionModel(self._answer, ("0", "1"), batch_size=32)
        self.probabilities = model.probabilities
        self.classify = model.classify

    @torch.no_grad()
    def _answer(self, texts):
        return self.network(**self.tokenizer(texts, padding=True, return_tensors="pt")).logits.double().softmax(dim=-1)

    def forward(self, ids):
        return self.network(ids).logits.softmax(dim=-1)

    def tokens(self, text):
        """The baseline has padding between the special tokens, as in Captum's tutorial on BERT."""
        encoded = self.tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
        ids = encoded["input_ids"]
        starts = encoded["offset_mapping"][0, :, 0].tolist()
        baseline = ids.clone()
        baseline[:, 1:-1] = self.tokenizer.pad_token_id
        return ids, baseline, starts


def by_explain(model, text, label, method=word_weights):
    edited = EditedText(text)

    def odds(masks):
        return ExplainedLabel(label).log_odds((yield from edited.classify(masks)))

    search = method(odds, len(edited.words), np.random.default_rng(0))
    return run_searches(model.classify, [count_passes(search)])[0]


def by_lime(model, text, label):
    """LIME gets a name for each position, so it deletes the same words in the same way. Repeats cost it nothing."""
    words = len(word_spans(text))
    asked = set()

    def answer(samples):
        masks = masks_of([[int(name) for name in sample.split()] for sample in samples], words)
        asked.update(mask.tobytes() for mask in masks)
        return model.probabilities([rewrite(text, mask) for mask in masks])

    explanation = LimeTextExplainer(random_state=0).explain_instance(
        " ".join(map(str, range(words))), answer, [label], num_features=words, num_samples=LIME_SAMPLES.value
    )
    weights = dict(explanation.as_list(label))
    return np.array([weights[str(place)] for place in range(words)]), len(asked)


def by_integrated_gradients(model, text, label):
    ids, baseline, starts = model.tokens(text)
    with torch.no_grad():
        np.testing.assert_allclose(model.forward(ids), model.probabilities([text]), atol=1e-4)
    of_tokens = LayerIntegratedGradients(model.forward, model.table).attribute(ids, baseline, label, n_steps=STEPS)
    ends = [end for _, end in word_spans(text)]
    places = np.searchsorted(ends, starts, side="right").clip(max=len(ends) - 1)
    return np.bincount(places, of_tokens[0].sum(dim=-1).detach().numpy(), len(ends)), STEPS * GRADIENT_COST


def by_chance(model, text, label):
    return np.random.default_rng(list(text.encode())).random(len(word_spans(text))), 0


METHODS = {
    "explain": by_explain,
    "explain, before ordering": functools.partial(by_explain, method=fitted_weights),
    "LIME": by_lime,
    "integrated gradients": by_integrated_gradients,
    "random": by_chance,
}


def measure(model, text):
    """For each method, the mean fall in the predicted class's probability over the top 1 to 5 words."""
    answer = model.probabilities([text])[0]
    label = int(answer.argmax())
    results = {}
    for name, method in METHODS.items():
        weights, passes = method(model, text, label)
        top = masks_of([np.argsort(-weights, kind="stable")[:count] for count in TOP], len(weights))
        deleted, kept = (
            answer[label] - model.probabilities([rewrite(text, mask) for mask in masks])[:, label]
            for masks in (~top, top)
        )
        results[name] = {"deleted": float(deleted.mean()), "kept": float(kept.mean()), "passes": passes}
    return results


def report(rows):
    """Falls are in points of probability. The lead of `explain` has a paired 95% interval."""

    def lead(differences):
        return "{:.1f} ({:.1f} to {:.1f})".format(*mean_interval(100 * differences)) if differences.any() else ""

    print(f"{len(rows)} texts, of {np.mean([len(word_spans(row['text'])) for row in rows]):.1f} words on average\n")
    print("| Method | Passes | Fall, top words deleted | Lead | Fall, top words alone | Lead |\n" + "|---" * 6 + "|")
    ours = pd.DataFrame([row["explain"] for row in rows])
    for name in METHODS:
        theirs = pd.DataFrame([row[name] for row in rows])
        deleted = f"{100 * theirs.deleted.mean():.1f} | {lead(ours.deleted - theirs.deleted)}"
        kept = f"{100 * theirs.kept.mean():.1f} | {lead(theirs.kept - ours.kept)}"
        print(f"| {name} | {theirs.passes.mean():,.0f} | {deleted} | {kept} |")


def main(_):
    table = pd.read_json(DATA.value, lines=True).sample(frac=1, random_state=0)
    texts = table["sentence" if "sentence" in table else "text"].str.replace("<br />", " ").str.strip()
    texts = texts[texts.map(lambda text: SHORTEST.value <= len(word_spans(text)) <= LONGEST.value)][: TEXTS.value]
    out = Path(OUT.value)
    rows = {row["text"]: row for row in map(json.loads, out.read_text().splitlines())} if out.exists() else {}
    if missing := [text for text in texts if text not in rows]:
        model = Lstm(MODEL.value) if (Path(MODEL.value) / "model.json").exists() else HuggingFace(MODEL.value)
        for text in missing:
            rows[text] = {"text": text} | measure(model, text)
            with out.open("a") as file:
                print(json.dumps(rows[text]), file=file)
    report([rows[text] for text in texts])


if __name__ == "__main__":
    # Orbax logs dozens of lines for each model.
    logging.set_verbosity(logging.WARNING)
    app.run(main)
