"""Runs each workload in a new process, which isolates its start-up time and peak memory.

Workloads are named by string, so that the parent imports no torch. On Linux a child inherits its parent's peak memory.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import TypedDict

from tabulate import tabulate

ROOT = Path(__file__).parent.parent


class Measurement(TypedDict, total=False):
    """The JSON result of a workload. `run_workload` sets the first two keys, and the workload sets the others."""

    wall_seconds: float
    peak_megabytes: float
    seconds: float
    """The duration of the measured work, without start-up."""
    build_seconds: float
    step_seconds: float | None
    training_seconds: float
    evaluation_seconds: float
    metric_values: list[float]
    allowances: list[float]
    thread_count: int
    execution: str
    task: str
    description: str


def build_environment(thread_count: int | None = None) -> dict[str, str]:
    """Return the environment variables of a child process that runs in another directory."""
    variables = dict(os.environ)
    if thread_count:
        variables["OMP_NUM_THREADS"] = str(thread_count)
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    if variables.get("HYPERBOLE_DATA"):
        variables["HYPERBOLE_DATA"] = str(Path(variables["HYPERBOLE_DATA"]).expanduser().resolve())
    return variables


def load_workload(name: str) -> Callable[..., Measurement]:
    module_name, function_name = name.split(".")
    return getattr(import_module(f"benchmarks.{module_name}"), function_name)


def run_workload(
    name: str,
    *arguments: object,
    thread_count: int | None = None,
    python: str = sys.executable,
    extra_variables: Mapping[str, str] | None = None,
) -> Measurement:
    """Call the function `name`, as in `budgets.time_report`, with JSON `arguments` in an empty directory."""
    variables = build_environment(thread_count) | dict(extra_variables or {})
    command = [python, "-m", __spec__.name, name, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as directory:
        start = perf_counter()
        process = subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True)
        wall_seconds = perf_counter() - start
    if process.returncode:
        sys.exit(f"{name}{arguments} failed:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1]) | {"wall_seconds": wall_seconds}


def print_table(rows: Sequence[Sequence[object]], header: Sequence[str]) -> None:
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n", flush=True)


def _get_peak_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


if __name__ == "__main__":
    measurement = load_workload(sys.argv[1])(*json.loads(sys.argv[2]))
    measurement["peak_megabytes"] = _get_peak_megabytes()
    print("\n" + json.dumps(measurement))
