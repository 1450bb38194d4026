"""Ranking metrics, averaged over all permutations of tied scores (McSherry and Najork, ECIR 2008)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hyperbole.ops.topk import find_top_scores
from hyperbole.protocols.metric_spec import Metric


@dataclass(frozen=True, eq=False)
class TopRanks:
    """The first K ranks of a batch of queries. Each rank belongs to a tie: one or more items with equal scores.

    Every tensor has shape [queries, K], except `relevant_count`, which has shape [queries].
    """

    tie_offset: Tensor
    """The number of preceding ranks in the same tie."""
    tie_size: Tensor
    """The number of items in the tie, including those after rank K."""
    relevant_in_tie: Tensor
    relevant_before_tie: Tensor
    relevant_count: Tensor

    @classmethod
    def from_scores(
        cls,
        scores: Tensor,
        relevant_rows: Tensor,
        relevant_columns: Tensor,
        k: int,
        unlisted_score: float | None = None,
    ) -> "TopRanks":
        """Rank the candidates of each query.

        Args:
            scores: A tensor of shape [queries, candidates].
            relevant_rows: The query of each relevant item.
            relevant_columns: The column in `scores` of each relevant item.
            k: The number of ranks to keep.
            unlisted_score: Candidates with this score, which must be below all others, are never retrieved.
        """
        k = min(k, scores.shape[1])
        top_scores, top_columns = find_top_scores(scores, min(k + 1, scores.shape[1]))
        is_relevant = torch.zeros_like(scores, dtype=torch.bool)
        is_relevant[relevant_rows, relevant_columns] = True
        is_hit = is_relevant.gather(1, top_columns[:, :k])
        cumulative_hits = torch.nn.functional.pad(is_hit.cumsum(1), (1, 0))
        tie_start, tie_stop = _find_tie_bounds(top_scores[:, :k])
        tie_size = tie_stop - tie_start
        relevant_before_tie = cumulative_hits.gather(1, tie_start)
        relevant_in_tie = cumulative_hits.gather(1, tie_stop) - relevant_before_tie

        if top_scores.shape[1] > k:
            # Where the last tie extends past rank K, count its items over all candidates.
            (truncated_rows,) = (top_scores[:, k] == top_scores[:, k - 1]).nonzero(as_tuple=True)
            is_last_tie = tie_stop[truncated_rows] == k
            last_tie_size = (scores[truncated_rows] == top_scores[truncated_rows, k, None]).count_nonzero(1)
            tie_size[truncated_rows] = torch.where(is_last_tie, last_tie_size[:, None], tie_size[truncated_rows])
            is_in_last_tie = scores[relevant_rows, relevant_columns] == top_scores[relevant_rows, k]
            relevant_in_last_tie = torch.bincount(relevant_rows[is_in_last_tie], minlength=len(scores))
            relevant_in_tie[truncated_rows] = torch.where(
                is_last_tie, relevant_in_last_tie[truncated_rows, None], relevant_in_tie[truncated_rows]
            )
        if unlisted_score is not None:
            relevant_in_tie = relevant_in_tie.masked_fill(top_scores[:, :k] == unlisted_score, 0)
        tie_offset = torch.arange(k, device=scores.device) - tie_start
        return cls(
            tie_offset=tie_offset.double(),
            tie_size=tie_size.double(),
            relevant_in_tie=relevant_in_tie.double(),
            relevant_before_tie=relevant_before_tie.double(),
            relevant_count=torch.bincount(relevant_rows, minlength=len(scores)).double(),
        )

    @property
    def is_tied(self) -> Tensor:
        """For each query, whether a relevant item ties with an irrelevant one within the first K ranks."""
        return ((self.relevant_in_tie > 0) & (self.relevant_in_tie < self.tie_size)).any(dim=1)

    def resolve_ties_favourably(self) -> "TopRanks":
        """Return the ranking in which the relevant items come first in every tie."""
        hits = (self.tie_offset < self.relevant_in_tie).double()
        return TopRanks(
            tie_offset=torch.zeros_like(hits),
            tie_size=torch.ones_like(hits),
            relevant_in_tie=hits,
            relevant_before_tie=hits.cumsum(1) - hits,
            relevant_count=self.relevant_count,
        )

    def compute_metric(self, metric: Metric) -> Tensor:
        """Return the expected value of `metric` for each query."""
        tie_offset = self.tie_offset[:, : metric.k]
        tie_size = self.tie_size[:, : metric.k]
        relevant_in_tie = self.relevant_in_tie[:, : metric.k]
        ranks = torch.arange(1, tie_size.shape[1] + 1, dtype=tie_size.dtype, device=tie_size.device)
        relevance_probability = relevant_in_tie / tie_size
        match metric.kind:
            case "precision":
                return relevance_probability.sum(1) / metric.k
            case "recall":
                return relevance_probability.sum(1) / self.relevant_count
            case "ndcg":
                discounts = 1 / torch.log2(ranks + 1)
                ideal_hit_count = self.relevant_count.clamp(max=len(ranks)).long()
                ideal_dcg = discounts.cumsum(0)[ideal_hit_count - 1]
                return (relevance_probability * discounts).sum(1) / ideal_dcg
            case "map":
                # Both expectations are conditional on a relevant item at this rank.
                preceding_hits_in_tie = tie_offset * (relevant_in_tie - 1) / (tie_size - 1).clamp(min=1)
                expected_hits = self.relevant_before_tie[:, : metric.k] + 1 + preceding_hits_in_tie
                return (relevance_probability * expected_hits / ranks).sum(1) / self.relevant_count
        conditional_miss_probability = (1 - relevant_in_tie / (tie_size - tie_offset)).clamp(min=0)
        hit_probability = 1 - conditional_miss_probability.cumprod(1)
        if metric.kind == "hit":
            return hit_probability[:, -1]
        first_hit_probability = hit_probability.diff(dim=1, prepend=torch.zeros_like(hit_probability[:, :1]))
        return (first_hit_probability / ranks).sum(1)


def _find_tie_bounds(descending_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start column and the exclusive stop column of each score's tie."""
    query_count, rank_count = descending_scores.shape
    ascending_keys = -descending_scores
    start = torch.arange(rank_count, device=descending_scores.device).repeat(query_count, 1)
    stop = start + 1
    (tied_rows,) = (ascending_keys[:, 1:] == ascending_keys[:, :-1]).any(dim=1).nonzero(as_tuple=True)
    tied_keys = ascending_keys[tied_rows]
    start[tied_rows] = torch.searchsorted(tied_keys, tied_keys)
    stop[tied_rows] = torch.searchsorted(tied_keys, tied_keys, right=True)
    return start, stop
