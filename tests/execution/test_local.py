from collections import deque
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

import hyperbole
from helpers.builders import CPU
from helpers.datasets import make_interaction_log
from hyperbole.execution import local
from hyperbole.execution.executor import Worker
from hyperbole.execution.local import LocalExecutor
from hyperbole.planning.planner import Planner
from hyperbole.studies.schema import load_study
from hyperbole.studies.selection import make_selection


@pytest.mark.parametrize(("concurrency", "expected"), [(None, [10, 10]), (1, [1]), (5, [3, 2]), (100, [32, 32])])
def test_slots_are_divided_among_the_gpus(monkeypatch, concurrency, expected):
    gpus = [torch.device("cuda", index) for index in range(2)]
    monkeypatch.setattr(local, "choose_devices", lambda _: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=40 * 2**30))
    workers = LocalExecutor.from_device("cuda", concurrency).list_workers()
    assert [(worker.device, worker.slot_count) for worker in workers] == list(zip(gpus, expected, strict=False))


@pytest.mark.parametrize("device", [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.cuda)], ids=str)
def test_interleaved_runs_have_the_losses_of_sequential_runs(device):
    models = {"NeuMF": {"epochs": 40, "train_batch_size": 256}}
    study = {"datasets": [make_interaction_log()], "seeds": 3, "models": models}
    jobs = Planner(make_selection(load_study(study)), device.type).plan_jobs()
    message_keys = []
    observer = SimpleNamespace(
        handle_message=lambda message: message_keys.append(message.key), get_checkpoint=lambda _: b""
    )
    # With one CPU worker, the executor would not start a process.
    workers = [Worker("active", device, 1, slot_count=3), Worker("idle", device, 1, slot_count=0)]
    with closing(LocalExecutor(workers)) as executor:
        results = list(executor.run_jobs(deque(jobs), observer))
    assert message_keys != sorted(message_keys, key=message_keys.index), "the runs were not interleaved"

    interleaved_losses = {result.run.seed: result.record.fits["fit"].loss for result in results}
    tolerance = 0 if device == CPU else 1e-4
    for result in hyperbole.run(study, jobs=1, device=str(device)).results:
        assert interleaved_losses[result.run.seed] == pytest.approx(result.record.fits["fit"].loss, rel=tolerance)
        assert result.record.execution == ("eager" if device == CPU else "captured")
