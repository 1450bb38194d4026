import csv
import io
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hyperbole
from helpers.builders import make_fake_results
from helpers.datasets import make_interaction_log, write_study
from hyperbole import InputError
from hyperbole.commands import run
from hyperbole.data.interactions import Rows
from hyperbole.engine import experiment
from hyperbole.models import dhcf
from hyperbole.models.dhcf import DHCF
from hyperbole.ops.layers import make_embedding_table, make_linear_layer
from hyperbole.protocols.metric_spec import METRIC_KINDS, Metric
from hyperbole.reports.regression.baseline import build_baseline_entries, read_baseline
from hyperbole.reports.regression.comparison import CheckReport, compare_with_baseline
from hyperbole.reports.regression.outcomes import compute_allowance

STUDY = {
    "datasets": ["ml-100k"],
    "protocol": "sparse",
    "metrics": ["recall@20"],
    "seeds": 1,
    "models": {"DHCF": {"epochs": 5}},
}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("check") / "baseline.csv"
    assert hyperbole.check(STUDY, path, accept=True).passed
    return path


def run_check(*arguments, **options):
    """Return whether the check passed, and the set of its outcomes."""
    report = hyperbole.check(*arguments, **options)
    return report.passed, {comparison.outcome for comparison in report.comparisons}


def test_unchanged_code_passes_with_another_thread_count(baseline):
    torch.set_num_threads(2)
    try:
        assert run_check(STUDY, baseline, jobs=1) == (True, {"same"})
    finally:
        torch.set_num_threads(1)


def test_disabled_propagation_fails(baseline, monkeypatch):
    monkeypatch.setattr(DHCF, "propagate_embeddings", lambda self, nodes=slice(None): self.embedding[nodes])
    assert run_check(STUDY, baseline) == (False, {"drop"})


def test_shuffled_scores_fail(baseline, monkeypatch):
    full_sort_predict = DHCF.full_sort_predict

    def shuffle_scores(model, interaction):
        scores = full_sort_predict(model, interaction)
        return scores[torch.randperm(len(scores))]

    monkeypatch.setattr(DHCF, "full_sort_predict", shuffle_scores)
    assert run_check(STUDY, baseline) == (False, {"drop"})


def leak_test_rows(monkeypatch):
    build_trainer = experiment.build_trainer

    def build_leaking_trainer(spec, ids, stage, *arguments):
        train_rows = Rows.concatenate_rows([stage.train, stage.queries[0].relevant]).sort_by_user()
        return build_trainer(spec, ids, replace(stage, train=train_rows), *arguments)

    monkeypatch.setattr(experiment, "build_trainer", build_leaking_trainer)


def test_test_rows_leaked_into_training_fail(baseline, monkeypatch):
    leak_test_rows(monkeypatch)
    assert run_check(STUDY, baseline) == (False, {"jump"})
    assert run_check(STUDY, baseline, allow_gains=True) == (True, {"jump"})


def swap_initialization_order(monkeypatch):
    """Make DHCF draw its layer's weights before its embeddings."""
    layers = []

    def make_layer_then_embedding(row_count, embedding_size):
        layers.append(make_linear_layer(embedding_size, embedding_size))
        return make_embedding_table(row_count, embedding_size)

    monkeypatch.setattr(dhcf, "make_embedding_table", make_layer_then_embedding)
    monkeypatch.setattr(dhcf, "make_linear_layer", lambda *_: layers.pop())


def test_three_seeds_pass_swapped_initialization_and_fail_a_regression_and_a_leak(monkeypatch):
    study = STUDY | {"seeds": 3}
    hyperbole.check(study, "accepted.csv", accept=True, jobs=1)
    swap_initialization_order(monkeypatch)
    passed, outcomes = run_check(study, "accepted.csv", jobs=1)
    assert (passed, outcomes - {"same"}) == (True, {"seed noise"})
    with monkeypatch.context() as patch:
        patch.setattr(DHCF, "propagate_embeddings", lambda self, nodes=slice(None): self.embedding[nodes])
        assert run_check(study, "accepted.csv", jobs=1) == (False, {"drop"})
    leak_test_rows(monkeypatch)
    assert run_check(study, "accepted.csv", jobs=1) == (False, {"jump"})


def check_values(accepted_values, current_values, **fields):
    entries = build_baseline_entries(make_fake_results("A", accepted_values))
    results = make_fake_results("A", current_values, **fields)
    return CheckReport("study", compare_with_baseline(entries, results, lambda _: True, 0.02, allow_gains=False))


@pytest.mark.parametrize(
    ("current_values", "fields", "expected"),
    [
        ([0.104, 0.098, 0.1], {}, ["seed noise", "seed noise", "seed noise"]),
        ([0.104, 0.098, 0.1], {"random": False}, ["jump", "drop", "jump"]),
        ([0.099, 0.102, 0.096], {}, ["same", "same", "same"]),  # Significant, but within the tolerance.
        ([0.097, 0.1, 0.094], {}, ["drop", "drop", "drop"]),  # One standard deviation, in every seed.
        ([0.095, 0.075, 0.08], {}, ["drop", "drop", "drop"]),  # p = 0.13, but 5.6 standard deviations.
        ([0.104, 0.06, 0.097], {}, ["seed noise", "drop", "same"]),  # One seed diverges.
        ([0.104, 0.098], {}, ["jump", "drop", "missing"]),
        ([0.104, 0.098, 0.1], {"data_hash": "other"}, ["data changed"] * 3),
    ],
)
def test_a_change_past_the_tolerance_passes_only_as_seed_noise(current_values, fields, expected):
    report = check_values([0.1, 0.103, 0.097], current_values, **fields)
    assert [item.outcome for item in sorted(report.comparisons, key=lambda item: item.key.seed)] == expected
    assert report.passed == (set(expected) <= {"same", "seed noise"})


@pytest.mark.parametrize(
    ("value", "is_random", "may_be_noise"), [(0.1042, True, True), (0.1042, False, False), (0.3, True, False)]
)
def test_one_seed_suggests_a_leak_only_if_noise_cannot_explain_the_jump(value, is_random, may_be_noise):
    report = check_values([0.1], [value], random=is_random)
    assert not report.passed
    assert ("3 seeds would tell" in str(report), "look for a leak" in str(report)) == (may_be_noise, not may_be_noise)


@pytest.mark.parametrize(("values", "expected"), [([0.1], "2.0%"), ([0.1, 0.103, 0.097], "13.1%")])
def test_the_report_states_the_detectable_drop(values, expected):
    # With three seeds it is (t(0.975, 2) + t(0.8, 2)) * sqrt(2 / 3) * 3% = (4.303 + 1.061) * 0.8165 * 3%.
    assert f"detects a drop of about: A {expected}." in str(check_values(values, values))


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({"models": {"Popularity": {}}}, {}, (False, {"same", "missing"})),
        ({"metrics": ["hit@10"]}, {}, (False, {"new", "missing"})),
        ({}, {"models": ["Popularity"], "seeds": 1}, (True, {"same"})),
        ({}, {"seeds": [1]}, (True, {"same"})),
        ({"seeds": 1}, {}, (False, {"same", "missing"})),
        ({}, {"models": ["EASE"]}, (False, {"new"})),
        ({"protocol": "leave-one-out"}, {}, (False, {"new", "protocol changed"})),
        ({"split_seed": 9}, {}, (False, {"protocol changed"})),
        ({"datasets": [{"path": "other.csv", "name": "log"}]}, {}, (False, {"data changed"})),
        ({"models": {"Popularity": {}, "RP3beta": {"beta": 9.0}}}, {}, (False, {"same", "drop"})),
        ({"models": {"Popularity": {}, "RP3beta": {"beta": 9.0}}}, {"tolerance": 0.9}, (True, {"same"})),
    ],
)
def test_each_study_change_gives_its_outcome(log_file, change, options, expected):
    make_interaction_log(seed=1).to_csv("other.csv", index=False)
    content = {"models": {"Popularity": {}, "RP3beta": {}}, "seeds": 2, "metrics": ["ndcg@5"]}
    hyperbole.check(write_study(**content), "accepted.csv", accept=True)
    assert run_check(write_study(**content | change), "accepted.csv", **options) == expected


def test_cli_writes_junit_and_markdown_and_a_filtered_accept_retains_other_entries(cli, log_file):
    variants = {"=a & <b>": {"beta": 0.5}}
    arguments = [
        "check",
        write_study(models={"Popularity": {}, "RP3beta": {"variants": variants}}),
        "--baseline",
        "accepted.csv",
    ]
    assert [cli(*arguments, *flags)[0] for flags in ([], ["--accept"], [])] == [2, 0, 0]
    accepted = Path("accepted.csv").read_text()
    for model_flag in ("RP3beta", "RP3beta:"):
        assert cli(*arguments, "--accept", "--models", model_flag)[0] == 0
        assert Path("accepted.csv").read_text() == accepted
    write_study()
    status, output, _ = cli(*arguments)
    cases = ElementTree.parse("results/study/check.xml").findall(".//testcase[failure]")
    assert (status, output) == (1, Path("results/study/check.md").read_text())
    assert [case.get("name").split(",")[0] for case in cases] == ["RP3beta", "RP3beta ('=a & <b>)"]


def test_a_failed_run_is_not_accepted(log_file):
    study = write_study(models={"BPR": {"embedding_size": -1}})
    assert run_check(study, "accepted.csv", accept=True) == (False, {"failed"})
    assert not Path("accepted.csv").exists()


def test_accept_does_not_overwrite_a_file_that_is_not_a_baseline(log_file):
    expected = Path(log_file).read_bytes()
    with pytest.raises(InputError, match="is not a baseline"):
        hyperbole.check(write_study(), log_file, accept=True)
    assert Path(log_file).read_bytes() == expected


def test_a_large_relative_drop_of_a_small_value_fails(load_public_dataset):
    load_public_dataset("ml-100k")
    study = {"datasets": ["ml-100k"], "protocol": "time-cut", "metrics": ["precision@20"], "seeds": 1}
    hyperbole.check(study | {"models": {"RP3beta": {}}}, "accepted.csv", accept=True)
    assert run_check(study | {"models": {"RP3beta": {"beta": 3.0}}}, "accepted.csv") == (False, {"drop"})


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [
        ("precision@20", 0.002, 0.0001),
        ("hit@20", 0.02, 0.002),
        ("mrr@20", 0.02, 0.001),
        ("ndcg@20", 0.02, 0.000738),
        ("ndcg@1", 0.02, 0.002),
        ("hit@20", 0.5, 0.01),
        ("hit@20", 0.002, 0.0004),
    ],
)
def test_the_allowance_for_a_thousand_queries_is_in_the_metrics_units(metric, value, expected):
    assert compute_allowance(Metric.from_text(metric), value, 1000) == pytest.approx(expected, abs=2e-6)


@given(st.sampled_from(METRIC_KINDS), st.integers(1, 100), st.floats(1e-6, 1), st.integers(1, 10**6))
def test_the_allowance_is_between_2_and_20_percent_of_the_value(kind, k, value, query_count):
    assert 0.02 * value <= compute_allowance(Metric(kind, k), value, query_count) <= 0.2 * value


@pytest.fixture
def passed_check(cli, log_file):
    """Return the arguments of a check that has just passed."""
    study = write_study(models={"RP3beta": {"variants": {"=a, b": {"beta": 0.5}}}})
    arguments = ["check", study, "--baseline", "accepted.csv", "--out", "out"]
    assert cli(*arguments, "--accept")[0] == 0
    assert "passed" in Path("out/check.md").read_text()
    return arguments


def count_junit_cases(tag):
    return len(ElementTree.parse("out/check.xml").findall(f".//testcase/{tag}"))


@pytest.mark.parametrize("broken_file", ["study.toml", "accepted.csv", "log.csv"])
def test_bad_input_replaces_the_reports_of_an_earlier_check(cli, passed_check, broken_file):
    Path(broken_file).unlink()
    assert cli(*passed_check)[0] == 2
    summary = Path("out/check.md").read_text()
    assert ("passed" in summary, broken_file in summary, count_junit_cases("error")) == (False, True, 1)


def test_the_reports_do_not_say_passed_during_training(passed_check, monkeypatch):
    def interrupt_run(*_):
        assert ("did not finish" in Path("out/check.md").read_text(), count_junit_cases("error")) == (True, 1)
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "run_study", interrupt_run)
    with pytest.raises(KeyboardInterrupt):
        hyperbole.check("study.toml", "accepted.csv", out="out")


def test_a_users_file_with_a_reports_name_is_rejected_before_training(cli, passed_check, monkeypatch):
    monkeypatch.setattr(run, "run_study", lambda *_: pytest.fail("training started"))
    Path("out/check.md").write_text("my notes")
    assert cli(*passed_check)[0] == 2
    assert (Path("out/check.md").read_text(), count_junit_cases("error")) == ("my notes", 1)


def test_junit_fails_when_nothing_was_compared(cli, passed_check):
    assert (cli(*passed_check, "--models", "Popularity")[0], count_junit_cases("failure")) == (1, 1)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("delimiter", "decimal_mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_a_baseline_that_a_spreadsheet_saved_has_the_same_entries(passed_check, quoting, delimiter, decimal_mark):
    rows = list(csv.reader(io.StringIO(Path("accepted.csv").read_text())))
    with Path("saved.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        for row in rows:
            cells = [cell.removeprefix("'").replace("0.", f"0{decimal_mark}") for cell in row]
            writer.writerow(cells + [""] * (len(rows[1]) - len(row)))
    assert read_baseline(Path("saved.csv")) == read_baseline(Path("accepted.csv"))


def test_a_merge_conflict_is_reported_and_never_overwritten(cli, passed_check):
    *first_lines, last_line = Path("accepted.csv").read_text().splitlines()
    conflict = "\n".join([*first_lines, "<<<<<<< HEAD", last_line, "=======", last_line, ">>>>>>> topic"])
    Path("accepted.csv").write_text(conflict)
    status, _, errors = cli(*passed_check, "--accept")
    assert (status, "line 4: unresolved merge conflict" in errors) == (2, True)
    assert Path("accepted.csv").read_text() == conflict
