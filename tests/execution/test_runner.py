"""The runs of one command share a disk cache, which changes no metric value."""

import subprocess
import sys
import tempfile
from pathlib import Path

import hyperbole
from helpers.datasets import make_interaction_log, write_study
from hyperbole.core import disk_cache
from hyperbole.engine.training.trainer import Trainer
from hyperbole.models.recdr import model
from hyperbole.studies import datasets


def record_calls(monkeypatch, owner, name):
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


def test_splits_and_pre_training_are_computed_once_and_change_no_metric(monkeypatch):
    domains = [{"path": make_interaction_log(seed=seed), "name": name} for seed, name in enumerate("AB")]
    models = {
        "ReCDR": {"n_walks": 1, "sweep": {"max_edges": [1, 2]}},
        "NGCF": {"mf_epochs": 2, "domains": "pooled", "sweep": {"message_dropout": [0.1, 0.2]}},
    }
    study = {"datasets": [{"domains": domains}], "seeds": 2, "training": {"epochs": 1}, "models": models}
    split_calls = record_calls(monkeypatch, datasets, "make_split")
    skip_gram_calls = record_calls(monkeypatch, model, "train_skip_gram")
    fit_calls = record_calls(monkeypatch, Trainer, "fit_model")
    cached_frame = hyperbole.run(study, jobs=1).frame
    assert (len(split_calls), len(skip_gram_calls), len(fit_calls)) == (2, 2, 8 + 2)
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 0)
    assert hyperbole.run(study, jobs=1).frame.equals(cached_frame)
    assert len(skip_gram_calls) == 2 + 4


def test_a_deterministic_run_is_executed_once_for_all_seeds(log_file):
    hyperbole.run(write_study(seeds=3, split_seed=0), out="out")
    assert (len(list(Path("out/runs").iterdir())), hyperbole.report("out").frame["seed"].tolist()) == (1, [0, 1, 2])


def test_only_the_cache_directory_of_a_killed_command_is_removed(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    script = (
        "import os\nfrom hyperbole.core.disk_cache import open_disk_cache\nwith open_disk_cache():\n    os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    (stale_directory,) = tmp_path.iterdir()
    with disk_cache.open_disk_cache():
        active_directory = disk_cache.cache_directory.get()
        with disk_cache.open_disk_cache():
            assert (stale_directory.exists(), active_directory.exists()) == (False, True)
    assert list(tmp_path.iterdir()) == []
