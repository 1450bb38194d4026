"""The wall time of each command, on a small and on a large data set."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import tomli_w

from benchmarks.measurement import build_environment, print_table

DATASETS = ("ml-100k", "gowalla")
STUDY = {"seeds": 2, "training": {"epochs": 1, "train_batch_size": 16384}, "models": {"Popularity": {}, "BPR": {}}}
CLI_ARGUMENTS = {
    "--help": "--help",
    "list": "list",
    "run": "run study.toml --out out",
    "run, when it is finished": "run study.toml --out out",
    "report": "report out",
    "verify": "verify out",
    "check": "check study.toml --baseline accepted.csv --accept",
    "tune": "tune study.toml --trials 2",
    "audit": "audit study.toml",
    "split": "split study.toml",
}
PYTHON_ARGUMENTS = {
    **{label: ["-m", "hyperbole", *arguments.split()] for label, arguments in CLI_ARGUMENTS.items()},
    "hyperbole.run() in Python": ["-c", "import hyperbole; hyperbole.run('study.toml')"],
}


def _time_command(command: list[str], directory: str) -> float:
    start = perf_counter()
    process = subprocess.run(command, cwd=directory, env=build_environment(), capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr}")
    return perf_counter() - start


def time_commands(_: argparse.Namespace) -> None:
    rows = {label: [label] for label in PYTHON_ARGUMENTS}
    for dataset in DATASETS:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "study.toml").write_text(tomli_w.dumps(STUDY | {"datasets": [dataset]}), "utf-8")
            for label, arguments in PYTHON_ARGUMENTS.items():
                seconds = _time_command([sys.executable, *arguments], directory)
                rows[label].append(f"{seconds:.2f}")
    print(f"Seconds, on {os.cpu_count()} cores. The study has two seeds of Popularity and of one epoch of BPR.\n")
    print_table(list(rows.values()), ["command", *DATASETS])
