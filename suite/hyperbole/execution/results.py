"""Conversion of an attempt's output, or of its error, to a `Result`."""

from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from hyperbole.core.manifest import build_manifest
from hyperbole.engine.devices import describe_device
from hyperbole.engine.evaluation.evaluator import EvaluationResult
from hyperbole.engine.experiment import ExperimentResult
from hyperbole.engine.training.loop import LearningCurve
from hyperbole.execution.messages import Attempt
from hyperbole.store.queries import Result
from hyperbole.store.records import Fit, MetricSummary, Record

_MAX_ERROR_LENGTH = 500


@dataclass(frozen=True)
class AttemptOutput:
    experiment: ExperimentResult
    seconds: float
    """The duration, including that of the earlier attempts up to the checkpoint."""
    is_stochastic: bool
    """Whether the scores depend on the seed."""
    file_hashes: dict[str, str]
    """The hash of each user file that the run read, by path."""


def convert_learning_curve(curve: LearningCurve) -> Fit:
    """Return the stored form of `curve`. Its `execution` is stored in the record."""
    return Fit(
        loss=curve.loss,
        validation=curve.validation,
        best_epoch=curve.best_epoch,
        pruned=curve.pruned,
        training_seconds=curve.training_seconds,
        validation_seconds=curve.validation_seconds,
    )


def _summarize_evaluation(evaluation: EvaluationResult) -> MetricSummary:
    return MetricSummary(
        target=evaluation.target,
        candidates=evaluation.candidates,
        means=[float(values.mean()) for values in evaluation.values.values()],
        ties_won=list(evaluation.ties_won.values()),
        queries=len(evaluation.history_lengths),
        tied=evaluation.tied_query_count,
    )


def make_finished_result(attempt: Attempt, output: AttemptOutput) -> Result:
    job = attempt.job
    experiment = output.experiment
    execution_modes = dict.fromkeys(curve.execution for curve in experiment.curves.values())
    record = Record(
        key=job.run.key,
        key_inputs=job.key_inputs,
        version=version("hyperbole"),
        hardware=describe_device(attempt.device),
        threads=attempt.thread_count,
        execution=", ".join(execution_modes) or "eager",
        seconds=output.seconds,
        random=output.is_stochastic,
        parameters=experiment.parameters,
        test_seconds=experiment.test_seconds,
        fits={name: convert_learning_curve(curve) for name, curve in experiment.curves.items()},
        summaries=[_summarize_evaluation(evaluation) for evaluation in experiment.evaluations],
        optimizations=experiment.optimizations,
        manifest=build_manifest(output.file_hashes, job.study_directory),
    )
    per_query = []
    for evaluation in experiment.evaluations:
        metric_values = np.stack(list(evaluation.values.values()))
        per_query.append((metric_values, evaluation.history_lengths))
    return Result(job.run, record, per_query, trec_run=experiment.trec_run)


def make_failed_result(attempt: Attempt, reason: str, device_name: str = "") -> Result:
    """Return a result whose error is `reason`, on one line and truncated."""
    job = attempt.job
    record = Record(
        key=job.run.key,
        key_inputs=job.key_inputs,
        version=version("hyperbole"),
        hardware=device_name,
        threads=attempt.thread_count,
        seconds=0.0,
        error=" ".join(reason.split())[:_MAX_ERROR_LENGTH],
    )
    return Result(job.run, record)
