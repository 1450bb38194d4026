"""A real `dask scheduler` and two `dask worker` processes on loopback, each in a separate directory."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import hyperbole
from helpers.datasets import make_interaction_log, write_study
from helpers.processes import read_computed_values, run_and_count_steps, wait_until, write_crashing_model
from hyperbole.execution import dask_executor, dask_worker
from hyperbole.execution.versions import get_software_versions

pytestmark = pytest.mark.xdist_group("cluster")
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    def start_dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_FLAGS]
        processes.append(subprocess.Popen(command, cwd=tmp_path_factory.mktemp("node"), stderr=subprocess.DEVNULL))

    processes = []
    scheduler_file = tmp_path_factory.mktemp("scheduler") / "address.json"
    try:
        start_dask("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        scheduler_address = json.loads(scheduler_file.read_text())["address"]
        for _ in range(2):
            start_dask("worker", scheduler_address, "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        with Client(scheduler_address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler_address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_data_and_a_users_model_reach_workers_that_cannot_see_their_files(address, monkeypatch):
    Path("project").mkdir()
    make_interaction_log().to_csv("project/log.csv", index=False)
    Path("project/width.py").write_text("WIDTH = 8\n")
    Path("project/custom.py").write_text(
        "from recbole.model.general_recommender import BPR\nfrom width import WIDTH\nclass Custom(BPR):\n"
        "    def __init__(self, config, dataset):\n        config['embedding_size'] = WIDTH\n"
        "        super().__init__(config, dataset)\n"
    )
    models = {"Custom": {"class": "custom.py:Custom"}, "NGCF": {"mf_epochs": 1}, "Popularity": {}}
    study = write_study("project/study.toml", seeds=2, training={"epochs": 2}, models=models)
    hyperbole.run(study, out="local", jobs=1)
    submit_attempt = dask_executor.ClusterExecutor.submit_attempt

    def delete_files_and_submit(*arguments):
        shutil.rmtree("project", ignore_errors=True)
        submit_attempt(*arguments)

    monkeypatch.setattr(dask_executor.ClusterExecutor, "submit_attempt", delete_files_and_submit)
    assert hyperbole.run(study, out="cluster", scheduler=address).failures == []
    assert not Path("project").exists()
    assert read_computed_values("cluster") == read_computed_values("local")


def test_a_search_on_a_cluster_has_the_trials_of_a_local_search(cli, address, log_file):
    study = write_study(models={"RP3beta": {}, "BPR": {"epochs": 2}})
    hyperbole.tune(study, "local", trials=3, jobs=1)
    assert cli("tune", study, "--trials", 3, "--out", "cluster", "--scheduler", address)[0] == 0
    assert Path("cluster/trials.csv").read_text() == Path("local/trials.csv").read_text()


def test_ctrl_c_frees_the_workers_and_leaves_the_checkpoints_on_the_client(address, log_file):
    study = write_study(seeds=2, models={"BPR": {"epochs": 10**7}})
    command = [sys.executable, "-m", "hyperbole", "run", study, "--out", "out", "--scheduler", address]
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    environment = os.environ | {"HYPERBOLE_CHECKPOINT_SECONDS": "0.2"}
    with subprocess.Popen(command, env=environment, preexec_fn=restore_sigint) as process:
        try:
            wait_until(lambda: len(list(Path("out").glob("checkpoints/[0-9a-f]*"))) == 2)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    with Client(address, set_as_default=False) as client:
        wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))


@pytest.mark.parametrize("package", ["hyperbole", "torch", "recbole"])
def test_a_worker_with_another_version_is_rejected(cli, address, log_file, monkeypatch, package):
    client_versions = get_software_versions() | {package: "0"}
    monkeypatch.setattr(dask_executor, "get_software_versions", lambda: client_versions)
    status, _, errors = cli("run", write_study(), "--scheduler", address)
    assert status == 2
    assert f"another version of {package}" in errors


def test_a_worker_without_a_gpu_is_rejected_for_cuda(cli, address, log_file):
    if dask_worker.get_worker_info()["gpu_count"]:
        pytest.skip("the workers have a GPU")
    status, _, errors = cli("run", write_study(), "--scheduler", address, "--device", "cuda")
    assert status == 2
    assert "has no GPU" in errors


def test_an_address_without_a_scheduler_is_bad_input(cli, log_file, monkeypatch):
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        status, _, errors = cli("run", write_study(), "--scheduler", f"127.0.0.1:{unused_socket.getsockname()[1]}")
    assert (status, "cannot connect to a Dask scheduler" in errors, Path("results").exists()) == (2, True, False)


def test_a_worker_with_a_cuda_error_is_replaced_and_its_run_is_retried(log_file, caplog):
    Path("corrupting.py").write_text(
        f"""
import os, torch
from recbole.model.general_recommender import BPR

class Corrupting(BPR):
    def calculate_loss(self, interaction):
        if not os.path.exists(marker := {str(Path("marker").resolve())!r}):
            os.mkdir(marker)
            torch.has_corrupt_context = True
        if hasattr(torch, "has_corrupt_context"):
            raise torch.AcceleratorError("device-side assert triggered")
        return super().calculate_loss(interaction)
"""
    )
    study = write_study(models={"Corrupting": {"class": "corrupting.py:Corrupting", "epochs": 1}})
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local_cluster:
        assert hyperbole.run(study, scheduler=local_cluster.scheduler_address, device="cpu").failures == []
    assert caplog.text.count("will be retried") == 1


def test_a_study_that_loses_a_worker_yields_the_same_values(address, log_file, monkeypatch):
    """This test must be the last, because it kills one of the shared workers."""
    study = write_study(seeds=2, models={"Crashing": write_crashing_model(is_builtin=True, step_seconds=0.05)})
    step_count = run_and_count_steps(study, "reference")
    monkeypatch.setenv("HYPERBOLE_CHECKPOINT_SECONDS", "0")
    Path("crash_flag").touch()
    assert hyperbole.run(study, out="interrupted", scheduler=address, device="cpu").failures == []
    assert (read_computed_values("interrupted"), Path("crash_flag").exists()) == (
        read_computed_values("reference"),
        False,
    )
    assert Path("steps").stat().st_size < step_count + 40, "the run restarted from its first step"
