"""The partition of the training rows into time slices, with one hypergraph per slice."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from hyperbole.core.typing import Array
from hyperbole.data.interactions import Rows
from hyperbole.ops.sparse import SparseMatrix, binarize_matrix, normalize_adjacency

MAX_SLICE_COUNT = 500
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True, eq=False)
class SliceHypergraph:
    item_ids: Tensor
    """The items that have a row in the slice."""
    incidence: SparseMatrix
    """`A = B^-½ Hᵀ D^-½`, of shape [active users, active items]."""
    has_earlier_slice: Tensor
    """Whether each of `item_ids` occurs in an earlier slice."""


class TimeSlices:
    """The hypergraph of each slice, and indices into the concatenated outputs of all slices.

    Attributes:
        latest_item_rows: Entry `[t, i]` is the row of item i's latest embedding from the slices **before** t.
            Rows start at 1, and 0 means that the item has no such embedding.
        latest_user_rows: The same for the users' intents.
    """

    def __init__(self, rows: Rows, end_times: Array, user_count: int, item_count: int, device: torch.device) -> None:
        assert rows.time is not None
        self.end_times = torch.as_tensor(end_times, device=device)
        self.hypergraphs: list[SliceHypergraph] = []
        slice_indices = np.searchsorted(end_times, rows.time, side="right")
        latest_user_rows = np.zeros((len(end_times) + 1, user_count), dtype=np.int64)
        latest_item_rows = np.zeros((len(end_times) + 1, item_count), dtype=np.int64)
        for slice_index in range(len(end_times)):
            user_ids, item_ids, incidence = _build_incidence(rows[slice_indices == slice_index])
            hypergraph = SliceHypergraph(
                item_ids=torch.as_tensor(item_ids, device=device),
                incidence=SparseMatrix.from_scipy(incidence, device),
                has_earlier_slice=torch.as_tensor(latest_item_rows[slice_index, item_ids] > 0, device=device),
            )
            self.hypergraphs.append(hypergraph)
            _assign_output_rows(latest_user_rows, slice_index, user_ids)
            _assign_output_rows(latest_item_rows, slice_index, item_ids)
        self.latest_user_rows = torch.as_tensor(latest_user_rows, device=device)
        self.latest_item_rows = torch.as_tensor(latest_item_rows, device=device)

    def get_slice_index(self, times: Tensor) -> Tensor:
        """Return the slice index of each of `times`, which equals the number of slices that have ended by then."""
        return torch.bucketize(times.double(), self.end_times, right=True)


def _build_incidence(rows: Rows) -> tuple[Array, Array, sp.csr_array]:
    """Return the distinct user ids and item ids of `rows`, and `A = B^-½ Hᵀ D^-½` over them."""
    user_ids, user_indices = np.unique(rows.user, return_inverse=True)
    item_ids, item_indices = np.unique(rows.item, return_inverse=True)
    counts = sp.coo_array((np.ones(len(rows)), (user_indices, item_indices)), shape=(len(user_ids), len(item_ids)))
    return user_ids, item_ids, normalize_adjacency(binarize_matrix(counts), 0.5, 0.5)


def _assign_output_rows(latest_rows: Array, slice_index: int, active_ids: Array) -> None:
    """Fill `latest_rows[slice_index + 1]`: `active_ids` get new consecutive rows, and other ids keep their rows."""
    previous_rows = latest_rows[slice_index]
    latest_rows[slice_index + 1] = previous_rows
    latest_rows[slice_index + 1, active_ids] = previous_rows.max() + 1 + np.arange(len(active_ids))


def compute_end_times(times: Array, n_slices: int, slice_days: float | None) -> Array:
    """Return the exclusive end time of each non-empty slice. Equal `times` always share a slice.

    Raises:
        ValueError: If `slice_days` gives more than `MAX_SLICE_COUNT` slices.
    """
    if slice_days is None:
        quantiles = np.arange(1, n_slices + 1) / n_slices
        last_times = np.unique(np.quantile(times, quantiles, method="lower"))
        # The successor of 0 is subnormal, and would be flushed to 0.
        return np.where(last_times == 0, np.finfo(float).tiny, np.nextafter(last_times, np.inf))
    slice_seconds = slice_days * _SECONDS_PER_DAY
    start_time = times.min()
    nonempty_indices = np.unique((times - start_time) // slice_seconds)
    if len(nonempty_indices) > MAX_SLICE_COUNT:
        raise ValueError(
            f"slice_days = {slice_days:g} gives {len(nonempty_indices):,} slices, "
            f"but the limit is {MAX_SLICE_COUNT}. Increase slice_days."
        )
    return start_time + slice_seconds * (nonempty_indices + 1)


def extract_timed_rows(config: Config, dataset: Dataset) -> Rows:
    """Return all rows of `dataset`, with float64 times.

    Raises:
        ValueError: If `dataset` has no time field.
    """
    features = dataset.inter_feat
    if dataset.time_field not in features:
        raise ValueError(f"time slices require TIME_FIELD = {dataset.time_field!r}, but the data has no times")
    user_ids = features[dataset.uid_field].numpy()
    item_ids = features[dataset.iid_field].numpy()
    times = features[dataset.time_field].numpy()
    rows = Rows(user_ids, item_ids, times.astype(np.float64))
    length_field = config["ITEM_LIST_LENGTH_FIELD"]
    if length_field not in features:
        return rows
    # RecBole's SequentialDataset stores a user's first row only as the history of the second row.
    is_second_row = features[length_field].numpy() == 1
    first_item_ids = features[dataset.iid_field + config["LIST_SUFFIX"]].numpy()[is_second_row, 0]
    first_times = features[dataset.time_field + config["LIST_SUFFIX"]].numpy()[is_second_row, 0]
    first_rows = Rows(user_ids[is_second_row], first_item_ids, first_times.astype(np.float64))
    return Rows.concatenate_rows([rows, first_rows])
