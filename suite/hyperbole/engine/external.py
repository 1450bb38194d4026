"""Evaluation of scores that an external system computed."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from hyperbole.engine.evaluation.evaluator import Evaluator
from hyperbole.engine.evaluation.scorers import QUERY, Fields, Scorer
from hyperbole.engine.experiment import ExperimentResult
from hyperbole.protocols.metric_spec import Metric
from hyperbole.protocols.queries import Split

_UNLISTED_SCORE = 0.0


class ExternalScorer(Scorer):
    """Scorer that returns the dense ranks, from 1, of sparse [queries, items] scores. Unlisted items get 0."""

    def __init__(self, scores: sp.coo_array, n_users: int) -> None:
        super().__init__(torch.device("cpu"), n_users, scores.shape[1])
        _, score_indices = np.unique(scores.data, return_inverse=True)
        self.dense_ranks = sp.csr_array((score_indices + 1.0, scores.coords), shape=scores.shape)

    def score_all_items(self, query_fields: Fields) -> Tensor:
        query_indices = query_fields[QUERY].numpy()
        return torch.from_numpy(self.dense_ranks[query_indices].toarray())


def evaluate_external_scores(
    scores: Sequence[sp.coo_array], split: Split, metrics: Sequence[Metric]
) -> ExperimentResult:
    """Evaluate external scores on the test queries. As in trec_eval, an unlisted item is never retrieved.

    Args:
        scores: One [queries, items] matrix for each element of `split.test.queries`.
        split: The split that was scored.
        metrics: The metrics to compute.
    """
    result = ExperimentResult()
    for queries, target_scores in zip(split.test.queries, scores, strict=True):
        scorer = ExternalScorer(target_scores, len(split.ids.users))
        evaluator = Evaluator(queries, scorer, _UNLISTED_SCORE)
        result.evaluations += evaluator.compute_metrics(metrics, queries.candidates)
    return result
