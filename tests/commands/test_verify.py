import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

import hyperbole
from helpers.claims import CLAIM, STUDY
from helpers.datasets import make_interaction_log, write_study
from hyperbole import InputError
from hyperbole.planning import planner
from hyperbole.studies import claim_study
from hyperbole.studies.run_keys import get_environment


@pytest.fixture(autouse=True)
def _write_inputs(_use_temporary_directory, log_file):
    write_study(**STUDY)
    write_paper()


def write_paper(**changes):
    Path("paper.toml").write_text(
        tomli_w.dumps({"description": "A paper", "source": "Here", "claims": [CLAIM | changes]})
    )


def verify_claim(run_missing=False):
    verification = hyperbole.verify("out", papers=["paper.toml"], run_missing=run_missing)
    return verification.findings[0][1][0]


def change_settings():
    write_study(**STUDY | {"models": {"Popularity": {}, "RP3beta": {"beta": 9.0}}})


def change_data():
    make_interaction_log(seed=1).to_csv("log.csv", index=False)


def change_split():
    write_study(**STUDY, split_seed=7)


@pytest.mark.parametrize("apply_change", [change_settings, change_data, change_split])
def test_stale_runs_give_no_verdict_and_are_rerun(apply_change):
    original = verify_claim(run_missing=True)
    assert original.verdict == "reproduced"
    apply_change()
    stale = verify_claim()
    assert (stale.verdict, "have changed" in stale.reason) == ("not run", True)
    expected = hyperbole.run("study.toml", models=["RP3beta"]).frame["value"].mean()
    rerun = verify_claim(run_missing=True)
    assert rerun.measured.startswith(f"{expected:.4f}")
    assert rerun.measured != original.measured


def test_runs_of_edited_model_code_are_stale():
    source = "from hyperbole.models.rp3beta import RP3beta\n\nclass UserModel(RP3beta):\n    pass\n"
    Path("user_model.py").write_text(source)
    write_study(**STUDY | {"models": {"Popularity": {}, "UserModel": {"class": "user_model.py:UserModel"}}})
    write_paper(model="UserModel")
    assert verify_claim(run_missing=True).verdict == "reproduced"
    Path("user_model.py").write_text(source.replace("pass", "version = 2"))
    assert verify_claim().verdict == "not run"


def test_runs_of_an_edited_score_file_are_stale():
    scores = make_interaction_log()[["user", "item"]].assign(score=1.0)
    scores.to_csv("scores.csv", index=False)
    write_study(**STUDY | {"split_seed": 0, "models": {"Popularity": {}, "External": {"scores": "scores.csv"}}})
    write_paper(model="External")
    assert verify_claim(run_missing=True).verdict == "reproduced"
    scores.assign(score=range(len(scores))).to_csv("scores.csv", index=False)
    assert [verify_claim(run_missing).verdict for run_missing in (False, True)] == ["not run", "reproduced"]


def test_equal_runs_of_another_study_give_no_verdict():
    hyperbole.run(write_study("other.toml", **STUDY), out="out/other")
    assert verify_claim().verdict == "not run"
    assert verify_claim(run_missing=True).verdict == "reproduced"


def list_stored_runs():
    results = hyperbole.report("out").results
    return sorted((result.run.model, result.run.seed, result.record.engine) for result in results)


@pytest.mark.parametrize("seed_count", [1, 3])
def test_runs_of_an_older_engine_are_not_retrained(monkeypatch, seed_count):
    hyperbole.run("study.toml", out="out/study", models=["Popularity"], seeds=seed_count)
    old_runs = list_stored_runs()
    for module in (planner, claim_study):
        monkeypatch.setattr(module, "get_environment", lambda: get_environment() | {"source": "newer"})
    expected_verdict = "reproduced" if seed_count == 3 else "inconclusive"
    assert verify_claim(run_missing=True).verdict == expected_verdict
    assert list_stored_runs() == old_runs + [("RP3beta", seed, "newer") for seed in range(3)]


def test_runs_of_an_older_model_source_are_not_retrained(monkeypatch):
    hyperbole.run("study.toml", out="out/study", seeds=1)
    hash_model_source = planner.hash_model_source

    def hash_edited_source(model_class, uses_mf_pretraining):
        return "newer" if model_class.__name__ == "RP3beta" else hash_model_source(model_class, uses_mf_pretraining)

    monkeypatch.setattr(planner, "hash_model_source", hash_edited_source)
    verify_claim(run_missing=True)
    assert [model for model, _, _ in list_stored_runs()] == ["Popularity"] * 3 + ["RP3beta"]


def test_missing_seeds_are_added():
    hyperbole.run("study.toml", out="out/study", seeds=1)
    assert [verify_claim(run_missing).verdict for run_missing in (False, True)] == ["inconclusive", "reproduced"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metrics": ["ndcg@5"]}, "no metric ndcg@5, only recall@5"),
        ({"model": "EASE"}, "no model EASE, only Popularity, RP3beta"),
        ({"datasets": ["ml-100k"]}, "no data set ml-100k, only log"),
        ({"protocol": "leave-one-out"}, "no protocol leave-one-out, only ratio"),
        ({"targets": ["group"]}, "no target group, only user"),
        ({"candidates": "sampled"}, "no candidates sampled, only all"),
        ({"study": "absent.toml"}, "cannot read absent.toml"),
    ],
)
def test_a_claim_that_its_study_cannot_produce_reports_the_mismatch(change, message):
    write_paper(**change)
    with pytest.raises(InputError, match=f"claim 1: .*{message}"):
        verify_claim(run_missing=True)
    assert not Path("out").exists()
    hyperbole.run("study.toml", out="out/study", dry_run=True)
    table = hyperbole.verify("out", papers=["paper.toml"]).markdown()
    assert (message in table, "hyperbole run" in table) == (True, False)


def test_the_published_verdicts_need_neither_torch_nor_data(monkeypatch):
    monkeypatch.setenv("HYPERBOLE_DATA", str(Path("data").resolve()))
    reports = Path(__file__).parents[2] / "reports"
    code = "import sys, hyperbole; hyperbole.verify(sys.argv[1]).markdown(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, reports], check=True)
    assert not Path("data").exists()
