"""One model against the other rows, and the values for each query."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hyperbole
from helpers.builders import make_fake_results
from helpers.datasets import write_study
from hyperbole import InputError
from hyperbole.commands.compare import ComparisonReport
from hyperbole.reports.results import Results

VALUES = {"DHCF": [0.14, 0.25, 0.36], "BPR": [0.1, 0.2, 0.3], "EASE": [0.3, 0.4, 0.52], "NGCF": [0.2, 0.2, 0.4]}


@pytest.fixture
def results():
    runs = [run for model, values in VALUES.items() for run in make_fake_results(model, values)]
    runs += make_fake_results("Short", [0.1, 0.1]) + make_fake_results("Broken", [0] * 3, error="it raised")
    return Results("", runs + make_fake_results("BPR", [0.1] * 3, dataset="other"))


def test_gains_and_p_values_match_scipy(results):
    frame = results.compare_models("DHCF").set_index("rival")
    assert frame["outcome"].to_dict() == {
        "BPR": "higher",
        "EASE": "lower",
        "NGCF": "not significant",
        "Short": "not tested",
        "Broken": "not tested",
    }
    test = stats.ttest_rel(VALUES["DHCF"], VALUES["BPR"])
    expected = [0.25, *np.array(test.confidence_interval()) / 0.2, test.pvalue]
    assert frame.loc["BPR", ["gain", "gain_low", "gain_high", "p"]].tolist() == pytest.approx(expected)
    pairs = [(first, second) for first in VALUES for second in VALUES if first < second]
    p_values = [stats.ttest_rel(VALUES[first], VALUES[second]).pvalue for first, second in pairs]
    corrected = dict(zip(pairs, stats.false_discovery_control(p_values), strict=True))
    expected = [corrected["BPR", "DHCF"], corrected["DHCF", "EASE"], corrected["DHCF", "NGCF"]]
    assert frame["corrected_p"].tolist()[:3] == pytest.approx(expected)


def test_the_report_shows_intervals_and_the_reason_for_each_missing_test(results):
    text = ComparisonReport(results, "DHCF").markdown()
    assert "+25.0% ± 12.4%" in text
    assert "not tested: Short has 2 of the 3 seeds" in text
    assert "not tested: Broken has no finished run" in text
    assert "## DHCF on d, sparse, paper track" in text


def test_the_full_ranking_comes_first():
    results = Results("", make_fake_results("A", [(0.3, 0.1)]) + make_fake_results("B", [(0.2, 0.2)]))
    frame = results.compare_models("A")
    assert (frame["candidates"].tolist(), frame["gain"].tolist()) == (["all", "sampled"], pytest.approx([-0.5, 0.5]))


def test_a_model_name_must_identify_one_row_with_a_rival():
    runs = [run for variant in "xy" for run in make_fake_results("A", [0.1], variant=variant)]
    results = Results("", runs + make_fake_results("B", [0.1], variant="z"))
    with pytest.raises(InputError, match=r"no row has the label or model 'C'\. Give one of 'A \(x\)'"):
        results.compare_models("C")
    with pytest.raises(InputError, match=r"'A' has 2 rows .* Give one of 'A \(x\)', 'A \(y\)'"):
        results.compare_models("A")
    assert results.compare_models("A (y)")["rival"].tolist() == ["A (x)", "B (z)"]
    assert results.compare_models("B")["rival"].tolist() == ["A (x)", "A (y)"]
    with pytest.raises(InputError, match="no other row"):
        Results("", runs[:1]).compare_models("A")


def test_query_indices_follow_the_exported_queries(cli, log_file):
    study = write_study(protocol="leave-one-out", metrics=["hit@1"], seeds=2)
    assert cli("split", study, "--out", "splits")[0] == 0
    queries = pd.read_csv("splits/log-0/queries.csv")
    answers = pd.read_csv("splits/log-0/test.csv").set_index("query")["item"]
    # The scores rank the right item first for every third query, and another item first for the rest.
    is_hit = np.arange(len(queries)) % 3 == 0
    items = pd.read_csv("splits/log-0/items.csv")[["item"]]
    scores = queries[["query"]].merge(items, how="cross")
    is_answer = scores["item"] == scores["query"].map(answers)
    scores["score"] = is_answer * np.where(scores["query"].isin(queries["query"][is_hit]), 1, -1)
    scores.to_csv("scores.csv", index=False)
    results = hyperbole.run(
        write_study(protocol="leave-one-out", metrics=["hit@1"], models={"Mine": {"scores": "scores.csv"}})
    )
    frame = results.get_query_metrics().query("candidates == 'all'")
    assert frame["query_index"].tolist() == list(range(len(queries)))
    assert frame["value"].tolist() == is_hit.tolist()


def test_query_metrics_average_to_the_figures(results):
    keys = ["dataset", "model", "seed"]
    means = results.get_query_metrics().groupby(keys, observed=True)["value"].mean()
    assert means.to_dict() == pytest.approx(results.frame.set_index(keys)["value"].to_dict())
    assert Results("", make_fake_results("Broken", [0], error="it raised")).get_query_metrics().empty


def test_the_command_prints_a_table_and_rejects_an_unknown_model(cli, log_file):
    hyperbole.run(write_study(models={"Popularity": {}, "RP3beta": {}}, seeds=3), out="out", jobs=1)
    status, output, _ = cli("compare", "out", "--model", "RP3beta")
    assert (status, "| Popularity" in output, "| higher" in output) == (0, True, True)
    status, _, errors = cli("compare", "out", "--model", "Other")
    assert (status, "no row has the label or model 'Other'" in errors) == (2, True)
