"""PyTorch's side of the jobs on transformers: sorted batches, fused attention, and fused AdamW."""

import functools

import numpy as np
import torch
import transformers
from pytorch_side import BAR, DEVICE, full_precision, now, tensor
from workload import AUDITED, TUNING_BATCH, TUNING_RATE, TUNING_STEPS, TUNING_WARM_UP, explained, fall

# For many classes in few epochs. The new head learns faster than the encoder.
BANKING_RATE, BANKING_HEAD_RATE = 2e-4, 1e-3


@functools.cache
def opened(name, compiled=False):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name).to(DEVICE).eval()
    return torch.compile(network, dynamic=True) if compiled else network, transformers.AutoTokenizer.from_pretrained(
        name
    )


def sorted_batches(tokenizer, texts, size=32):
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]], kind="stable")
    for rows in np.split(order, range(size, len(order), size)):
        yield rows, tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt").to(DEVICE)


@torch.no_grad()
def probabilities(network, tokenizer, texts):
    found = np.zeros((len(texts), 2))
    for rows, batch in sorted_batches(tokenizer, texts):
        found[rows] = network(**batch).logits.double().softmax(-1).cpu().numpy()
    return found


def predict(arrays, turn):
    full_precision()
    (network, tokenizer), texts = opened(str(arrays["classifier"]), turn.compiled), arrays["sst2.texts"].tolist()
    probabilities(network, tokenizer, texts if turn.compiled else texts[:64])
    start, found = now(), probabilities(network, tokenizer, texts)
    return now() - start, {"probabilities": found}


class MeanClassifier(torch.nn.Module):
    """The network that we train: the mean of the tokens' states at unit length, and a linear head."""

    def __init__(self, name, classes):
        super().__init__()
        torch.manual_seed(0)
        # We drop no attention weights either, and without that dropout PyTorch can fuse attention.
        self.body = transformers.AutoModel.from_pretrained(
            name, attention_probs_dropout_prob=0, add_pooling_layer=False
        )
        self.head = torch.nn.Linear(self.body.config.hidden_size, classes)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.to(DEVICE).train()

    def forward(self, batch):
        total = (self.body(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return self.head(torch.nn.functional.normalize(total) * self.head.in_features**0.5)

    @torch.no_grad()
    def accuracy(self, texts, labels):
        self.eval()
        batches = sorted_batches(self.tokenizer, texts)
        right = sum((self(batch).argmax(-1).cpu().numpy() == labels[rows]).sum() for rows, batch in batches)
        return float(right / len(texts))


def fit(model, texts, labels, steps, rate, head_rate, compiled=False):
    """Returns the time before each step and at the end. Each epoch has other batches, each of nearly one length."""
    body = [weight for weight in model.body.parameters() if weight.requires_grad]
    groups = [{"params": body}, {"params": list(model.head.parameters()), "lr": head_rate}]
    adam = torch.optim.AdamW(groups, rate, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(adam, steps // 10, steps)
    forward = torch.compile(model, dynamic=True) if compiled else model
    ids = model.tokenizer(texts)["input_ids"]
    lengths = np.array(list(map(len, ids)))
    random = np.random.default_rng(0)
    batches, marks = [], []
    while len(batches) < steps:
        order = np.argsort(lengths + random.random(len(lengths)))
        epoch = np.split(order, range(TUNING_BATCH, len(order), TUNING_BATCH))
        batches += [epoch[number] for number in random.permutation(len(epoch))]
    for rows in batches[:steps]:
        marks.append(now())
        batch = model.tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt").to(DEVICE)
        adam.zero_grad()
        torch.nn.functional.cross_entropy(forward(batch), tensor(labels[rows])).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        adam.step()
        schedule.step()
    return [*marks, now()]


def train(arrays, turn):
    model = MeanClassifier(str(arrays["encoder"]), 2)
    texts, labels = arrays["sst2.train_texts"].tolist(), arrays["sst2.train_labels"]
    marks = fit(model, texts, labels, TUNING_STEPS, TUNING_RATE, TUNING_RATE, turn.compiled)
    accuracy = model.accuracy(arrays["sst2.texts"].tolist(), arrays["sst2.labels"])
    return marks[-1] - marks[TUNING_WARM_UP], {"accuracy": accuracy}


def fine_tuned(encoder, texts, labels, epochs):
    """The table of words is frozen, which spares the optimiser half of the weights."""
    model = MeanClassifier(encoder, int(labels.max()) + 1)
    model.body.get_input_embeddings().requires_grad_(False)
    fit(model, texts, labels, int(np.ceil(epochs * len(texts) / TUNING_BATCH)), BANKING_RATE, BANKING_HEAD_RATE)
    return model


@torch.no_grad()
def audit(arrays, turn):
    """The exact search, with all the candidates of a round in one batch."""
    full_precision()
    (network, tokenizer), found, start = opened(str(arrays["classifier"])), [], now()
    for text in arrays["sst2.texts"][:AUDITED].tolist():
        encoded = tokenizer(text)
        ids, words = np.array(encoded["input_ids"]), np.array([-1 if n is None else n for n in encoded.word_ids()])

        def lead(masks, ids=ids, words=words):
            inputs = tensor(np.where(masks[:, words] | (words < 0), ids, tokenizer.mask_token_id))
            return np.diff(network(inputs).logits.cpu().numpy())[:, 0]

        keep = sufficient = np.ones(words.max() + 1, bool)
        whole, blank = lead(np.stack([keep, ~keep]))
        if abs(whole) < BAR or np.sign(whole) * blank >= BAR:
            keep = sufficient = ~keep
        while keep.sum() > 1:
            options = keep & (np.arange(len(keep)) != np.flatnonzero(keep)[:, None])
            odds = np.sign(whole) * lead(options)
            keep = options[odds.argmax()]
            sufficient = keep if odds.max() >= BAR else sufficient
        found.append(np.flatnonzero(sufficient).tolist())
    return now() - start, {"subsets": found}


def explain(arrays, turn):
    """LIME gets a name for each position, so that it weighs the same words as we do. Repeats cost it nothing."""
    from lime.lime_text import LimeTextExplainer

    full_precision()
    (network, tokenizer), texts, found = opened(str(arrays["classifier"])), explained(arrays, turn), []

    def ask(texts):
        distinct, places = np.unique(texts, return_inverse=True)
        return probabilities(network, tokenizer, distinct.tolist())[places]

    start = now()
    for text, label in zip(texts, ask(texts).argmax(axis=1).tolist(), strict=True):
        words = text.split()

        def answer(samples, words=words):
            return ask([" ".join(words[int(name)] for name in sample.split()) for sample in samples])

        names = " ".join(map(str, range(len(words))))
        weights = dict(LimeTextExplainer(random_state=0).explain_instance(names, answer, [label]).as_list(label))
        found.append(np.array([weights.get(name, 0) for name in names.split()]))
    return now() - start, {"fall": fall(ask, texts, found)}


JOBS = {"transformer_predict": predict, "transformer_train": train, "transformer_audit": audit, "explain": explain}
