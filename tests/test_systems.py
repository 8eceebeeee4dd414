import csv
import itertools
import json
import math

import jax
import numpy as np
import pytest
from helpers import FILLER, run, write_csv
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import trader_jax as tj
from trader_jax.commands.inputs import Inputs
from trader_jax.config import TrainConfig
from trader_jax.config.training import TrainingOptions
from trader_jax.data.corpus import HIDDEN
from trader_jax.data.dataset import Dataset
from trader_jax.data.splits import SPLITS, Splitter
from trader_jax.data.tokenizer import WordTokenizer
from trader_jax.papers.overinterpretation import generation, retrieval
from trader_jax.papers.overinterpretation.baseline_inputs import visible_to_model
from trader_jax.papers.overinterpretation.code import code_tokens, roles, without_docstring
from trader_jax.papers.overinterpretation.decoder_diagnosis import decoder_steps, diagnose_decoder
from trader_jax.papers.overinterpretation.findings import RetainedScore, StudiedSet, Variant, study_findings
from trader_jax.papers.overinterpretation.hin2vec import field_vectors, report_edges
from trader_jax.papers.overinterpretation.overlap import overlap_metrics, overlap_outcomes
from trader_jax.papers.overinterpretation.parsing import parsed_roles
from trader_jax.papers.overinterpretation.subset_sizes import empty_by_class, size_only_outcomes
from trader_jax.papers.overinterpretation.tasks.glue import GlueTask
from trader_jax.probes.masking import masked_corpus
from trader_jax.reference.baselines import bm25
from trader_jax.stats.scores import pair_scores
from trader_jax.training.results import AuditScores
from trader_jax.training.task_training import TaskTraining
from trader_jax.training.tasks.ablation import task_replacement
from trader_jax.training.tasks.masked import embed_masked
from trader_jax.training.tasks.regression import RegressionTask
from trader_jax.training.tasks.scoring import score_outcomes
from trader_jax.training.tasks.task import encode_rows, focus_on_field

BENCHMARK = Splitter(protect_test=True)
VERBS = ["read", "write", "sort", "count", "merge", "parse", "clear"]
NOUNS = ["file", "list", "user", "table", "cache", "queue", "image", "graph"]
SMALL = {"dim": 16, "hidden": 16, "max_length": 16, "steps": 200, "learning_rate": 0.02, "batch_size": 16}


@pytest.fixture(scope="module")
def snippets(tmp_path_factory):
    rows = [
        (f"def {verb}{first.title()}(x): return {second}_of(x)", f"{verb} the {first} in a {second}")
        for verb, first, second in itertools.product(VERBS, NOUNS, NOUNS)
    ]
    return write_csv(tmp_path_factory.mktemp("code") / "code.csv", rows, header=("code", "summary"))


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Chains of three reports on one subject."""
    random = np.random.default_rng(0)
    rows = []
    for chain, link in itertools.product(range(150), range(3)):
        subject = f"{VERBS[chain % 7]} {NOUNS[chain % 8]}"
        words = f"{subject} fails in case {random.integers(10**6)}"
        rows.append(
            (f"B-{chain}-{link}", subject, words, NOUNS[chain % 3], [f"B-{chain}-{link - 1}"][:link], "Duplicate")
        )
    header = ("id", "summary", "description", "product", "duplicate_of", "resolution")
    return write_csv(tmp_path_factory.mktemp("bugs") / "bugs.csv", rows, header=header)


def read(system, data, **flags):
    return Inputs(TrainConfig(data=str(data), **flags)).task_and_data(system)


def untrained(system, data, **changes):
    task, rows = read(system, data)
    model_spec = Inputs(TrainConfig(system=system, **SMALL | changes)).model_spec()
    return task, focus_on_field(task, task.recipe.new_model(model_spec, rows).model, None), rows


def test_code_is_split_into_pieces_and_roles():
    assert code_tokens("parseHTTP_reply2(x)\\nÉtéFin") == ["parse", "http", "reply", "2", "(", "x", ")", "été", "fin"]
    assert dict(roles("@wrap(1)\ndef f(a):\n if (a): g(a)")) == {"wrap": 2, "def": 3, "f": 1, "a": 3, "if": 3, "g": 2}
    assert without_docstring('def f():\n  """Adds."""\n  return """x"""').split() == [
        "def",
        "f():",
        "return",
        '"""x"""',
    ]


def by_role(code, language):
    found = list(parsed_roles(code, language))
    return [[word for word, own in found if own == role] for role in (1, 2, 3)]


def test_python_calls_come_in_the_order_in_which_python_makes_them():
    code = 'def run(x):\n  # skipped(1)\n  return outer(first(x), "quoted(2)", second(inner(x))) or last()'
    made = []
    spies = {name: lambda *_, name=name: made.append(name) for name in ("outer", "first", "second", "inner", "last")}
    exec(code + "\nrun(0)", spies)
    assert by_role(code, "python") == [["run"], made, ["x"] * 3] and len(made) == 5
    assert by_role("def f(p): return os.path.join(p).strip(", "python")[1][:3] == ["os", "path", "join"]
    assert by_role("1" + "+1" * 5000, "python") == by_role("", "java") == [[], [], []]


def test_a_java_call_is_named_by_its_receivers_type():
    code = "int count(List<String> all) { Reader in = new FileReader(all.get(0)); return in.read(); }"
    assert by_role(code, "java")[:2] == [["count"], ["List", "get", "FileReader", "Reader", "read"]]


def test_a_saved_deepcs_keeps_its_parser(snippets, tmp_path):
    tj.save_model(untrained("deepcs", snippets, language="python")[1], tmp_path / "model")
    assert tj.load_model(tmp_path / "model").words("q\x1edef f(): g(h())") == ["q", "f", "h", "g"]


def test_hin2vec_puts_the_components_of_one_product_together(reports):
    assert report_edges([["product=a", "component=b"]]) == {("report=0", "component=b"), ("component=b", "product=a")}
    rows = [[f"product={n % 3}", f"component={n % 9}", f"version={n % 3}.{n % 2}"] for n in range(180)]
    found = field_vectors(rows, 16, seed=0)
    vectors = found.table[[found.words.index(f"component={n}") for n in range(9)]]
    assert (metrics.pairwise.cosine_similarity(vectors).argsort(axis=1)[:, -3:] % 3 == np.arange(9)[:, None] % 3).all()
    plain, published = (untrained("hindbr", reports, published=each)[1] for each in (False, True))
    changed = np.flatnonzero((plain.classifier.table[...] != published.classifier.table[...]).any(axis=1))
    assert sorted(plain.tokenizer.vocabulary[row] for row in changed) == sorted(f"product={n}" for n in NOUNS[:3])


def test_overlap_metrics_have_known_values():
    reference = ["the", "cat", "sat", "on", "the", "mat"]
    written = ["the", "cat", "sat", "on", "a", "mat"]
    found = overlap_metrics(overlap_outcomes([reference], [written]))
    assert found["bleu"] == pytest.approx((5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
    assert found["sentence_bleu"] == pytest.approx((5 / 6 * 4 / 6 * 3 / 5 * 2 / 4) ** 0.25)
    assert found["rouge_l"] == pytest.approx(5 / 6)
    # Three of four words match, one by its stem, in two chunks.
    meteor = overlap_outcomes([["sorts", "a", "long", "list"]], [["sorting", "a", "big", "list"]])[0, 0]
    assert meteor == pytest.approx(0.75 * (1 - 0.5 * (2 / 3) ** 3))


@pytest.mark.parametrize("seed", range(3))
def test_rank_and_glue_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    scores = random.random((30, 30))
    rows = np.arange(30)
    found = retrieval.rank_metrics(retrieval.rank_outcomes(scores, rows, rows))
    assert found["mrr"] == pytest.approx(metrics.label_ranking_average_precision_score(np.eye(30), scores))
    assert found["frank"] == pytest.approx(metrics.coverage_error(np.eye(30), scores))
    assert found["success_at_5"] == pytest.approx(metrics.top_k_accuracy_score(rows, scores, k=5))
    assert found["precision_at_5"] == pytest.approx(found["success_at_5"] / 5)
    labels, said = random.integers(2, size=(2, 50))
    theirs = {"f1": metrics.f1_score, "precision": metrics.precision_score, "matthews": metrics.matthews_corrcoef}
    assert all(pair_scores(labels, said)[name] == pytest.approx(own(labels, said)) for name, own in theirs.items())
    assert RegressionTask().metrics(scores[:, :2])["spearman"] == pytest.approx(
        stats.spearmanr(scores[:, :2]).statistic
    )


def test_ties_rank_at_chance_and_bm25_follows_its_formula():
    rows = np.arange(400)
    assert retrieval.rank_outcomes(np.zeros((400, 400)), rows, rows)[:, 0].mean() == pytest.approx(200, abs=20)
    expected = math.log(1 + 1.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2))
    np.testing.assert_allclose(bm25(["a"], ["a a b", "c"], str.split), [[expected, 0]])


@pytest.mark.parametrize("snippets", [1, 999, 1000, 1001, 2500])
def test_every_query_is_scored_once_and_has_999_rivals_where_there_are_so_many(snippets):
    random = np.random.default_rng(snippets)
    codes = random.permutation(np.concatenate([np.arange(snippets), random.integers(snippets, size=300)]))
    pools = list(retrieval.pools(codes))
    assert sorted(np.concatenate([rows[scored] for rows, scored in pools])) == list(range(len(codes)))
    assert {len(set(codes[rows])) for rows, _ in pools} == {min(snippets, 1000)}


def test_a_baseline_gets_only_the_tokens_that_the_model_reads(snippets):
    pair = Dataset.of(["A zebra is\x1ea cat is a cat"])
    assert visible_to_model(WordTokenizer(("<unk>", "a", "is", "cat"), 5), pair, {0, 1}).texts == ["a is\x1ea cat"]
    _, model, rows = untrained("codenn", snippets, max_length=6)
    row = Dataset.of([rows.texts[0].replace("the", "a zebra's").replace("def", "def zebra")])
    visible = visible_to_model(model.tokenizer, row, {1})
    assert visible.texts == ["read a zebra's file in a file\x1edef read file x return"]


def test_a_summarizer_can_write_as_much_as_its_references_whatever_it_reads(tmp_path):
    rows = [(f"def f{n}(): pass", "word " * 30 + str(n)) for n in range(20)]
    _, model, _ = untrained("codenn", write_csv(tmp_path / "long.csv", rows, header=("code", "summary")))
    assert model.classifier.architecture.slots == (32, 16)


def test_the_published_loss_of_deepcs_equals_pytorchs_ranking_loss(snippets):
    torch = pytest.importorskip("torch")
    task, model, rows = untrained("deepcs", snippets, published=True)
    corpus = encode_rows(task, model, rows.take([0, 0, 1, 8, 300]))
    network = model.classifier
    batch = corpus.batch(np.arange(5), sum(network.architecture.slots))
    queries, codes = map(torch.tensor, retrieval.embeddings([network], None, corpus))
    # The first two rows are copies, and so no wrong answer to each other.
    own, other = np.array([pair for pair in itertools.permutations(range(5), 2) if sum(pair) > 1]).T
    good, bad = (torch.cosine_similarity(codes[own], queries[each]) for each in (own, other))
    expected = torch.nn.functional.margin_ranking_loss(good, bad, torch.ones(len(own)), margin=0.05)
    found = jax.jit(lambda own: task.loss(own, batch, embed_masked(own, batch, None)))(network)
    # Rows 1 and 8 have the same words, and so lie within the margin. Row 300 lies well outside it.
    assert (good - bad).min() < 0.04 and (good - bad).max() > 0.06
    assert float(found) == pytest.approx(expected.item(), abs=1e-5)


def test_the_published_dwen_reads_two_mean_vectors_side_by_side_and_is_saved(reports, tmp_path):
    _, model, rows = untrained("dwen", reports, published=True)
    tj.save_model(model, tmp_path / "model")
    network = model.classifier
    pair = [rows.texts[0], rows.texts[40]]
    words = [code_tokens(" ".join(text.split("\x1e")[:2])) for text in pair]
    table = np.asarray(network.table[...])
    x = np.concatenate([table[[model.tokenizer.index.get(word, 1) for word in own]].mean(axis=0) for own in words])
    for layer in (network.first, network.second):
        x = np.maximum(layer(x), 0)
    found = tj.load_model(tmp_path / "model").probabilities(["\x1e".join(pair)])
    assert found[0, 1] == pytest.approx(float(jax.nn.sigmoid(network.head(x))[0]), abs=1e-5)


def test_only_some_systems_have_a_published_variant(snippets):
    for published, dropout in ((False, 0.1), (True, 0.5)):
        task, model, rows = untrained("codenn", snippets, published=published)
        assert TaskTraining(task, model, rows, rows, TrainingOptions()).trial().objective.dropout_rate == dropout
    with pytest.raises(tj.UserError, match="--published is for"):
        TrainConfig(system="codebert", published=True)


def test_duplicates_are_also_scored_at_one_to_four(reports):
    true = np.arange(80) % 2
    said = np.random.default_rng(0).integers(2, size=80)
    found = read("hindbr", reports)[0].metrics(np.stack([true, said], axis=1))
    weights = 4 - 3 * true
    assert found["accuracy_at_1_to_4"] == pytest.approx(metrics.accuracy_score(true, said, sample_weight=weights))
    assert found["f1_at_1_to_4"] == pytest.approx(metrics.f1_score(true, said, sample_weight=weights))
    assert found["f1"] == pytest.approx(metrics.f1_score(true, said))


def test_no_chain_of_duplicates_crosses_a_split_and_no_answer_is_read(reports):
    task, data = read("dwen", reports)
    splits = BENCHMARK.split(data)
    keys = [set(getattr(splits, split).keys.ravel()) for split in SPLITS]
    assert all(first.isdisjoint(second) for first, second in itertools.combinations(keys, 2))
    assert all(size % 3 == 0 for size in splits.sizes().values())
    pairs = task.io.examples(splits.test, 0)
    assert pairs.labels.count("duplicate") * 2 == len(pairs) == len(splits.test) // 3 * 4
    assert not any("duplicate" in text.lower() for text in pairs.texts)
    again, _ = Splitter(5, protect_test=True).held_out(data, splits.record(), "test")
    assert list(again.texts) == list(splits.test.texts)


@pytest.mark.slow
def test_real_leaks_are_closed(real_data):
    _, data = read("deepcs", real_data / "codesearchnet_python", test_data=str(real_data / "cosqa_search"))
    splits = BENCHMARK.split(data)
    assert len(splits.test) == 500 and 400 < int(splits.notes[-1].split()[0]) < 700
    splits = BENCHMARK.split(read("codenn", real_data / "tlcodesum_java")[1])
    train, test = ({half for text in rows.texts for half in text.split("\x1e")} for rows in (splits.train, splits.test))
    assert train.isdisjoint(test) and len(splits.test) > 1500


def test_only_the_chosen_field_is_masked_and_whole_words_stay_together(snippets):
    task, model, rows = untrained("deepcs", snippets)
    corpus = encode_rows(task, model, rows.take(range(20)))
    tokens = model.tokenizer.encode(rows.texts[0]).tokens
    for field, expected in (("query", "read the file in a file"), ("code", "read file file of def x return x")):
        focused = encode_rows(task, focus_on_field(task, model, field), rows.take(range(20)))
        hidden = masked_corpus(focused, jax.random.key(0), 1.0, False).word_numbers(0) == HIDDEN
        assert " ".join(np.array(tokens)[hidden]) == expected
    half = masked_corpus(corpus, jax.random.key(0), 0.5, True)
    for row in range(20):
        words = corpus.word_numbers(row)
        hidden = half.word_numbers(row) == HIDDEN
        assert len(set(words[hidden])) == 3 and set(words[hidden]).isdisjoint(words[~hidden])


def test_masked_code_is_neither_read_nor_copied(snippets):
    task, model, rows = untrained("transformer_summary", snippets, vocabulary=6)
    corpus = masked_corpus(encode_rows(task, model, rows.take([0, -1])), jax.random.key(0), 1.0, False)
    first, second = generation.summaries([model.classifier], None, corpus, 1)
    assert first.tolist() == second.tolist() and first.max() < model.tokenizer.written


@pytest.mark.parametrize("system", ["codenn", pytest.param("transformer_summary", marks=pytest.mark.slow)])
def test_a_wide_beam_finds_the_best_summary_of_a_brute_force_search(snippets, system):
    task, model, rows = untrained(system, snippets, vocabulary=4)
    config = model.classifier.architecture
    batch = encode_rows(task, model, rows.take([0])).batch(np.arange(1), sum(config.slots))
    longest = config.slots[0]
    # A leaning to the end mark keeps the best summary short enough to enumerate.
    model.classifier.head.bias[...] = np.float32(5 * (np.arange(config.written) == 2))
    words = {3, 4} | (set(batch.ids[0, longest:].tolist()) - {0, 1} if system != "codenn" else set())
    options = [[*some, 2] for size in (1, 2) for some in itertools.product(sorted(words), repeat=size)]
    found = np.asarray(generation.beam_search([model.classifier], None, batch, 64))[0]
    every = jax.tree.map(lambda leaf: np.repeat(leaf, len(options) + 1, axis=0), batch)
    every.ids[:, :longest] = [*(own + [0] * (longest - len(own)) for own in options), found]
    values, real = generation.word_likelihoods(
        model.classifier, every, embed_masked(model.classifier, every, None), strict=True
    )
    means = np.asarray((values * real).sum(axis=1) / real.sum(axis=1))
    assert 2 in found and means[-1] >= means[:-1].max() - 1e-5


@pytest.fixture(scope="module")
def codenn(snippets, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("codenn")
    run("train", system="codenn", data=snippets, workdir=workdir, **SMALL | {"steps": 100})
    return workdir


def test_the_decoders_machines_equal_a_fit_to_every_logit(codenn, snippets):
    model = tj.load_model(codenn)
    (task, rows) = read("codenn", snippets)
    corpus = encode_rows(task, model, rows)
    steps = jax.device_get(decoder_steps(model.classifier, corpus.batch(np.arange(len(corpus)), 24)))
    found = diagnose_decoder(model.classifier, corpus)
    states = steps.states[steps.real & steps.correct].astype(float)
    logits = model.classifier.head(steps.features)
    wanted = np.asarray(logits)[steps.real & steps.correct]
    fitted = LinearRegression().fit(states, wanted).predict(states)
    machine = found.machines.oracle
    np.testing.assert_allclose(states @ machine.weights.T + machine.bias, fitted, atol=0.02)
    assert machine.r2 == pytest.approx(metrics.r2_score(wanted, fitted, multioutput="variance_weighted"), abs=1e-4)
    assert found.misclassified == (steps.real & ~steps.correct).sum() > 0


def test_codenn_is_repaired_in_both_tables_beside_its_controls(codenn, snippets, tmp_path, in_browser):
    found = run("repair", model=codenn, data=snippets, workdir=tmp_path, steps=50, regulation_steps=50)
    old, new = (np.asarray(tj.load_model(folder).classifier.table[...]) for folder in (codenn, tmp_path))
    moved = (old != new).any(axis=1)
    written = tj.load_model(codenn).tokenizer.written
    assert moved[:written].any() and moved[written:].any()
    assert set(found["methods"]) == {"original", "trader", "finetune", "random_dims"}
    assert found["gain"]["accuracy"] == pytest.approx(found["after"]["accuracy"] - found["before"]["accuracy"])
    assert "random_dims" in in_browser(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["deepcs", "transformer_summary", "hindbr"])
def test_a_system_learns_and_is_saved_audited_and_asked(system, snippets, reports, tmp_path, in_browser):
    data = reports if system == "hindbr" else snippets
    found = run("train", system=system, data=data, workdir=tmp_path / "train", **SMALL)
    assert found["test"]["low"] > found["floor"]["score"]
    # The product alone decides five pairs of reports in six, and those have no subset.
    limit = 60 if system == "hindbr" else 12
    audit = run("audit", model=tmp_path / "train", data=data, workdir=tmp_path / "audit", limit=limit, threshold=0.6)
    assert (
        audit["accuracy"] == pytest.approx(found["test"]["score"]) and audit["masking"][-1]["score"] < audit["accuracy"]
    )
    records = list(map(json.loads, (tmp_path / "audit" / "subsets.jsonl").read_text().splitlines()))
    subsets = [subset for record in records for subset in record["subsets"]]
    assert subsets and all(subset["confidence"] >= audit["sis"]["threshold"] for subset in subsets)
    assert "Baseline" in in_browser(tmp_path / "train") and "The words that decide" in in_browser(tmp_path / "audit")

    run("predict", model=tmp_path / "train", data=data, out=tmp_path / "said.csv")
    said, given = (list(csv.DictReader(path.read_text().splitlines())) for path in (tmp_path / "said.csv", data))
    answers = {row["id"]: row["summary"] for row in given} if system == "hindbr" else {}
    column = "code" if system == "deepcs" else "summary"
    right = [
        answers.get(ours["prediction"], ours["prediction"]) == row[column]
        for ours, row in zip(said, given, strict=True)
    ]
    assert np.mean(right) > 0.3


@pytest.mark.slow
def test_a_study_reports_every_variant_against_its_floor(reports, tmp_path, in_browser, overflow):
    found = run(
        "study", system="dwen", data=reports, workdir=tmp_path, ensemble=2, threshold=0.7, row_shares=0.01, **SMALL
    )
    expected = {"rows1", "full", "ensemble", "sis", "random"} | {
        kind + rate for kind in ("mask", "word") for rate in ("15", "40", "80")
    }
    assert set(found["scores"]) == set(found["scores_masked"]) == expected
    assert found["floor"] == 0.5 and found["scores"]["full"] > 0.9 > found["scores_masked"]["mask80"]
    assert found["scores"]["rows1"] < found["scores"]["full"]
    assert found["all_masked"] == pytest.approx(0.5, abs=0.1) and "not within 10%" in found["verdict"]
    assert "Trained and scored masked" in (page := in_browser(tmp_path)) and "The same on the whole text" in page
    examples = found["sets"]["dwen"]["examples"]
    assert len(examples) == 12 and all(each["answer"] == each["answer_on_subset"] for each in examples)
    assert any(0 < len(each["positions"]) < len(each["words"]) / 2 for each in examples) and "subset marked" in page
    # The mean vector makes any two reports look alike, so that only duplicates would have empty subsets.
    sizes = found["sets"]["dwen"]["subsets"]
    assert max(sizes["empty_by_class"].values()) - min(sizes["empty_by_class"].values()) < 0.5
    assert found["size_alone"] == sizes["size_alone"]["score"] and "size alone" in page
    assert found["leads"]["all_masked"]["low"] > 0.2
    assert "resampled" not in (tmp_path / "result.json").read_text()
    assert not overflow(tmp_path)


@pytest.mark.slow
def test_a_studys_subsets_are_not_empty_for_the_class_that_the_mask_stands_for(tmp_path):
    # Only one class has a telling word, so a text of mean vectors reads as the other.
    random = np.random.default_rng(0)
    rows = [
        (" ".join(random.permutation([*random.choice(FILLER, 6), *["awful"] * (n % 2)])), f"c{n % 2}")
        for n in range(400)
    ]
    flags = {"hidden": 8, "steps": 300, "learning_rate": 0.01, "mask_rates": 0.5, "by_word": False, "ensemble": 1}
    found = run(
        "study", data=write_csv(tmp_path / "rows.csv", rows), workdir=tmp_path / "study", threshold=0.7, **flags
    )
    assert found["scores"]["full"] > 0.9 and found["sets"]["classifier"]["subsets"]["empty"] < 0.1


def test_the_size_of_a_subset_alone_scores_what_it_gives_away():
    labels = np.arange(400) % 2
    rows = Dataset.of([f"t{n}" for n in range(400)], [f"c{label}" for label in labels])
    model = tj.wrap(lambda texts: [0.5] * len(texts), ["c0", "c1"])
    task = GlueTask().for_model(model)
    random = np.random.default_rng(0)

    def score(train_sizes, test_sizes):
        outcomes = size_only_outcomes(task, model, rows, train_sizes, rows, test_sizes)
        assert outcomes[:, 0].tolist() == labels.tolist()
        return task.main_score(outcomes)

    telling = labels * random.integers(1, 30, 400)
    assert score(telling, telling) == 1 and empty_by_class(task, model, rows, telling) == {"c0": 1, "c1": 0}
    assert score(*random.integers(0, 30, (2, 400))) == pytest.approx(0.5, abs=0.08)


def test_the_replacement_of_a_system_calls_neither_class_more_often(reports):
    trained = tj.run("train", system="dwen", data=reports, **SMALL).model
    task, data = read("dwen", reports)
    task = task.for_model(trained)
    model = focus_on_field(task, trained, "text")
    rows = task.io.examples(data, 0)
    masked = masked_corpus(encode_rows(task, model, rows), jax.random.key(0), 1.0, False)
    with_mean, neutral = (
        task.answers([model.classifier], masked, vector, 1) for vector in (None, task_replacement(task, model, rows))
    )
    assert np.abs(neutral[:, 1] - 0.5).mean() < 0.25 < np.abs(with_mean[:, 1] - 0.5).mean()


@pytest.mark.parametrize(("lost", "reading"), [(0, "not needed"), (8, "cannot tell"), (40, "not within 10%")])
def test_a_studys_verdict_follows_the_paired_interval(lost, reading):
    labels = np.arange(200) % 2

    def scored(answers):
        return score_outcomes(
            GlueTask(), np.stack([labels, answers], axis=1), Dataset.of([f"t{n}" for n in range(len(labels))])
        )

    floor, good, masked = scored(0 * labels), *(scored(labels ^ (np.arange(200) < n)) for n in (20, 20 + lost))
    variants = {"full": Variant(good), "mask80": Variant(good, masked=masked)}
    one = StudiedSet("accuracy", variants, [AuditScores(floor, 0.5)], None, floor, floor, 1, None, [])
    found = study_findings({"one": one})
    assert reading in found.verdict and found.kept.masked_text.above_floor == pytest.approx(1 - lost / 80)
    # The same answers keep exactly all of the lead, which only a paired interval shows.
    assert found.kept.full_text == RetainedScore(1, 1, 1, 1)


def test_a_study_of_several_sets_gives_each_note_once():
    scores = score_outcomes(GlueTask(), np.array([[0, 0], [1, 1]]), Dataset.of(["a", "b"]))
    notes = {"a": ["All.", "Two."], "b": ["All.", "One."], "c": ["Two.", "All."]}
    sets = {
        name: StudiedSet(
            "accuracy", {"full": Variant(scores)}, [AuditScores(scores, 1)], None, scores, scores, 1, None, own
        )
        for name, own in notes.items()
    }
    assert study_findings(sets).notes == ["All.", "a, c: Two.", "b: One."]


@pytest.mark.parametrize("labels", [("not_duplicate", "duplicate"), ("duplicate", "not_duplicate")])
def test_f1_is_that_of_the_named_positive_class_in_either_order(labels):
    task = GlueTask("f1").for_model(tj.wrap(lambda texts: [0.5] * len(texts), labels))
    true, said = np.random.default_rng(0).choice(2, size=(2, 80), p=[0.7, 0.3])
    expected = metrics.f1_score(np.array(labels)[true], np.array(labels)[said], pos_label="duplicate")
    assert task.main_score(np.stack([true, said], axis=1)) == pytest.approx(expected)
    assert "class 'duplicate'" in task.notes[0]


def test_codenn_is_tuned_and_judged_on_different_new_rows(codenn, snippets, tmp_path):
    new = [(f"def other{n}(x): return list_of(x)", f"read the file number {n}") for n in range(100)]
    rows = [*csv.reader(snippets.read_text().splitlines()[1:]), *new]
    data = write_csv(tmp_path / "more.csv", rows, header=("code", "summary"))
    found = run("repair", model=codenn, data=data, workdir=tmp_path / "repair", steps=50, regulation_steps=50)
    assert sum(found["data"]["splits"].values()) == len(rows)
    record = tj.load_model(tmp_path / "repair").record
    assert record.validation.isdisjoint(record.test) and record.trained.isdisjoint(record.test)
    assert run("diagnose", model=codenn, data=data, workdir=tmp_path / "diagnosis")["diagnosis"]["faulty"]
