import pytest

from helpers.datasets import make_interaction_log, write_study
from hyperbole.core.hashing import hash_settings
from hyperbole.planning.model_source import hash_model_source
from hyperbole.planning.planner import Planner
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.studies.schema import load_study
from hyperbole.studies.selection import make_selection

SHARED_KEYS = {"source", "torch", "recbole", "data", "model", "metrics", "device", "split"}
MODEL_KEYS = {"code", "model_source", "settings", "training"}


def plan_jobs(**content):
    return Planner(make_selection(load_study(write_study(**content))), "cpu").plan_jobs()


@pytest.mark.parametrize(
    ("model_name", "table", "expected_keys", "expected_run_count"),
    [
        ("BPR", {}, SHARED_KEYS | MODEL_KEYS | {"seed"}, 2),
        ("Popularity", {}, SHARED_KEYS | MODEL_KEYS, 1),
        ("External", {"scores": "scores.csv"}, SHARED_KEYS | {"seed", "scores"}, 2),
    ],
)
def test_the_key_hashes_the_stored_inputs(log_file, model_name, table, expected_keys, expected_run_count):
    make_interaction_log()[["user", "item"]].assign(score=1.0).to_csv("scores.csv", index=False)
    jobs = plan_jobs(models={model_name: table}, seeds=2, split_seed=0)
    assert set(jobs[0].key_inputs) == expected_keys
    assert jobs[0].run.key == hash_settings(jobs[0].key_inputs)
    assert len({job.run.key for job in jobs}) == expected_run_count
    assert len({job.run.config_hash for job in jobs}) == 1


def test_the_model_source_includes_bpr_only_with_pretraining(log_file):
    jobs = plan_jobs(models={"DHCF": {"sweep": {"mf_epochs": [0, 1]}}})
    expected = [hash_model_source(get_model_class("DHCF"), uses_pretraining) for uses_pretraining in (False, True)]
    assert [job.key_inputs["model_source"] for job in jobs] == expected


def test_a_job_builds_its_spec_without_the_key_inputs(log_file):
    (job,) = plan_jobs(models={"BPR": {"embedding_size": 3, "epochs": 7}})
    job.key_inputs.clear()
    spec = job.build_model_spec()
    assert spec.settings["embedding_size"] == 3
    assert spec.training.epochs == 7
