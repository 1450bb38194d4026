"""Checkpoints, from which another process resumes a run and computes the same metric values.

A checkpoint is a SHA-256 digest followed by a `CheckpointState` in the format of `torch.save`. The state types are
TypedDicts, because `torch.load(weights_only=True)` accepts only tensors and built-in types.
"""

import hashlib
import io
import logging
from collections.abc import Callable
from time import monotonic
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim.optimizer import StateDict

from hyperbole.engine.rng_state import RngState

logger = logging.getLogger(__name__)
DEFAULT_INTERVAL_SECONDS = 30.0
_DIGEST_SIZE = hashlib.sha256().digest_size


class ModelState(TypedDict):
    """A copy of all the state that a model's scores depend on."""

    weights: dict[str, Tensor]
    other_parameters: dict[str, object]
    """The result of RecBole's `other_parameter()`."""
    attributes: dict[str, object]


class FitState(TypedDict):
    """The state of a `TrainingLoop` between two steps."""

    weights: dict[str, Tensor]
    changed_attributes: dict[str, object]
    """The model's attributes that changed since training started, by dotted name."""
    optimizer: StateDict | None
    """None once the fit is finished."""
    rng_state: RngState
    shuffle_state: Tensor
    """The state of the batch generator at the start of the current epoch."""
    curve: dict[str, Any]
    """The fields of the `LearningCurve`."""
    best_value: float
    best_state: ModelState | None
    is_finished: bool
    step_count: int
    epoch_loss: float


class EvaluationState(TypedDict):
    """An `EvaluationResult` with one metric."""

    target: str
    candidates: str
    values: Tensor
    ties_won: float
    tied_query_count: int
    history_lengths: Tensor


class CheckpointState(TypedDict):
    fits: dict[str, FitState]
    evaluations: list[EvaluationState]
    elapsed_seconds: float


def _restore_storage(storage: Any, location: str) -> Any:
    """Move GPU storage to the current GPU, whose index may differ from the one in `location`."""
    return storage if location == "cpu" else storage.cuda()


def _serialize_checkpoint(state: CheckpointState) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return hashlib.sha256(buffer.getbuffer()).digest() + buffer.getvalue()


def _deserialize_checkpoint(checkpoint: bytes) -> CheckpointState | None:
    """Return the state in `checkpoint`, or None if it is corrupt."""
    payload = checkpoint[_DIGEST_SIZE:]
    if checkpoint[:_DIGEST_SIZE] != hashlib.sha256(payload).digest():
        return None
    try:
        # `weights_only` prevents an untrusted checkpoint from executing code.
        state = torch.load(io.BytesIO(payload), map_location=_restore_storage, weights_only=True)
        return CheckpointState(
            fits=state["fits"], evaluations=state["evaluations"], elapsed_seconds=state["elapsed_seconds"]
        )
    except Exception:
        logger.debug("cannot deserialize the checkpoint", exc_info=True)
        return None


class Checkpoints:
    """The states of a run's fits by fit name, which are saved periodically.

    Args:
        checkpoint: The checkpoint to resume from. A corrupt one is ignored with a warning.
        save_checkpoint: Receives each new checkpoint. None disables saving.
        interval_seconds: The minimum time between two checkpoints.
    """

    def __init__(
        self,
        checkpoint: bytes = b"",
        save_checkpoint: Callable[[bytes], None] | None = None,
        interval_seconds: float = DEFAULT_INTERVAL_SECONDS,
    ) -> None:
        self.save_checkpoint = save_checkpoint
        self.interval_seconds = interval_seconds
        state = _deserialize_checkpoint(checkpoint) or CheckpointState(fits={}, evaluations=[], elapsed_seconds=0.0)
        self.fits = state["fits"]
        self.evaluations = state["evaluations"]
        """The validations of a search trial so far, which are saved with `fits`."""
        self.resumed_seconds = state["elapsed_seconds"]
        """The run's duration before it was resumed."""
        if checkpoint and not self.fits:
            logger.warning("A checkpoint is corrupt, so its run restarts from epoch 1.")
        self.start_time = monotonic()
        self.last_save_time = self.start_time

    @property
    def is_due(self) -> bool:
        return self.save_checkpoint is not None and monotonic() - self.last_save_time >= self.interval_seconds

    def update_state(self, fit_name: str, get_state: Callable[[], FitState | None]) -> None:
        """Record the state of one fit, and save a checkpoint if one is due.

        If `get_state` returns None, the fit is not serializable, and saving is disabled for the rest of the run.
        """
        if self.save_checkpoint is None:
            return
        fit_state = get_state()
        if fit_state is None:
            self.save_checkpoint = None
            return
        self.fits[fit_name] = fit_state
        if self.is_due:
            elapsed_seconds = self.resumed_seconds + monotonic() - self.start_time
            state = CheckpointState(fits=self.fits, evaluations=self.evaluations, elapsed_seconds=elapsed_seconds)
            self.save_checkpoint(_serialize_checkpoint(state))
            self.last_save_time = monotonic()
