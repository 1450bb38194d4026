"""The memory limit of this process."""

__lazy_modules__ = ["psutil"]

from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or a lower limit on this process's control group or on an ancestor.

    Containers, SLURM and systemd all limit memory that way.
    """
    limits = [psutil.virtual_memory().total]
    membership = _MEMBERSHIP_FILE.read_text() if _MEMBERSHIP_FILE.exists() else ""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1 and v2
        relative_group = PurePosixPath(group).relative_to("/")
        for ancestor in (relative_group, *relative_group.parents):
            limit_file = _CGROUP_ROOT / controllers / ancestor / file_name
            with suppress(OSError, ValueError):  # The file is absent, or contains "max".
                limits.append(int(limit_file.read_text()))
    return int(min(limits))
