"""The HTML report's glossary. Each term is explained in the section where it first appears."""

import html
import re

# A regular expression that finds the term, the term, and its meaning.
TERMS = (
    (r"95% interval", "95% interval", "The range in which the true value probably lies, given so few texts."),
    (r"held-out", "Held-out texts", "Texts that the model was not trained on."),
    (r"validation (split|rows)", "Validation rows", "Held-out rows on which choices are made."),
    (r"test (split|rows|accuracy|texts)", "Test rows", "Held-out rows that decide nothing, and so give a fair score."),
    (r"\d points|in points", "Points", "Percentage points: from 80% to 83% is 3 points."),
    (
        r"change in points",
        "Dots and lines",
        "A dot is the change, and its line the 95% interval. Upright is no change.",
    ),
    (
        r"reference model",
        "Reference model",
        "A strong model that is fitted to your rows in seconds. It shows what they can teach.",
    ),
    (r"\bencoder\b", "Encoder", "A pre-trained network that turns a text into numbers for its meaning."),
    (
        r"\bforecast",
        "Forecast",
        "The accuracy that following the advice should add, from a quick trial, with the range to expect.",
    ),
    (r"\bfloor\b", "Floor", "The score of a model that has learned nothing."),
    (r"\brecall\b", "Recall", "The share of a class's texts that the model finds."),
    (r"\bprecision\b", "Precision", "How often the model is right when it answers with that class."),
    (r"macro-f1", "Macro-F1", "The mean F1 of the classes, so that a rare class counts as much as a common one."),
    (r"micro-f1", "Micro-F1", "The F1 of all labels of all texts together."),
    (r"\bf1\b", "F1", "One score that is high only when the model finds a class, and seldom names it wrongly."),
    (r"tf-idf", "TF-IDF", "A simple linear model on word counts. A network should beat it."),
    (r"\bshortcuts?\b", "Shortcut", "A word that goes with a class in the training data, but is no reason for it."),
    (r"\bcontrol\b", "Control", "A change of the same size that is not aimed at the cause. A real remedy beats it."),
    (r"\bteacher\b", "Teacher", "A stronger model, whose answers a small one learns to copy."),
    (r"\bmask(ed|ing)\b", "Masking", "Hiding words from the model."),
    (
        r"\bsubsets?\b|deciding words",
        "Sufficient input subset",
        "A few deciding words that keep an answer with all others hidden.",
    ),
    (r"overinterpret", "Overinterpretation", "Being sure of an answer from words that mean nothing to a person."),
    (r"stop words", "Stop words", "Words such as “the” and “of”."),
    (r"\bseeds?\b", "Seed", "The number that fixes a training run's random choices."),
    (r"\bfolds?\b", "Folds", "Parts of the data that take turns as the test rows."),
    (r"\bdimensions?\b", "State dimension", "One of the numbers that a network keeps in memory as it reads."),
    (r"\bdiverge", "Divergence", "How far the model's wrong runs differ from its right ones at a word or a dimension."),
    (r"\bmachines?\b", "Machine", "A linear model of the network's right runs (oracle) or wrong ones (buggy)."),
    (r"R²", "R²", "The share of the network's output that a machine explains."),
    (r"\bmrr\b", "MRR", "The mean of 1 / rank of the right snippet. 100% is always first."),
    (r"\bbm25\b", "BM25", "A search by shared words."),
    (r"\b(bleu|meteor|rouge-l)\b", "BLEU, METEOR, ROUGE-L", "How far a written summary shares words with a person's."),
    (r"matthews|spearman", "Correlation", "Agreement with the true answers: 100% is perfect, and 0 is chance."),
)
# The templates' placeholder for glossary entries. Users' texts are escaped, so they cannot contain it.
PLACE = "<dl></dl>"
_USERS_TEXT = re.compile(r'<(style|code|select)\b.*?</\1>|<(div|tr) class="text".*?</\2>|<[^>]*>', re.DOTALL)


def with_terms(page: str) -> str:
    """Fills each placeholder with the terms that appear for the first time in the part before it."""
    *parts, rest = page.split(PLACE)
    waiting = list(TERMS)
    filled = []
    for part in parts:
        text = _USERS_TEXT.sub(" ", part)
        new = [term for term in waiting if re.search(term[0], text, re.IGNORECASE)]
        waiting = [term for term in waiting if term not in new]
        entries = "".join(f"<div><dt>{name}</dt> <dd>{html.escape(meaning)}</dd></div>" for _, name, meaning in new)
        filled.append(part)
        if new:
            filled.append(f'<dl class="terms">{entries}</dl>')
    return "".join(filled) + rest
