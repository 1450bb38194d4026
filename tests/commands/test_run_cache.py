"""A finished study is loaded without planning, unless any input of the plan has changed."""

import subprocess
import sys
from pathlib import Path

import pytest

import hyperbole
from helpers.datasets import make_interaction_log, write_groups, write_study
from hyperbole.commands import run, run_cache
from hyperbole.execution.versions import get_software_versions

MODEL_SOURCE = "from recbole.model.general_recommender import BPR\nimport extra\nclass Custom(BPR):\n    pass\n"
STUDY_CONTENT = {
    "protocol": {"name": "leave-one-out", "equal_times": "file", "negatives": 5},
    "models": {"Custom": {"class": "custom.py:Custom", "epochs": 1}, "Popularity": {}},
}
CHANGES = {
    "a setting": lambda: write_study(**STUDY_CONTENT, training={"learning_rate": 0.5}),
    "a row": lambda: make_interaction_log().iloc[1:].to_csv("log.csv", index=False),
    "the order of the rows": lambda: make_interaction_log().iloc[::-1].to_csv("log.csv", index=False),
    "a module that the model imports": lambda: Path("extra.py").write_text("A = 1"),
    "a deleted record": lambda: next(Path("out/runs").iterdir()).unlink(),
    "a deleted index": lambda: Path("out/runs.json").unlink(),
    "a corrupt stamp": lambda: Path("out/.receipt").write_text("[1, 2, 3, 4]"),
    "another study in the directory": lambda: hyperbole.run(
        {"datasets": ["log.csv"]}, models="RP3beta", out="out", top=1
    ),
}


@pytest.fixture
def plan_calls(monkeypatch):
    """The arguments of each call of `run_study`, which plans the study."""
    calls = []
    run_study = run.run_study
    monkeypatch.setattr(run, "run_study", lambda *args: calls.append(args) or run_study(*args))
    return calls


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_invalidates_the_stamp(log_file, plan_calls, change):
    Path("custom.py").write_text(MODEL_SOURCE)
    Path("extra.py").touch()
    first, second = (hyperbole.run(write_study(**STUDY_CONTENT), out="out") for _ in range(2))
    assert (len(plan_calls), first.markdown()) == (1, second.markdown())
    CHANGES[change]()
    plan_calls.clear()
    hyperbole.run("study.toml", out="out")
    assert len(plan_calls) == 1


@pytest.mark.parametrize(
    "flags", [{"seeds": 2}, {"models": ["RP3beta"]}, {"datasets": [make_interaction_log()]}, {"device": "cpu"}]
)
def test_other_flags_invalidate_the_stamp(log_file, plan_calls, flags):
    for _ in range(2):
        hyperbole.run(write_study(), out="out")
    assert len(plan_calls) == 1
    hyperbole.run("study.toml", out="out", **flags)
    assert len(plan_calls) == 2


@pytest.mark.parametrize("package", ["hyperbole", "torch", "recbole"])
def test_another_software_version_invalidates_the_stamp(log_file, plan_calls, monkeypatch, package):
    hyperbole.run(write_study(), out="out")
    monkeypatch.setattr(run_cache, "get_software_versions", lambda: get_software_versions() | {package: "0"})
    hyperbole.run("study.toml", out="out")
    assert len(plan_calls) == 2


def test_changed_negatives_and_score_files_invalidate_the_stamp(plan_calls):
    study = {"datasets": [write_groups()], "metrics": ["hit@1"], "seeds": 1, "models": {"Popularity": {}}}
    hyperbole.run(study, out="out")
    Path("groups/userRatingNegative.txt").write_text("(b,y) w w\n")
    hyperbole.run(study, out="out")
    study = {"datasets": [make_interaction_log()], "seeds": 1, "models": {"External": {"scores": "seed-{seed}.trec"}}}
    for item in ("i1", "i2", "i2"):
        Path("seed-0.trec").write_text("".join(f"u{user} Q0 {item} 1 1.0 external\n" for user in range(60)))
        hyperbole.run(study, out="out")
    assert len(plan_calls) == 4


def test_a_finished_study_rewrites_its_tables_without_loading_torch(log_file):
    hyperbole.run(write_study(), out="out")
    tables = Path("out/tables.md").read_text("utf-8")
    Path("out/tables.md").unlink()
    script = "import sys, hyperbole; hyperbole.run('study.toml', out='out'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("out/tables.md").read_text("utf-8") == tables
