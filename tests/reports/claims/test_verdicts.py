import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from helpers.builders import make_fake_results
from helpers.datasets import write_study
from hyperbole import InputError
from hyperbole.reports.claims.report import Verification
from hyperbole.reports.claims.schema import Diagnostic, load_papers
from hyperbole.reports.claims.verdicts import evaluate_claims


def make_results(model, values, study="quickstart", **fields):
    return [replace(result, study=study) for result in make_fake_results(model, values, **fields)]


CLAIM_DEFAULTS = {
    "study": "quickstart",
    "datasets": ["d"],
    "protocol": "sparse",
    "candidates": "all",
    "metrics": ["recall@20"],
}
RESULTS = [
    *make_results("A", [0.200, 0.201, 0.202]),
    *make_results("B", [0.100, 0.102, 0.101]),
    *make_results("Noisy", [0.1, 0.2, 0.3]),
    *make_results("Two", [0.2, 0.2]),
]


def write_paper(claim, **defaults):
    content = {"description": "A paper", "source": "Here", "defaults": CLAIM_DEFAULTS | defaults, "claims": [claim]}
    Path("paper.toml").write_text(tomli_w.dumps(content))
    return "paper.toml"


def make_builtin_paper(claim):
    (paper,) = load_papers([write_paper(claim)])
    return replace(paper, directory=None)


def replace_study(paper, study):
    return replace(paper, claims=[claim.model_copy(update={"study": study}) for claim in paper.claims])


def evaluate_claim(claim, results):
    (finding,) = evaluate_claims(make_builtin_paper(claim), results)
    return finding


@pytest.mark.parametrize(
    ("claim", "expected_verdict", "expected_reason"),
    [
        ({"values": {"A": [0.205]}}, "reproduced", "within 5%"),
        ({"values": {"A": [0.1]}}, "not reproduced", "higher"),
        ({"values": {"A": [0.3]}}, "not reproduced", "lower"),
        ({"values": {"A": [0.21]}}, "inconclusive", "crosses"),
        ({"values": {"Two": [0.2]}}, "inconclusive", "fewer than 3"),
        ({"values": {"Absent": [0.2]}}, "not run", ""),
        ({"model": "A", "beats": ["B"]}, "reproduced", "p ="),
        ({"model": "B", "beats": ["A"]}, "not reproduced", "A is higher"),
        ({"model": "A", "beats": ["Noisy"]}, "inconclusive", "not significant"),
        ({"model": "A", "beats": ["B", "Noisy"], "gain": 0.5}, "inconclusive", "not significant"),
        ({"text": "It is best", "not_checkable": "private data"}, "not checkable", "private data"),
        ({"values": {"A": [0.2]}, "protocol": "leave-one-out"}, "not run", "runs under sparse do not count"),
        ({"values": {"A": [0.2]}, "protocol": {"name": "sparse", "train_share": 0.2}}, "not run", "do not count"),
        ({"values": {"A": [0.2]}, "candidates": "sampled"}, "not run", ""),
        ({"values": {"A": [0.2]}, "metrics": ["recall@10"]}, "not run", ""),
    ],
)
def test_a_claim_gets_the_expected_verdict_and_reason(claim, expected_verdict, expected_reason):
    finding = evaluate_claim(claim, RESULTS)
    assert finding.verdict == expected_verdict
    assert expected_reason in finding.reason
    assert bool(finding.reason) == bool(expected_reason)


def test_only_runs_of_the_named_study_are_evidence():
    other_results = make_results("A", [0.9, 0.9, 0.9], recipe="other", study="other")
    claim = {"values": {"A": [0.2]}}
    assert evaluate_claim(claim, other_results).verdict == "not run"
    assert evaluate_claim(claim, other_results + RESULTS).verdict == "reproduced"
    paper_without_study = replace_study(make_builtin_paper(claim), None)
    assert "several different runs" in evaluate_claims(paper_without_study, other_results + RESULTS)[0].reason


@pytest.mark.parametrize("study", ["quickstart", None])
def test_of_two_engines_only_the_row_with_more_seeds_is_evidence(study):
    newer_results = []
    for result in make_results("A", [0.9, 0.9], recipe="new"):
        record = result.record.model_copy(update={"key_inputs": result.record.key_inputs | {"source": "new"}})
        newer_results.append(replace(result, record=record))
    paper = replace_study(make_builtin_paper({"values": {"A": [0.2]}}), study)
    for results in (newer_results + RESULTS, RESULTS + newer_results):
        (finding,) = evaluate_claims(paper, results)
        assert (finding.verdict, finding.measured[:6]) == ("reproduced", "0.2010")


@pytest.mark.parametrize(
    "comparison",
    [{"beats": ["A"]}, {"model": "B", "beats": ["A"]}, {"beats": ["A"], "gain": 0.5}, {"model": "B", "gain": 0.5}],
)
def test_a_claim_with_values_and_a_comparison_evaluates_both(comparison):
    findings = evaluate_claims(make_builtin_paper({"values": {"A": [0.201], "B": [0.101]}} | comparison), RESULTS)
    assert [(finding.statement, finding.verdict) for finding in findings] == [
        ("A", "reproduced"),
        ("B", "reproduced"),
        ("B beats A", "not reproduced"),
    ]


def test_a_gain_claim_shows_the_published_and_the_measured_gain():
    finding = evaluate_claim({"model": "A", "beats": ["B"], "gain": 0.25}, RESULTS)
    assert (finding.published, finding.verdict) == ("+25.0%", "reproduced")
    assert finding.measured == "0.2010 ± 0.0025 against 0.1010 ± 0.0025 (+99.0% ± 2.5%)"


def test_a_trend_compares_the_gains_under_two_protocols():
    dense_results = [
        *make_results("A", [0.4, 0.41, 0.42], protocol="ratio"),
        *make_results("B", [0.4, 0.4, 0.4], protocol="ratio"),
    ]
    claim = {"model": "A", "beats": ["B"], "gain_is_larger": [{}, {"protocol": "ratio"}]}
    assert evaluate_claim(claim, RESULTS + dense_results).verdict == "reproduced"


def test_a_trend_compares_the_gains_of_two_activity_groups():
    increasing_with_activity = make_results("A", [0.2, 0.201, 0.202], by_query=np.arange(1.0, 9))
    claim = {"model": "A", "beats": ["B"], "gain_is_larger": [{"activity": 1}, {"activity": 4}]}
    assert evaluate_claim(claim, increasing_with_activity + RESULTS[3:]).verdict == "not reproduced"


def test_custom_runs_are_not_evidence_and_tuned_runs_fill_the_tuned_column():
    results = [
        *make_results("A", [0.01, 0.01, 0.011], track="custom"),
        *make_results("A", [0.2, 0.2, 0.201], track="tuned"),
    ]
    verification = Verification([make_builtin_paper({"values": {"A": [0.2]}})], results, Path("my out"))
    (row,) = verification.display_tables[1].rows
    command = "hyperbole run quickstart --datasets d --models A --out 'my out/quickstart'"
    assert [cell.text for cell in row[-3:]] == ["not run", command, "reproduced"]
    assert not verification.all_reproduced


def test_verify_with_run_trains_the_required_models_and_evaluates_a_user_paper(cli, log_file):
    models = {"Popularity": {}, "RP3beta": {}, "BPR": {}}
    study = write_study(metrics=["recall@20"], protocol="ratio", seeds=3, models=models)
    defaults = {"study": study, "datasets": ["log"], "protocol": "ratio"}
    arguments = ["verify", "out", "--paper", "paper.toml"]

    write_paper({"model": "RP3beta", "beats": ["Popularity"]}, **defaults)
    status, output, _ = cli(*arguments, "--run", "--strict")
    assert status == 0
    assert "1 claims: 1 reproduced" in output
    assert len(list(Path("out/study/runs").iterdir())) == 6

    write_paper({"model": "Popularity", "beats": ["RP3beta"]}, **defaults)
    assert cli(*arguments)[0] == 0
    assert cli(*arguments, "--strict")[0] == 1


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"value": 1}, "nearest valid name is 'values'"),
        ({"values": {"A": [0.1, 0.2]}}, r"2 value\(s\) for 'A', but `metrics` has 1"),
        ({"values": {"A": [0.1]}, "gain": 0.5}, "`gain` requires both"),
        ({"model": "A", "beats": ["B"], "gain_is_larger": [{}, {"protocol": "ratios"}]}, "unknown protocol"),
    ],
)
def test_the_error_for_an_invalid_claim_has_its_number(claim, message):
    with pytest.raises(InputError, match=f"claim 1: .*{message}"):
        make_builtin_paper(claim)


def test_each_rival_is_shown_with_its_own_value_and_p_value():
    results = [*RESULTS, *make_results("Erratic", [0.1, 0.3, 0.5])]
    finding = evaluate_claim({"model": "B", "beats": ["A", "Erratic"], "gain": 0.1}, results)
    p_value = finding.reason.removeprefix("A is higher (p = ").removesuffix(")")
    assert float(p_value) < 0.001
    assert re.search(r"Erratic 0\.3000 ± \S+ \([^)]*p = 0\.23\) and A 0\.2010 ± ", finding.measured)
    assert finding.measured.endswith(f"p = {p_value})")


@pytest.mark.parametrize(("ties_won", "expected_cause"), [(0.39, "winning every tie gives 0.3900"), (0.3, "")])
def test_winning_ties_is_the_likely_cause_only_if_it_closes_the_gap(ties_won, expected_cause):
    results = make_results("A", [0.200, 0.201, 0.202], ties_won=ties_won)
    paper = make_builtin_paper({"values": {"A": [0.4]}, "headline": True})
    assert evaluate_claims(paper, results)[0].likely_cause == ""
    paper = replace(paper, diagnostics=[Diagnostic(flaw="winning-ties", model="A", source="The code")])
    verification = Verification([paper], results, Path())
    (finding,) = verification.findings[0].findings
    assert (finding.verdict_text, finding.likely_cause) == ("not reproduced (lower)", expected_cause)
    assert verification.markdown().count(f"Likely cause: {expected_cause}") == (2 if expected_cause else 0)
    assert "1 claims: 1 not reproduced (lower)." in verification.markdown()


def test_an_equivalent_claim_is_not_reproduced_in_strict_mode():
    results = [*RESULTS, *make_results("Equal", [0.202, 0.200, 0.201])]
    verification = Verification([make_builtin_paper({"model": "A", "beats": ["Equal"]})], results, Path())
    assert (verification.findings[0].findings[0].verdict, verification.all_reproduced) == ("equivalent", False)
