"""Construction of a model, its batches and its training loop, with optional BPR pre-training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
import torch
from recbole.utils import InputType
from torch import Tensor

from hyperbole.core.disk_cache import get_or_compute
from hyperbole.data.interactions import Ids, Rows
from hyperbole.engine.config import ModelSpec, TrainingConfig
from hyperbole.engine.evaluation.scorers import ModelScorer
from hyperbole.engine.rng_state import preserve_rng_state, seed_generators
from hyperbole.engine.training.batches import Batches, BatchLayout, RowBatches, get_declared_layout
from hyperbole.engine.training.checkpoints import Checkpoints
from hyperbole.engine.training.loop import LearningCurve, TrainingLoop, TrainingOptions, TrainingPass
from hyperbole.protocols.random_streams import derive_stream_seed
from hyperbole.recbole_adapter.config import LABEL, NEGATIVE, make_config
from hyperbole.recbole_adapter.dataset import TrainingDataset
from hyperbole.recbole_adapter.model_settings import resolve_settings
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.recbole_adapter.registry import Optimization

_EMBEDDING_NAMES = ("user_embedding", "item_embedding")


class Trainer:
    """Builds a model on training rows, and fits it.

    Args:
        spec: The model's class and settings.
        ids: The users, items and targets of the data set.
        rows: The training rows, which are the only interactions that the model can read.
        seed: The run's seed, from which the seeds of the weights and the batches are derived.
        device: The device of the model and its batches.
    """

    def __init__(self, spec: ModelSpec, ids: Ids, rows: Rows, seed: int, device: torch.device) -> None:
        self.spec = spec
        self.ids = ids
        self.rows = rows
        self.seed = seed
        self.device = device
        self.traits = get_model_traits(spec.model)
        self._build_model()
        self.layout = get_declared_layout(self.config)
        if self.traits.requires_training and not self._is_declared_layout_reliable():
            self.layout = self._infer_layout()
            del self.model, self.scorer
            self._build_model()  # `_infer_layout` may have changed the model's state.

    def _build_model(self) -> None:
        weights_seed = derive_stream_seed(self.seed, "weights") % 2**31
        seed_generators(weights_seed)
        settings = self.spec.training.model_dump() | self.spec.settings
        self.config = make_config(self.spec.model, settings, weights_seed, self.device)
        dataset = TrainingDataset(self.config, self.ids, self.rows)
        self.model = self.spec.model(self.config, dataset).to(self.device)
        self.scorer = ModelScorer(self.model, self.config, dataset)

    def _is_declared_layout_reliable(self) -> bool:
        # Pairwise negatives are in a separate field, so a loss cannot read them as targets.
        is_pairwise = self.traits.input_type == InputType.PAIRWISE and self.layout is BatchLayout.PAIRWISE
        return self.traits.builtin_name is not None or self.traits.trains_on_users or is_pairwise

    def _infer_layout(self) -> BatchLayout:
        """Compute the loss on a batch without negatives, and return the layout that has the missing field.

        A loss that never reads `label` would learn pointwise negatives as targets.
        """
        batches = RowBatches(self.rows, self.ids, self.config, self.spec.training, BatchLayout.POSITIVES_ONLY)
        self.model.train()
        try:
            with torch.enable_grad():
                self.scorer.call_model(self.model.calculate_loss, next(batches.iterate_epoch(None)))
        except (KeyError, AttributeError) as error:
            if repr(NEGATIVE) in str(error):
                return BatchLayout.PAIRWISE
            if repr(LABEL) in str(error):
                return BatchLayout.POINTWISE
            raise
        return BatchLayout.POSITIVES_ONLY

    def _restrict_options(self, options: TrainingOptions | None) -> TrainingOptions:
        """Disable capture and checkpoints unless the model's class is eligible for them."""
        options = options or TrainingOptions()
        if Optimization.CUDA_GRAPHS not in self.traits.optimizations:
            options = replace(options, allows_capture=False)
        if Optimization.CHECKPOINTS not in self.traits.optimizations:
            options = replace(options, checkpoints=Checkpoints())
        return options

    def _build_batches(self, rows: Rows) -> Batches:
        if self.traits.trains_on_users:
            users = torch.as_tensor(np.unique(rows.user), device=self.device)
            return Batches(users[None], self.spec.training.train_batch_size)
        return RowBatches(rows, self.ids, self.config, self.spec.training, self.layout)

    def build_passes(self) -> list[TrainingPass]:
        """Return the passes of an epoch: one over all rows, or one for each of the model's `get_target_losses()`."""
        if not self.traits.has_target_losses:
            return [(self._build_batches(self.rows), partial(self.scorer.call_model, self.model.calculate_loss))]
        targets = {target.name: target for target in self.ids.targets}
        passes: list[TrainingPass] = []
        for target_name, compute_loss in self.model.get_target_losses().items():
            target_rows = self.rows[targets[target_name].get_row_mask(self.rows)]
            passes.append((self._build_batches(target_rows), partial(self.scorer.call_model, compute_loss)))
        return passes

    def build_loop(self, fit_name: str = "fit", options: TrainingOptions | None = None) -> TrainingLoop:
        """Return a training loop for the model, without pre-training."""
        seed = derive_stream_seed(self.seed, "batches")
        passes = self.build_passes()
        return TrainingLoop(self.model, passes, self.spec.training, seed, fit_name, self._restrict_options(options))

    def fit_model(
        self,
        epochs: int,
        validate: Callable[[], float] | None = None,
        pruning_thresholds: Sequence[float] = (),
        fit_name: str = "fit",
        options: TrainingOptions | None = None,
    ) -> LearningCurve:
        """Train the model, and leave it in evaluation mode.

        Args:
            epochs: The maximum number of epochs.
            validate: Returns the objective to maximize. With `stopping_step > 0`, it enables early stopping, which
                restores the best epoch. Otherwise it is called after each of `list_trial_epochs`.
            pruning_thresholds: The minimum best objective at each epoch, from epoch 8 on, if `stopping_step` is 0.
                The last threshold also applies to later epochs.
            fit_name: The key of this fit in checkpoints.
            options: Progress reporting, checkpoints and CUDA graph capture.

        Raises:
            FloatingPointError: If the loss is not finite.
        """
        if not self.traits.requires_training:
            self.model.eval()
            return LearningCurve()
        start_time = perf_counter()
        options = self._restrict_options(options)
        if self.spec.training.mf_epochs and fit_name not in options.checkpoints.fits:
            self._pretrain_embeddings(f"{fit_name} mf", replace(options, on_epoch=lambda *_: None))
        loop = self.build_loop(fit_name, options)
        loop.timer_start = start_time
        return loop.run_training(epochs, validate, pruning_thresholds)

    def _pretrain_embeddings(self, fit_name: str, options: TrainingOptions) -> None:
        """Train BPR for `mf_epochs`, and copy its weights into the model's `user_embedding` and `item_embedding`."""
        epochs = self.spec.training.mf_epochs
        item_embedding = getattr(self.model, "item_embedding", None)
        if not isinstance(item_embedding, torch.nn.Embedding):
            raise ValueError(f"mf_epochs={epochs} requires a model whose item_embedding is an nn.Embedding, as in NGCF")
        embedding_size = item_embedding.embedding_dim
        bpr_class = get_model_class("BPR")
        bpr_settings = resolve_settings(bpr_class, {"embedding_size": embedding_size}, "BPR")
        bpr_spec = ModelSpec(bpr_class, bpr_settings, TrainingConfig())

        def pretrain_bpr() -> list[Tensor]:
            with preserve_rng_state(self.device):
                trainer = Trainer(bpr_spec, self.ids, self.rows, derive_stream_seed(self.seed, "mf"), self.device)
                trainer.fit_model(epochs, fit_name=fit_name, options=options)
            return [getattr(trainer.model, name).weight.detach().cpu() for name in _EMBEDDING_NAMES]

        data_key = (self.rows.user, self.rows.item, len(self.ids.users), self.ids.item_domain)
        pretrained_weights = get_or_compute((*data_key, embedding_size, epochs, self.seed), pretrain_bpr)
        options.checkpoints.fits.pop(fit_name, None)
        for name, weights in zip(_EMBEDDING_NAMES, pretrained_weights, strict=True):
            if hasattr(self.model, name):
                getattr(self.model, name).weight.data[1:] = weights[1:]
