"""Tables that compare hyperbole's engine with stock RecBole."""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from operator import itemgetter

from benchmarks.cases import GENERAL_CASES, GENERAL_MODELS, Case
from benchmarks.measurement import Measurement, print_table, run_workload

_RECBOLE_WORKLOAD = "workloads.run_recbole"
_ENGINE_WORKLOAD = "workloads.run_engine"
_STUDY_WORKLOAD = "workloads.run_study"
_PARITY_SEED_COUNT = 8


def _print_speedups(label: str, speedups: list[float]) -> None:
    print(f"{label}: geometric mean {statistics.geometric_mean(speedups):.1f}×, minimum {min(speedups):.1f}×.\n")


def _select_median(measurements: list[Measurement]) -> Measurement:
    return sorted(measurements, key=itemgetter("seconds"))[len(measurements) // 2]


def _get_startup_seconds(measurement: Measurement) -> float:
    return measurement["wall_seconds"] - measurement["seconds"]


def _format_costs(measurement: Measurement) -> list[str]:
    return [
        f"{measurement['training_seconds']:.2f}",
        f"{measurement['evaluation_seconds']:.2f}",
        f"{_get_startup_seconds(measurement):.1f}",
        f"{measurement['peak_megabytes']:,.0f}",
    ]


def _measure_case(case: Case, options: argparse.Namespace) -> tuple[Measurement, Measurement]:
    """Alternate between RecBole and the engine, and return the median measurement of each."""
    fields = asdict(replace(case, device=options.device))
    recbole_runs = []
    engine_runs = []
    for _ in range(options.repeats):
        recbole_runs.append(run_workload(_RECBOLE_WORKLOAD, fields, thread_count=options.threads))
        engine_runs.append(run_workload(_ENGINE_WORKLOAD, fields, thread_count=options.threads))
    return _select_median(recbole_runs), _select_median(engine_runs)


def compare_speed(cases: list[Case], options: argparse.Namespace) -> None:
    selected_cases = [case for case in cases if not options.models or case.model in options.models]
    if not selected_cases:
        print(f"This benchmark has no case for --models {','.join(options.models)}.\n")
        return
    header = ["data", "model", "epochs", "training (s)", "evaluation (s)", "start-up (s)", "peak (MB)", "speed-up"]
    if options.device == "cuda":
        header.append("execution")
    rows = []
    speedups = []
    for case in selected_cases:
        recbole, engine = _measure_case(case, options)
        speedups.append(recbole["seconds"] / engine["seconds"])
        cost_pairs = zip(_format_costs(recbole), _format_costs(engine), strict=True)
        row = [*case.label_cells, *map(" → ".join, cost_pairs), f"{speedups[-1]:.1f}×"]
        if options.device == "cuda":
            row.append(engine["execution"])
        rows.append(row)
    thread_count = engine["thread_count"]
    print(f"Stock → hyperbole, on {options.device} with {thread_count} thread(s), median of {options.repeats}.\n")
    print_table(rows, header)
    _print_speedups("Speed-up", speedups)


def _measure_study(case: Case, seed_count: int) -> dict[str, Measurement]:
    """Return the measurement of each way to run `seed_count` seeds, by column name."""
    fields = asdict(case)
    measurements = {"stock in turn": run_workload(_RECBOLE_WORKLOAD, fields, seed_count)}
    if case.device == "cpu":
        with ThreadPoolExecutor(2) as pool:
            futures = [
                pool.submit(run_workload, _RECBOLE_WORKLOAD, fields, seed_count // 2, thread_count=1) for _ in range(2)
            ]
        measurements["stock as two processes"] = max((future.result() for future in futures), key=itemgetter("seconds"))
    measurements["hyperbole"] = run_workload(_STUDY_WORKLOAD, fields, seed_count)
    return measurements


def compare_study_speed(options: argparse.Namespace) -> None:
    """Compare hyperbole's workers with RecBole in one process and, on a CPU, in two processes."""
    seed_count = 4 if options.device == "cpu" else 16
    studies = [_measure_study(replace(case, device=options.device), seed_count) for case in GENERAL_CASES]

    def compute_speedups(column: str, key: str) -> list[float]:
        return [study[column][key] / study["hyperbole"][key] for study in studies]

    rows = []
    for case, study, speedup in zip(GENERAL_CASES, studies, compute_speedups("stock in turn", "seconds"), strict=True):
        cells = [f"{result['seconds']:.2f} + {_get_startup_seconds(result):.1f}" for result in study.values()]
        rows.append([*case.label_cells, *cells, f"{speedup:.1f}×"])
    columns = list(studies[0])
    print(f"{seed_count} seeds on {options.device}. A cell is the seconds of work + those of start-up.\n")
    print_table(rows, ["data", "model", "epochs", *columns, "speed-up"])
    for column in columns[:-1]:
        _print_speedups(f"Against {column}", compute_speedups(column, "seconds"))
    _print_speedups("Against stock in turn, with start-up", compute_speedups("stock in turn", "wall_seconds"))


def compare_accuracy(options: argparse.Namespace) -> None:
    from scipy.stats import ttest_ind

    rows = []
    for model in GENERAL_MODELS:
        fields = asdict(Case("ml-100k", "sparse", model, epochs=40, device=options.device, validates=False))
        samples = [
            run_workload(name, fields, _PARITY_SEED_COUNT, thread_count=options.threads)["metric_values"]
            for name in (_RECBOLE_WORKLOAD, _ENGINE_WORKLOAD)
        ]
        cells = [f"{statistics.mean(sample):.4f} ({statistics.stdev(sample):.4f})" for sample in samples]
        rows.append([model, *cells, f"{ttest_ind(*samples, equal_var=False).pvalue:.2f}"])
    print(
        "recall@20 on one sparse split of ML-100K after 40 epochs: "
        f"the mean and standard deviation of {_PARITY_SEED_COUNT} seeds.\n"
    )
    print_table(rows, ["model", "stock RecBole", "hyperbole", "p (Welch)"])
