"""The drift of the regression baselines' metrics with the thread count and the CPU's instruction set."""

import argparse

import numpy as np

import hyperbole
from benchmarks.measurement import ROOT, Measurement, print_table, run_workload
from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.regression.outcomes import compute_allowance

BASELINE_DIRECTORY = ROOT / "baselines"
ENVIRONMENTS = {
    "two threads": {"OMP_NUM_THREADS": "2"},
    "AVX2 kernels": {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "kernels without AVX": {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"},
}
"""The variables in which each condition differs from the single-threaded reference."""
_WORKLOAD = "tolerance.compute_baseline_metrics"


def compute_baseline_metrics() -> Measurement:
    """Run each baseline study, and return each metric's mean with its allowance."""
    measurement = Measurement(metric_values=[], allowances=[])
    for study_path in sorted(BASELINE_DIRECTORY.glob("*.toml")):
        for result in hyperbole.run(study_path, jobs=1, device="cpu").results:
            metrics = [Metric.from_text(text) for text in result.run.metrics]
            for summary in result.record.summaries:
                for metric, mean in zip(metrics, summary.means, strict=True):
                    measurement["metric_values"].append(mean)
                    measurement["allowances"].append(compute_allowance(metric, mean, summary.queries))
    return measurement


def measure_drift(_: argparse.Namespace) -> None:
    reference = run_workload(_WORKLOAD, thread_count=1)
    reference_values = np.array(reference["metric_values"])
    rows = []
    for name, variables in ENVIRONMENTS.items():
        values = run_workload(_WORKLOAD, thread_count=1, extra_variables=variables)["metric_values"]
        drifts = np.abs(values - reference_values)
        changed_count = np.count_nonzero(drifts > 1e-6)
        max_relative_drift = np.max(drifts / reference_values)
        max_allowance_share = np.max(drifts / reference["allowances"])
        rows.append(
            [name, f"{changed_count} of {len(drifts)}", f"{max_relative_drift:.2%}", f"{max_allowance_share:.0%}"]
        )
    print_table(rows, ["against one thread", "figures that moved", "largest move", "most of the tolerance used"])
