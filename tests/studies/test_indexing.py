"""The index retains exactly those finished runs that the study still declares."""

import json
from pathlib import Path

import pytest

import hyperbole
from helpers.datasets import write_study

STUDY = {"seeds": 3, "training": {"epochs": 1}, "models": {"Popularity": {}, "BPR": {"embedding_size": 4}}}


@pytest.fixture(autouse=True)
def _run_study(log_file):
    hyperbole.run(write_study(**STUDY), out="out")


def read_files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def count_seeds():
    return hyperbole.report("out").frame.groupby("model")["seed"].count().to_dict()


@pytest.mark.parametrize(
    ("edits", "flags"),
    [
        ({}, {"seeds": 1}),
        ({"seeds": 2}, {}),
        ({"description": "edited"}, {"models": ["Popularity"]}),
        ({"models": STUDY["models"] | {"NeuMF": {}}}, {"models": ["Popularity"], "seeds": [2]}),
    ],
)
def test_rerunning_a_subset_of_a_finished_study_leaves_the_results_unchanged(edits, flags):
    expected = Path("out/results.csv").read_text()
    results = hyperbole.run(write_study(**STUDY | edits), out="out", **flags)
    assert Path("out/results.csv").read_text() == expected
    assert len(results.frame) < 6


@pytest.mark.parametrize(
    ("edits", "seeds"), [({}, 1), ({}, 3), ({}, 5), ({"training": {"epochs": 2}}, 3), ({"metrics": ["hit@1"]}, 3)]
)
def test_a_dry_run_changes_no_file(edits, seeds):
    expected = read_files()
    hyperbole.run(write_study(**STUDY | edits), out="out", seeds=seeds, dry_run=True)
    assert read_files() == expected


@pytest.mark.parametrize(
    "edits",
    [
        {"training": {"epochs": 2}},
        {"training": {}},
        {"models": {"Popularity": {}, "BPR": {"embedding_size": 8}}},
        {"models": {"Popularity": {}, "BPR": {}}},
        {"models": {"Popularity": {}}},
    ],
)
def test_a_row_that_the_study_no_longer_declares_is_superseded_and_stays_on_disk(edits):
    hyperbole.run(write_study(**STUDY | edits), out="out", models="Popularity", seeds=1)
    superseded = json.loads(Path("out/runs.json").read_text())["superseded"]
    assert count_seeds() == {"Popularity": 3}
    assert [Path(f"out/runs/{run['key']}.npz").exists() for run in superseded] == [True] * 3


def test_runs_of_unlisted_models_and_of_other_studies_are_retained():
    hyperbole.run("study.toml", out="out", models="RP3beta", seeds=1)
    hyperbole.run("study.toml", out="out", seeds=2)
    hyperbole.run(write_study("other.toml", models={"ItemKNN": {}}), out="out")
    assert count_seeds() == {"BPR": 3, "ItemKNN": 1, "Popularity": 3, "RP3beta": 1}
