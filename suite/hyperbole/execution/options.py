"""The options that select where jobs are executed. This module imports neither torch nor pandas."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExecutionOptions:
    device: str
    """``auto``, ``cpu``, ``cuda`` or ``cuda:N``."""
    concurrency: int | None
    """The number of concurrent runs (`--jobs`). None derives it from the cores or the GPU memory."""
    scheduler_address: str | None
    """The address of a Dask scheduler. None executes on this machine."""
