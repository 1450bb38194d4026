"""Execution of one attempt in the current process."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib import import_module
from time import perf_counter

import torch
from threadpoolctl import threadpool_limits

from hyperbole.core.manifest import MISSING, hash_file
from hyperbole.engine.cuda.graph_capture import CaptureError
from hyperbole.engine.cuda.stream_scheduler import acquire_run_slot
from hyperbole.engine.devices import describe_device
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.external import evaluate_external_scores
from hyperbole.engine.training.checkpoints import Checkpoints
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.engine.trial import run_trial
from hyperbole.execution.messages import (
    Attempt,
    CheckpointMessage,
    FinalMessage,
    MessageCallback,
    ProgressMessage,
    RetryableFailure,
)
from hyperbole.execution.results import AttemptOutput, make_failed_result, make_finished_result
from hyperbole.planning.job import Job
from hyperbole.planning.memory_limits import check_memory
from hyperbole.planning.model_specs import ModelLoader
from hyperbole.recbole_adapter.model_traits import get_model_traits

logger = logging.getLogger(__name__)


@contextmanager
def _isolate_run(thread_count: int) -> Iterator[None]:
    """Set the thread count, enable gradients and redirect stdout to stderr. Restore all of them on exit."""
    previous_thread_count = torch.get_num_threads()
    with (
        threadpool_limits(thread_count, "blas"),
        torch.enable_grad(),
        redirect_stdout(sys.stderr),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        torch.set_num_threads(thread_count)
        try:
            yield
        finally:
            torch.set_num_threads(previous_thread_count)


@contextmanager
def _track_input_files(job: Job) -> Iterator[dict[str, str]]:
    """Yield the hashes of the files that the job's settings name. On exit, add those that a user's model read."""
    file_hashes: dict[str, str] = {}
    for value in job.settings.values():
        if not isinstance(value, str):
            continue
        file_hash = hash_file(value)
        if file_hash != MISSING:
            file_hashes[value] = file_hash
    if job.user_code is None:
        yield file_hashes
        return
    with job.user_code.track_files() as read_hashes:
        yield file_hashes
    file_hashes.update(read_hashes)


def _make_training_options(
    attempt: Attempt, send_message: MessageCallback, yield_control: Callable[[], None]
) -> TrainingOptions:
    key = attempt.job.run.key

    def report_epoch(finished_epochs: int, max_epochs: int) -> None:
        send_message(ProgressMessage(key, finished_epochs, max_epochs))
        if attempt.is_interleaved:
            yield_control()

    def send_checkpoint(checkpoint: bytes) -> None:
        send_message(CheckpointMessage(key, checkpoint))

    checkpoints = Checkpoints(attempt.checkpoint, send_checkpoint, attempt.checkpoint_interval_seconds)
    return TrainingOptions(report_epoch, checkpoints, attempt.allows_capture)


def _compute_output(attempt: Attempt, send_message: MessageCallback) -> AttemptOutput:
    job = attempt.job
    with (
        acquire_run_slot(attempt.device) as yield_control,
        _isolate_run(attempt.thread_count),
        _track_input_files(job) as file_hashes,
    ):
        split = job.dataset.get_split(job.run.seed)
        if not isinstance(job.source, ModelLoader):
            experiment = evaluate_external_scores(job.source, split, job.metrics)
            return AttemptOutput(experiment, seconds=0.0, is_stochastic=True, file_hashes=file_hashes)

        spec = job.build_model_spec()
        check_memory(spec, split.ids)
        traits = get_model_traits(spec.model)
        if traits.requires_training:
            import_module("torch._dynamo")  # The first optimiser would import it inside the timed section.
        options = _make_training_options(attempt, send_message, yield_control)
        start_time = perf_counter()
        seed, device = job.run.seed, attempt.device
        if job.is_trial:
            thresholds = job.pruning_thresholds
            experiment = run_trial(spec, split, job.metrics[0], seed, device, options, thresholds, job.select_on)
        else:
            experiment = run_experiment(spec, split, job.metrics, seed, device, options, job.select_on, job.top_length)
        seconds = options.checkpoints.resumed_seconds + perf_counter() - start_time
        return AttemptOutput(experiment, seconds, traits.is_stochastic, file_hashes)


def execute_attempt(attempt: Attempt, send_message: MessageCallback) -> FinalMessage:
    """Execute `attempt`, and pass its progress and checkpoints to `send_message`.

    Returns:
        A `RetryableFailure` after an out-of-memory error or a CUDA error. Otherwise a `Result`, which records any
        other exception of the model as its error.

    Raises:
        JobCancelled: `send_message` raised it.
    """
    run = attempt.job.run
    try:
        output = _compute_output(attempt, send_message)
    except CaptureError as error:
        logger.warning("%s runs eagerly, since its step could not be captured: %s", run.label, error)
        return execute_attempt(replace(attempt, allows_capture=False), send_message)
    except (Exception, SystemExit) as error:
        logger.debug("%s failed", run.label, exc_info=True)
        reason = f"{type(error).__name__}: {error}"
        # Most CUDA errors corrupt the context, so every later call in the process fails too.
        is_fatal = isinstance(error, torch.AcceleratorError)
        is_out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in reason
        if is_fatal or is_out_of_memory:
            return RetryableFailure(run.key, reason, is_fatal)
        return make_failed_result(attempt, reason, describe_device(attempt.device))
    return make_finished_result(attempt, output)
