from pathlib import Path

import psutil
import pytest

from hyperbole.core import memory
from hyperbole.execution.local import LocalExecutor

GIB = 2**30


def write_cgroups(monkeypatch, membership, files):
    Path("membership").write_text(membership)
    for name, content in files.items():
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", Path("membership"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", Path("root"))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"memory.max": GIB}, GIB),
        ("0::/job/step\n", {"job/memory.max": GIB, "job/step/memory.max": "max"}, GIB),
        ("3:cpu:/\n2:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": GIB, "cpu/memory.limit_in_bytes": 1}, GIB),
        ("0::/\n", {"memory.max": "max"}, psutil.virtual_memory().total),
    ],
)
def test_the_limit_is_the_lowest_of_the_machine_and_its_control_groups(monkeypatch, membership, files, expected):
    write_cgroups(monkeypatch, membership, files)
    assert memory.get_memory_limit() == expected


def test_the_default_job_count_follows_the_containers_limit(monkeypatch):
    write_cgroups(monkeypatch, "0::/\n", {"memory.max": GIB})
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    assert len(LocalExecutor.from_device("cpu", None).list_workers()) == 1
