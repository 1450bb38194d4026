"""Training batches in RecBole's format, built on the device.

Shuffling and negative sampling happen once per epoch. On a GPU, the shuffled rows and the indices of the next batch
are only updated in place, so each replay of a captured step reads a new batch.
"""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor

from hyperbole.data.interactions import Ids, Rows, mark_run_starts
from hyperbole.engine.config import TrainingConfig
from hyperbole.engine.histories import Histories
from hyperbole.ops.negative_sampling import NegativeSampler
from hyperbole.recbole_adapter.config import ITEM, LABEL, NEGATIVE, TIME, USER
from hyperbole.recbole_adapter.model_traits import get_model_traits


class BatchLayout(Enum):
    """How a training batch stores its negatives."""

    POSITIVES_ONLY = auto()
    POINTWISE = auto()
    """As additional rows, with `label` 0."""
    PAIRWISE = auto()
    """In `neg_item_id`."""


def get_declared_layout(config: Config) -> BatchLayout:
    """Return the layout that RecBole derives from the class's `input_type` and the `loss_type` setting."""
    if config["train_neg_sample_args"]["distribution"] == "none":
        return BatchLayout.POSITIVES_ONLY
    return BatchLayout.POINTWISE if config["MODEL_INPUT_TYPE"] == InputType.POINTWISE else BatchLayout.PAIRWISE


class Batches:
    """Shuffled batches of `columns`, of shape [fields, rows], whose first field is the user.

    This base class returns only the users, which is the input of autoencoders.
    """

    def __init__(self, columns: Tensor, batch_size: int) -> None:
        self.columns = columns
        self.shuffled_columns = torch.empty_like(columns)
        full_batch_count, remainder = divmod(columns.shape[1], batch_size)
        self.sizes = [batch_size] * full_batch_count
        """The row count of each batch in an epoch."""
        if remainder:
            self.sizes.append(remainder)
        self.offset = 0
        self.batch_indices = None if columns.is_cpu else torch.arange(self.sizes[0], device=columns.device)
        """The row indices of the next batch. On a CPU, a batch is a view that starts at `offset`."""

    def shuffle_rows(self, generator: torch.Generator | None) -> None:
        """Permute the rows and rewind to the first batch."""
        permutation = torch.randperm(self.columns.shape[1], device=self.columns.device, generator=generator)
        torch.gather(self.columns, 1, permutation.expand_as(self.columns), out=self.shuffled_columns)
        self.offset = 0
        if self.batch_indices is not None:
            torch.arange(self.sizes[0], out=self.batch_indices)

    def skip_rows(self, row_count: int) -> None:
        self.offset += row_count
        if self.batch_indices is not None:
            self.batch_indices.add_(row_count)

    def take_batch(self, size: int) -> Interaction:
        """Return the next `size` rows, and advance past them."""
        if self.batch_indices is None:
            columns = self.shuffled_columns.narrow(1, self.offset, size)
        else:
            columns = self.shuffled_columns.index_select(1, self.batch_indices[:size])
        self.skip_rows(size)
        return Interaction(self._build_fields(*columns.unbind()))

    def _build_fields(self, *columns: Tensor) -> dict[str, Tensor]:
        return {USER: columns[0]}

    def iterate_epoch(self, generator: torch.Generator | None) -> Iterator[Interaction]:
        """Shuffle the rows, and return an iterator over all batches."""
        self.shuffle_rows(generator)
        return map(self.take_batch, self.sizes)


class RowBatches(Batches):
    """Batches of interactions with sampled negatives, and with histories for a sequential model.

    The fields of `columns` are the user, the item, the row index (sequential models only) and the negatives.
    """

    def __init__(self, rows: Rows, ids: Ids, config: Config, training: TrainingConfig, layout: BatchLayout) -> None:
        device = config["device"]
        sampler = NegativeSampler(rows, len(ids.users), ids.item_domain, device)
        self.negative_count = 0 if layout is BatchLayout.POSITIVES_ONLY else training.train_negatives
        self.is_pointwise = layout is BatchLayout.POINTWISE
        # As in RecBole, `train_batch_size` counts every repetition of a row.
        self.repeat_count = max(self.negative_count + self.is_pointwise, 1)

        is_usable = sampler.has_negative if self.negative_count else np.ones(len(rows), dtype=bool)
        self.histories = None
        if get_model_traits(config.model_class).is_sequential:
            self.histories = Histories(rows, len(ids.users), config["MAX_ITEM_LIST_LENGTH"], device)
            is_usable = is_usable & ~mark_run_starts(rows.user)
        if not is_usable.any():
            raise ValueError(
                f"0 of {len(rows)} training rows have a possible negative and, for a sequential model, a history"
            )
        constant_columns = [rows.user[is_usable], rows.item[is_usable]]
        if self.histories is not None:
            constant_columns.append(np.flatnonzero(is_usable))
        negative_placeholders = constant_columns[:1] * self.negative_count
        columns = torch.as_tensor(np.stack(constant_columns + negative_placeholders), device=device)
        super().__init__(columns, max(training.train_batch_size // self.repeat_count, 1))
        self.negatives = columns[len(constant_columns) :]
        self.sample_negatives = sampler.make_draw_function(columns[0], columns[1])

    def shuffle_rows(self, generator: torch.Generator | None) -> None:
        """Resample the negatives, permute the rows and rewind to the first batch."""
        self.negatives.copy_(self.sample_negatives(self.negative_count, generator))
        super().shuffle_rows(generator)

    def _build_fields(self, *columns: Tensor) -> dict[str, Tensor]:
        users, items, *negatives = columns
        fields = {USER: users, ITEM: items}
        if self.histories is not None:
            row_indices = negatives.pop(0)
            fields[TIME] = self.histories.times[row_indices + 1]
            fields |= self.histories.get_history_fields(users, row_indices)
        if self.repeat_count > 1:
            fields = {name: torch.cat([values] * self.repeat_count) for name, values in fields.items()}
        if self.negative_count and self.is_pointwise:
            fields[ITEM] = torch.cat([items, *negatives])
            is_positive = torch.arange(len(fields[ITEM]), device=items.device) < len(items)
            fields[LABEL] = is_positive.float()
        elif self.negative_count:
            fields[NEGATIVE] = torch.cat(negatives)
        return fields
