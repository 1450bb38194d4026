"""After a failure of a process, a disk or a worker, a study yields the values of an uninterrupted run."""

import errno
import os
import random
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import hyperbole
from helpers.datasets import write_study
from helpers.processes import read_computed_values, run_and_count_steps, wait_until, write_crashing_model
from hyperbole.store.run_store import RunStore

KILL_COUNT = 20
# Each child is forked from one process that has done the imports, which would take most of the time.
KILL_SCRIPT = """
import os, sys, torch._dynamo, hyperbole, hyperbole.commands.run
from pathlib import Path
from torch.optim.optimizer import register_optimizer_step_pre_hook

def count_event(kind):
    if kind == "step" or remaining["step"] <= 0:
        remaining[kind] -= 1
    if max(remaining.values()) <= 0:
        os.kill(os.getpid(), 9)

for line in sys.stdin.readlines():
    remaining = dict(zip(("step", "write"), map(int, line.split())))
    if not (child := os.fork()):
        register_optimizer_step_pre_hook(lambda *_: count_event("step"))
        os.fsync = lambda _: count_event("write")
        hyperbole.run("study.toml", out="interrupted", jobs=1, device="cpu")
        os._exit(0)
    print(os.waitpid(child, 0)[1], len(list(Path("interrupted").glob("checkpoints/*"))), flush=True)
"""


def test_a_study_killed_at_twenty_random_points_yields_the_same_values(log_file, monkeypatch):
    """Each kill follows a seeded number of optimiser steps, and then of file writes, the last of them unfinished."""
    training = {"epochs": 6, "train_batch_size": 128, "stopping_step": 6}
    models = {"Popularity": {}, "NGCF": {"mf_epochs": 3}, "NeuMF": {}, "DHCF": {}}
    study = write_study(seeds=2, training=training, models=models)
    max_steps = run_and_count_steps(study, "reference") // KILL_COUNT
    monkeypatch.setenv("HYPERBOLE_CHECKPOINT_SECONDS", "0")
    rng = random.Random(0)
    kill_points = "".join(f"{rng.randint(2, max_steps)} {rng.randint(0, 2)}\n" for _ in range(KILL_COUNT))
    output = subprocess.check_output([sys.executable, "-c", KILL_SCRIPT], input=kill_points, text=True)
    exits = [tuple(map(int, line.split())) for line in output.splitlines()]
    assert [status for status, _ in exits] == [9] * KILL_COUNT
    assert any(checkpoint_count for _, checkpoint_count in exits)
    hyperbole.run(study, out="interrupted", jobs=1, device="cpu")
    assert read_computed_values("interrupted") == read_computed_values("reference")
    assert sorted(os.listdir("interrupted")) == sorted(os.listdir("reference"))  # noqa: PTH208


@pytest.mark.parametrize(("is_builtin", "repeated_steps"), [(True, 0), (False, 49)])
def test_after_a_worker_dies_a_builtin_class_resumes_and_a_users_class_restarts(
    log_file, monkeypatch, is_builtin, repeated_steps
):
    study = write_study(seeds=2, models={"Crashing": write_crashing_model(is_builtin)})
    step_count = run_and_count_steps(study, "reference")
    monkeypatch.setenv("HYPERBOLE_CHECKPOINT_SECONDS", "0")
    Path("crash_flag").touch()
    assert hyperbole.run(study, out="interrupted", jobs=2, device="cpu").failures == []
    assert (read_computed_values("interrupted"), Path("crash_flag").exists()) == (
        read_computed_values("reference"),
        False,
    )
    assert Path("steps").stat().st_size == step_count + repeated_steps


@pytest.mark.parametrize(
    ("failing_statement", "reason"), [("os._exit(1)", "its process died"), ("torch.empty(2**46)", "allocate memory")]
)
def test_a_run_that_always_runs_out_of_memory_fails_without_affecting_others(log_file, failing_statement, reason):
    Path("oversized.py").write_text(
        "import os, torch\nfrom recbole.model.general_recommender import BPR\n"
        f"class Oversized(BPR):\n    def calculate_loss(self, batch):\n        {failing_statement}\n"
    )
    results = hyperbole.run(
        write_study(models={"Oversized": {"class": "oversized.py:Oversized"}, "BPR": {"epochs": 1}}), jobs=2
    )
    assert [row.status for row in results.tables[0].rows] == ["0 (1 failed)", "1"]
    assert reason in results.failures[0]


@pytest.mark.parametrize("write_count", range(2, 9))
def test_a_full_disk_stops_the_study_and_corrupts_no_record(cli, log_file, monkeypatch, write_count):
    study = write_study(seeds=2, models={"Popularity": {}, "BPR": {"epochs": 2}})
    hyperbole.run(study, out="reference")
    monkeypatch.setenv("HYPERBOLE_CHECKPOINT_SECONDS", "0")
    remaining_writes = iter(range(write_count))

    def fail_when_full(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        status, output, errors = cli("run", study, "--out", "full")
    assert (status, output, "No space left on device: 'full" in errors) == (1, "", True)
    partial_results = hyperbole.report("full")
    assert partial_results.failures == []
    assert set(partial_results.frame["value"]) <= set(hyperbole.report("reference").frame["value"])
    assert cli("run", study, "--out", "full")[0] == 0
    assert read_computed_values("full") == read_computed_values("reference")


def test_a_run_with_a_corrupt_checkpoint_restarts_and_yields_the_same_values(cli, log_file):
    study = write_study(models={"BPR": {"epochs": 2}})
    (result,) = hyperbole.run(study, out="reference").results
    RunStore(Path("other")).save_checkpoint(result.run.key, b"not a checkpoint")
    status, _, errors = cli("run", study, "--out", "other")
    assert status == 0
    assert "resumes from its checkpoint" in errors, "the checkpoint was never read"
    assert read_computed_values("other") == read_computed_values("reference")


def test_a_second_command_on_a_directory_is_refused_until_the_first_exits(cli, log_file):
    study = write_study(models={"BPR": {"epochs": 10**7}})
    with subprocess.Popen([sys.executable, "-m", "hyperbole", "run", study, "--out", "out"]) as process:
        try:
            wait_until(Path("out/runs.json").exists)
            status, _, errors = cli("run", study, "--out", "out", "--models", "Popularity")
        finally:
            psutil.Process(process.pid).kill()
    assert (status, "another command is writing" in errors) == (2, True)
    assert cli("run", study, "--out", "out", "--models", "Popularity")[0] == 0


@pytest.mark.cuda
def test_a_device_side_assertion_fails_only_its_own_run(log_file, caplog):
    Path("overrun.py").write_text(
        "from recbole.model.general_recommender import BPR\n"
        "class Overrun(BPR):\n    def calculate_loss(self, batch):\n"
        "        return self.user_embedding(batch[self.USER_ID] + 10**6).sum()\n"
    )
    models = {"BPR": {"epochs": 100}, "Overrun": {"class": "overrun.py:Overrun"}, "NeuMF": {"epochs": 100}}
    results = hyperbole.run(write_study(models=models), device="cuda:0")
    assert [row.status for row in results.tables[0].rows] == ["1", "0 (1 failed)", "1"]
    assert "device-side assert" in results.failures[0]
    assert "BPR, seed 0 will be retried" in caplog.text
