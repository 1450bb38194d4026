"""Computation of per-query metric values from a scorer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hyperbole.core.typing import Array
from hyperbole.engine.evaluation.metrics import TopRanks
from hyperbole.engine.evaluation.scorers import QUERY, Fields, Scorer
from hyperbole.engine.histories import Histories
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Queries
from hyperbole.recbole_adapter.config import TIME, USER

SCORE_CHUNK_SIZE = {"cpu": 2**22, "cuda": 2**27}
"""The number of scores in one chunk. It is constant, so that metric values do not depend on free memory."""
_HISTORY_CHUNK_SIZE = 2048


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The metric values of one target's queries, for one candidate set (`all` or `sampled`)."""

    target: str
    candidates: str
    values: dict[Metric, Array]
    """The value of each query."""
    ties_won: dict[Metric, float]
    """The mean value if relevant items are ranked first in every tie."""
    tied_query_count: int
    """The number of queries in which a relevant item ties with an irrelevant one within the largest K."""
    history_lengths: Array
    """The length of each query's history."""


class Evaluator:
    """Stores one target's queries on the scorer's device, for repeated evaluation.

    Args:
        queries: The queries, with their relevant items, histories and negatives.
        scorer: The source of the scores.
        unlisted_score: Items to which `scorer` gives this score are never retrieved.
    """

    def __init__(self, queries: Queries, scorer: Scorer, unlisted_score: float | None = None) -> None:
        self.queries = queries
        self.scorer = scorer
        self.unlisted_score = unlisted_score
        self.device = scorer.device
        query_rows = queries.query_rows
        history = queries.history
        first_item = queries.target.items.start
        self.item_slice = slice(first_item, queries.target.items.stop)
        self.users = self._to_tensor(query_rows.user)
        self.relevant_rows = self._to_tensor(np.repeat(np.arange(len(queries)), np.diff(queries.starts)))
        self.relevant_columns = self._to_tensor(queries.relevant.item - first_item)
        self.history_lengths = history.count_by_user(query_rows.user)
        self.seen_starts = self._to_tensor(np.searchsorted(history.user, query_rows.user))
        self.seen_counts = self._to_tensor(self.history_lengths)
        self.seen_columns = self._to_tensor(history.item - first_item)
        if queries.negatives is not None:
            self.sampled_candidates = self._to_tensor(np.column_stack([query_rows.item, queries.negatives]))
        self.chunk_size = max(SCORE_CHUNK_SIZE[self.device.type] // scorer.n_items, 1)
        self.histories = None
        if scorer.history_length is not None:
            self.histories = Histories(history, scorer.n_users, scorer.history_length, self.device)
            self.times = torch.as_tensor(query_rows.time, device=self.device)
            self.chunk_size = min(self.chunk_size, _HISTORY_CHUNK_SIZE)

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def iterate_chunks(self) -> Iterator[tuple[slice, Fields]]:
        """Yield each chunk's slice of the queries, and its input fields for a scorer."""
        for start in range(0, len(self.queries), self.chunk_size):
            stop = min(start + self.chunk_size, len(self.queries))
            chunk = slice(start, stop)
            query_fields = {USER: self.users[chunk], QUERY: torch.arange(start, stop, device=self.device)}
            if self.histories is not None:
                query_fields[TIME] = self.times[chunk]
                query_fields |= self.histories.get_history_fields(query_fields[USER])
            yield chunk, query_fields

    @torch.no_grad()
    def compute_metrics(self, metrics: Sequence[Metric], candidates: Sequence[str]) -> list[EvaluationResult]:
        """Return one result for each candidate set in `candidates`, which are `all` or `sampled`.

        Raises:
            FloatingPointError: If a score is not finite.
        """
        k = max(metric.k for metric in metrics)
        chunk_values: dict[str, list[Tensor]] = {name: [] for name in candidates}
        for chunk, query_fields in self.iterate_chunks():
            scores = self.scorer.score_all_items(query_fields) if "all" in candidates else None
            if "sampled" in candidates:
                items = self.sampled_candidates[chunk]
                if scores is None:
                    sampled_scores = self.scorer.score_listed_items(query_fields, items)
                else:
                    sampled_scores = scores.gather(1, items)
                top_ranks = self._rank_sampled_candidates(sampled_scores, items, k)
                chunk_values["sampled"].append(_stack_metrics(top_ranks, metrics))
            if scores is not None:
                top_ranks = self._rank_all_items(scores, chunk, k)
                chunk_values["all"].append(_stack_metrics(top_ranks, metrics))
        return [self._build_result(name, torch.cat(values, dim=1), metrics) for name, values in chunk_values.items()]

    @torch.no_grad()
    def get_top_items(self, length: int) -> tuple[Array, Array]:
        """Return the first `length` items of each query's full ranking, and their scores."""
        length = min(length, len(self.queries.target.items))
        chunk_tops = []
        for chunk, query_fields in self.iterate_chunks():
            scores = self._mask_seen_items(self.scorer.score_all_items(query_fields), chunk)
            chunk_tops.append(scores.topk(length))
        top_columns = torch.cat([top.indices for top in chunk_tops]).cpu().numpy()
        top_scores = torch.cat([top.values for top in chunk_tops]).cpu().numpy()
        return top_columns + self.item_slice.start, top_scores

    def _rank_sampled_candidates(self, scores: Tensor, items: Tensor, k: int) -> TopRanks:
        """Rank `items`, whose column 0 is the relevant item and whose padding is 0."""
        # A published list may repeat its positive. Force the duplicates to tie with it despite rounding errors.
        scores = torch.where(items == items[:, :1], scores[:, :1], scores)
        is_padding = items == 0
        _require_finite(scores.masked_fill(is_padding, 0))
        scores = scores.masked_fill(is_padding, -torch.inf)
        rows = torch.arange(len(items), device=self.device)
        return TopRanks.from_scores(scores, rows, torch.zeros_like(rows), k, self.unlisted_score)

    def _rank_all_items(self, scores: Tensor, chunk: slice, k: int) -> TopRanks:
        rows, columns = self._get_relevant_indices(chunk)
        return TopRanks.from_scores(self._mask_seen_items(scores, chunk), rows, columns, k, self.unlisted_score)

    def _get_relevant_indices(self, chunk: slice) -> tuple[Tensor, Tensor]:
        """Return the rows and columns of the relevant items in the chunk's [queries, target items] scores."""
        relevant_slice = slice(self.queries.starts[chunk.start], self.queries.starts[chunk.stop])
        return self.relevant_rows[relevant_slice] - chunk.start, self.relevant_columns[relevant_slice]

    def _mask_seen_items(self, scores: Tensor, chunk: slice) -> Tensor:
        """Return a copy of the target's columns of `scores`, with -inf for history items that are not relevant."""
        scores = scores[:, self.item_slice].clone(memory_format=torch.contiguous_format)
        _require_finite(scores)
        relevant_indices = self._get_relevant_indices(chunk)
        relevant_scores = scores[relevant_indices]
        seen_counts = self.seen_counts[chunk]
        seen_rows = torch.repeat_interleave(seen_counts)
        offsets = self.seen_starts[chunk] - (seen_counts.cumsum(0) - seen_counts)
        history_indices = torch.arange(len(seen_rows), device=self.device) + offsets[seen_rows]
        scores[seen_rows, self.seen_columns[history_indices]] = -torch.inf
        scores[relevant_indices] = relevant_scores
        return scores

    def _build_result(self, candidates: str, stacked_values: Tensor, metrics: Sequence[Metric]) -> EvaluationResult:
        """Unpack the output of `_stack_metrics`."""
        is_tied, *rows = stacked_values.cpu().numpy()
        optimistic_means = [float(row.mean()) for row in rows[len(metrics) :]]
        return EvaluationResult(
            target=self.queries.target.name,
            candidates=candidates,
            values=dict(zip(metrics, rows[: len(metrics)], strict=True)),
            ties_won=dict(zip(metrics, optimistic_means, strict=True)),
            tied_query_count=int(is_tied.sum()),
            history_lengths=self.history_lengths,
        )


def _stack_metrics(top_ranks: TopRanks, metrics: Sequence[Metric]) -> Tensor:
    """Return [1 + 2 × metrics, queries]: `is_tied`, the values, and the values with ties resolved favourably."""
    is_tied = top_ranks.is_tied
    values = [top_ranks.compute_metric(metric) for metric in metrics]
    optimistic_values = values
    if is_tied.any():
        optimistic_ranks = top_ranks.resolve_ties_favourably()
        optimistic_values = [optimistic_ranks.compute_metric(metric) for metric in metrics]
    return torch.stack([is_tied.double(), *values, *optimistic_values])


def _require_finite(scores: Tensor) -> None:
    if not torch.stack(torch.aminmax(scores)).isfinite().all():
        raise FloatingPointError("the model returned a score that is not finite")
