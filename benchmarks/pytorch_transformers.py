"""PyTorch's side of the jobs on transformers: sorted batches, fused attention, and fused AdamW."""

import numpy as np
import torch
import transformers
from pytorch_side import BAR, DEVICE, full_precision, now, tensor
from workload import CLASSIFIER, ENCODER, EXPLAINED, TUNING_BATCH, TUNING_RATE, TUNING_STEPS, fall

WARM_UP = 5


def opened(name):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return network.to(DEVICE).eval(), transformers.AutoTokenizer.from_pretrained(name)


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


def predict(arrays, steps, compiled=False):
    full_precision()
    (network, tokenizer), texts = opened(CLASSIFIER), arrays["sst2.texts"].tolist()
    network = torch.compile(network, dynamic=True) if compiled else network
    probabilities(network, tokenizer, texts if compiled else texts[:64])
    start, found = now(), probabilities(network, tokenizer, texts)
    return now() - start, {"probabilities": found}


def train(arrays, steps, compiled=False):
    """The network that we train: the mean of the tokens' states at unit length, and a linear head."""
    torch.manual_seed(0)
    body, tokenizer = (
        transformers.AutoModel.from_pretrained(ENCODER),
        transformers.AutoTokenizer.from_pretrained(ENCODER),
    )
    head, labels = torch.nn.Linear(body.config.hidden_size, 2).to(DEVICE), arrays["sst2.train_labels"]
    # We drop no attention weights either, and without that dropout PyTorch can fuse attention.
    for layer in body.to(DEVICE).train().encoder.layer:
        layer.attention.self.dropout.p = 0.0
    encode = torch.compile(body, dynamic=True) if compiled else body

    def logits(**batch):
        total = (encode(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return head(torch.nn.functional.normalize(total) * head.in_features**0.5)

    weights = [*body.parameters(), *head.parameters()]
    adam = torch.optim.AdamW(weights, TUNING_RATE, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(adam, TUNING_STEPS // 10, TUNING_STEPS)
    batches = list(sorted_batches(tokenizer, arrays["sst2.train_texts"].tolist(), TUNING_BATCH))
    for step, number in enumerate(np.random.default_rng(0).permutation(len(batches))):
        if step == WARM_UP:
            start = now()
        rows, batch = batches[number]
        adam.zero_grad()
        torch.nn.functional.cross_entropy(logits(**batch), tensor(labels[rows])).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        adam.step()
        schedule.step()
    seconds, encode, right = now() - start, body.eval(), 0
    with torch.no_grad():
        for rows, batch in sorted_batches(tokenizer, arrays["sst2.texts"].tolist()):
            right += int((logits(**batch).argmax(-1).cpu().numpy() == arrays["sst2.labels"][rows]).sum())
    return seconds, {"accuracy": right / len(arrays["sst2.texts"])}


@torch.no_grad()
def audit(arrays, count):
    """The exact search, with all the candidates of a round in one batch."""
    full_precision()
    (network, tokenizer), found, start = opened(CLASSIFIER), [], now()
    for text in arrays["sst2.texts"][:count].tolist():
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


def explain(arrays, steps):
    """LIME gets a name for each position, so that it weighs the same words as we do. Repeats cost it nothing."""
    from lime.lime_text import LimeTextExplainer

    full_precision()
    (network, tokenizer), texts, found = opened(CLASSIFIER), arrays["sst2.explained"][:EXPLAINED].tolist(), []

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
