"""The training loop of all models, on CPUs and GPUs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from time import perf_counter

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor, nn

from hyperbole.engine.config import TrainingConfig
from hyperbole.engine.cuda.graph_capture import CudaGraphRunner
from hyperbole.engine.module_snapshot import (
    ModuleSnapshot,
    copy_attributes,
    copy_tensors,
    is_serializable,
    set_attributes,
)
from hyperbole.engine.rng_state import get_rng_state, set_rng_state
from hyperbole.engine.training.batches import Batches
from hyperbole.engine.training.checkpoints import Checkpoints, FitState, ModelState
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.recbole_adapter.registry import Optimization

LossFunction = Callable[[Interaction], Tensor | tuple[Tensor, ...]]
TrainingPass = tuple[Batches, LossFunction]
_OPTIMIZER_CLASSES: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "sgd": torch.optim.SGD,
}
_FIRST_PRUNING_EPOCH = 8


@dataclass(frozen=True)
class TrainingOptions:
    """Execution options of a run's fits. They do not affect metric values."""

    on_epoch: Callable[[int, int], None] = lambda *_: None
    """Called with the epoch number and the maximum epoch count, once the epoch's steps are launched."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    allows_capture: bool = True
    """Whether steps on a GPU may be captured as CUDA graphs."""


@dataclass
class LearningCurve:
    """The history of one fit. `validation` is None for each epoch without a validation."""

    loss: list[float] = field(default_factory=list)
    validation: list[float | None] = field(default_factory=list)
    best_epoch: int = 0
    pruned: bool = False
    training_seconds: float = 0.0
    validation_seconds: float = 0.0
    execution: str = "eager"


def make_optimizer(model: nn.Module, training: TrainingConfig, device: torch.device) -> torch.optim.Optimizer:
    """Return the optimizer that `training.learner` names."""
    arguments = {"lr": training.learning_rate, "weight_decay": training.weight_decay}
    if training.learner in ("adam", "adamw"):
        arguments["fused"] = True
    if training.learner in ("adam", "adamw", "rmsprop"):
        arguments["capturable"] = device.type == "cuda"
    return _OPTIMIZER_CLASSES[training.learner](model.parameters(), **arguments)


def list_trial_epochs(epochs: int) -> list[int]:
    """Return the validation epochs of a fit without early stopping: the powers of two below `epochs`, and `epochs`."""
    powers = [2**exponent for exponent in range(epochs.bit_length())]
    return [*(power for power in powers if power < epochs), epochs]


class TrainingLoop:
    """One fit in progress. After any step, `get_state` returns the state from which another process can resume."""

    def __init__(
        self,
        model: AbstractRecommender,
        passes: Sequence[TrainingPass],
        training: TrainingConfig,
        seed: int,
        fit_name: str,
        options: TrainingOptions,
    ) -> None:
        self.model = model
        self.passes = passes
        self.training = training
        self.fit_name = fit_name
        self.options = options
        first_batches, _ = passes[0]
        self.device = first_batches.columns.device
        is_cuda = self.device.type == "cuda"
        self.initial_snapshot = ModuleSnapshot(model, tracks_writes=True)
        self.optimizer = make_optimizer(model, training, self.device)
        self.generator = torch.Generator(self.device if is_cuda else "cpu").manual_seed(seed)
        self.graph_runner = CudaGraphRunner(model, self.generator, self.device, options.allows_capture and is_cuda)
        self.curve = LearningCurve()
        self.is_finished = False
        self.timer_start = perf_counter()
        self.best_value = -math.inf
        self.best_state: ModelState | None = None
        self.epoch_loss = torch.zeros((), dtype=torch.float64, device=self.device)
        """The sum of the losses in the current epoch."""
        self.step_count = 0
        """The number of completed steps in the current epoch."""
        self.shuffle_state = self.generator.get_state()
        """The state of `generator` at the start of the current epoch."""

    def train_step(self, batches: Batches, compute_loss: LossFunction, batch_size: int) -> None:
        """Run one optimizer step on the next batch, without synchronizing the device."""
        self.optimizer.zero_grad()  # Before the loss, as in RecBole, because a loss may accumulate gradients itself.
        loss = compute_loss(batches.take_batch(batch_size))
        if isinstance(loss, tuple):
            loss = sum(loss[1:], loss[0])
        loss.backward()
        self.optimizer.step()
        self.epoch_loss.add_(loss.detach().reshape(()))

    def train_epoch(self) -> None:
        """Run the remaining steps of the current epoch."""
        self._update_learning_rate()
        if not self.step_count:
            self.graph_runner.start_epoch()
            self.epoch_loss.zero_()
            self.shuffle_state = self.generator.get_state()
        checkpoints = self.options.checkpoints
        steps_to_skip = self.step_count
        for pass_index, (batches, compute_loss) in enumerate(self.passes):
            self.graph_runner.run_step(pass_index, partial(batches.shuffle_rows, self.generator))
            batches.skip_rows(sum(batches.sizes[:steps_to_skip]))
            for batch_size in batches.sizes[steps_to_skip:]:
                step = partial(self.train_step, batches, compute_loss, batch_size)
                self.graph_runner.run_step((pass_index, batch_size), step)
                self.step_count += 1
                if checkpoints.is_due:
                    checkpoints.update_state(self.fit_name, self.get_state)
            steps_to_skip = max(steps_to_skip - len(batches.sizes), 0)
        self.graph_runner.end_epoch()

    def _update_learning_rate(self) -> None:
        completed_epochs = len(self.curve.loss)
        decay_count = sum(milestone <= completed_epochs for milestone in self.training.lr_milestones)
        learning_rate = self.training.learning_rate * self.training.lr_decay**decay_count
        if learning_rate != self.optimizer.param_groups[0]["lr"]:
            self.optimizer.param_groups[0]["lr"] = learning_rate
            self.graph_runner.reset_graphs()

    def run_training(
        self, epochs: int, validate: Callable[[], float] | None, pruning_thresholds: Sequence[float]
    ) -> LearningCurve:
        """Resume from the checkpoint if it has this fit, train, and restore the best epoch. See `Trainer.fit_model`."""
        saved_state = self.options.checkpoints.fits.get(self.fit_name)
        if saved_state is not None:
            self._load_state(saved_state)
        try:
            self._train_epochs(epochs, validate, pruning_thresholds)
        finally:
            self.graph_runner.reset_graphs()
        self.optimizer.zero_grad()
        if self.best_state is not None:
            self._load_model_state(self.best_state)
        self.model.eval()
        self.best_state = None
        self.curve.training_seconds += self._restart_timer()
        self.options.checkpoints.update_state(self.fit_name, self.get_state)
        return self.curve

    def _train_epochs(
        self, epochs: int, validate: Callable[[], float] | None, pruning_thresholds: Sequence[float]
    ) -> None:
        while not self.is_finished:
            epoch = len(self.curve.loss) + 1
            self.train_epoch()
            self.options.on_epoch(epoch, epochs)  # Before `item()` synchronizes, so that other runs can launch work.
            mean_loss = self.epoch_loss.item() / self.step_count
            self.curve.loss.append(mean_loss)
            self.curve.validation.append(None)
            self.curve.execution = self.graph_runner.execution
            self.step_count = 0
            self.is_finished = epoch == epochs
            if not math.isfinite(mean_loss):
                raise FloatingPointError(
                    f"the loss is not finite in epoch {epoch}. Try a learning_rate below {self.training.learning_rate}"
                )
            if validate is None:
                self.curve.best_epoch = epoch
            elif not self.training.stopping_step:
                if epoch in list_trial_epochs(epochs):
                    self._validate_epoch(epoch, validate)
                    self._apply_pruning(epoch, pruning_thresholds)
            elif epoch % self.training.eval_step == 0 or self.is_finished:
                self._validate_epoch(epoch, validate)
                stopping_epochs = self.training.stopping_step * self.training.eval_step
                self.is_finished |= epoch - self.curve.best_epoch >= stopping_epochs

    def _validate_epoch(self, epoch: int, validate: Callable[[], float]) -> None:
        self.curve.training_seconds += self._restart_timer()
        self.model.eval()
        value = validate()
        self.curve.validation[-1] = value
        if value > self.best_value:
            self.best_value = value
            self.best_state = self._copy_model_state() if self.training.stopping_step else None
            self.curve.best_epoch = epoch
        self.curve.validation_seconds += self._restart_timer()

    def _apply_pruning(self, epoch: int, pruning_thresholds: Sequence[float]) -> None:
        """Finish the fit if its best validation value is below the threshold of `epoch`."""
        if pruning_thresholds and epoch >= _FIRST_PRUNING_EPOCH and not self.is_finished:
            threshold = pruning_thresholds[min(epoch, len(pruning_thresholds)) - 1]
            self.curve.pruned = self.best_value < threshold
            self.is_finished = self.curve.pruned

    def _copy_model_state(self) -> ModelState:
        # An unverified class may store a cache or a moving average in an attribute that it does not declare.
        is_verified = Optimization.CHECKPOINTS in get_model_traits(type(self.model)).optimizations
        attributes = {} if is_verified else copy_attributes(self.model)
        return ModelState(
            weights=copy_tensors(dict(self.model.state_dict())),
            other_parameters=copy_tensors(self.model.other_parameter()),
            attributes=attributes,
        )

    def _load_model_state(self, state: ModelState) -> None:
        self.model.load_state_dict(state["weights"])
        self.model.load_other_parameter(state["other_parameters"])
        set_attributes(self.model, state["attributes"])

    def _restart_timer(self) -> float:
        """Restart the timer, and return the seconds that it measured."""
        previous_start = self.timer_start
        self.timer_start = perf_counter()
        return self.timer_start - previous_start

    def get_state(self) -> FitState | None:
        """Return the fit's state, or None if training changed an attribute that is not serializable."""
        snapshot = ModuleSnapshot(self.model, tracks_writes=True)
        changed_names = snapshot.list_changes_since(self.initial_snapshot)
        changed_attributes = {name: snapshot.values.get(name) for name in changed_names}
        if not is_serializable([changed_attributes, self.best_state]):
            return None
        self.curve.training_seconds += self._restart_timer()
        return FitState(
            weights=dict(self.model.state_dict()),
            changed_attributes=changed_attributes,
            optimizer=None if self.is_finished else self.optimizer.state_dict(),
            rng_state=get_rng_state(self.device),
            shuffle_state=self.shuffle_state,
            curve=asdict(self.curve),
            best_value=self.best_value,
            best_state=self.best_state,
            is_finished=self.is_finished,
            step_count=self.step_count,
            epoch_loss=self.epoch_loss.item(),
        )

    def _load_state(self, state: FitState) -> None:
        self.is_finished = state["is_finished"]
        self.model.train(not self.is_finished)
        self.model.load_state_dict(state["weights"])
        if state["optimizer"] is not None:
            self.optimizer.load_state_dict(state["optimizer"])
        set_attributes(self.model, state["changed_attributes"])
        set_rng_state(state["rng_state"], self.device)
        self.shuffle_state = state["shuffle_state"]
        self.generator.set_state(self.shuffle_state)
        self.curve = LearningCurve(**state["curve"])
        self.best_value = state["best_value"]
        self.best_state = state["best_state"]
        self.step_count = state["step_count"]
        self.epoch_loss.fill_(state["epoch_loss"])
