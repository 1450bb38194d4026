"""Top-k selection over the rows of a score matrix."""

import numpy as np
import torch
from torch import Tensor

_MIN_COLUMNS_PER_RESULT = 16


def _find_unsorted_top_indices(scores: Tensor, k: int) -> Tensor:
    return torch.from_numpy(np.argpartition(scores.numpy(), -k, axis=1)[:, -k:])


def find_top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` highest scores of each row in descending order, and their column indices, as `topk` does.

    On a CPU the columns are partitioned into strided groups. Only the `k` groups with the highest maxima, and the
    remainder columns, can contain the result.
    """
    row_count, column_count = scores.shape
    is_supported = scores.is_cpu and scores.dtype in (torch.float32, torch.float64)
    if not is_supported or column_count < _MIN_COLUMNS_PER_RESULT * k:
        return scores.topk(k)
    group_size = int((column_count / k) ** 0.5)
    group_count = column_count // group_size
    grouped_count = group_size * group_count
    group_maxima = scores[:, :grouped_count].unflatten(1, (group_size, group_count)).amax(dim=1)
    top_groups = _find_unsorted_top_indices(group_maxima, k)

    group_columns = (top_groups[:, None] + torch.arange(group_size)[:, None] * group_count).flatten(1)
    remainder_columns = torch.arange(grouped_count, column_count).expand(row_count, -1)
    candidate_columns = torch.cat([group_columns, remainder_columns], dim=1)
    top_candidates = _find_unsorted_top_indices(scores.gather(1, candidate_columns), k)

    top_columns = candidate_columns.gather(1, top_candidates)
    top_scores = scores.gather(1, top_columns)
    order = torch.from_numpy(np.argsort(-top_scores.numpy(), axis=1))
    return top_scores.gather(1, order), top_columns.gather(1, order)
