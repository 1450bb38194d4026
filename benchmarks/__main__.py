"""Run benchmarks by name. The machine should be otherwise idle."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import cases, commands, comparisons, peers, scaling, significance, tolerance
from benchmarks.measurement import print_table, run_workload

TABLE_BENCHMARKS: dict[str, Callable[[argparse.Namespace], None]] = {
    "general": partial(comparisons.compare_speed, cases.GENERAL_CASES),
    "study": comparisons.compare_study_speed,
    "sequential": partial(comparisons.compare_speed, cases.SEQUENTIAL_CASES),
    "ours": partial(comparisons.compare_speed, cases.FEATURED_CASES),
    "large": partial(comparisons.compare_speed, cases.LARGE_CASES),
    "parity": comparisons.compare_accuracy,
    "peers": peers.compare_peers,
    "commands": commands.time_commands,
    "scaling": scaling.measure_scaling,
    "significance": significance.measure_significance,
    "tolerance": tolerance.measure_drift,
}
BUDGET_WORKLOADS = {
    "ten_million": "budgets.time_large_experiment",
    "expansion": "budgets.time_expansion",
    "reading": "budgets.time_reading",
    "report": "budgets.time_report",
}


def measure_budget(name: str, thread_count: int | None) -> list[str]:
    """Write the inputs of budget `name`, run it, and return its table row."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = []
        if name == "reading":
            arguments = [str(Path(directory, "log.csv"))]
            run_workload("budgets.write_log", *arguments, 10_000_000)
        elif name == "report":
            arguments = [directory]
            run_workload("budgets.write_runs", *arguments)
        result = run_workload(BUDGET_WORKLOADS[name], *arguments, thread_count=thread_count)
    return [name, result["description"], f"{result['seconds']:.1f}", f"{result['peak_megabytes']:,.0f}"]


def main() -> None:
    names = [*TABLE_BENCHMARKS, *BUDGET_WORKLOADS]
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("names", nargs="*", default=["general"], help=f"any of: {' '.join(names)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"], help="for the comparisons with RecBole")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--models", type=lambda text: text.split(","), help="only these models, as A,B")
    options = parser.parse_args()
    unknown_names = sorted(set(options.names) - set(names))
    if unknown_names:
        parser.error(f"unknown benchmarks: {', '.join(unknown_names)}")
    for name in options.names:
        if name in TABLE_BENCHMARKS:
            TABLE_BENCHMARKS[name](options)
    budget_rows = [measure_budget(name, options.threads) for name in options.names if name in BUDGET_WORKLOADS]
    if budget_rows:
        print_table(budget_rows, ["benchmark", "work", "seconds", "peak (MB)"])


if __name__ == "__main__":
    main()
