from itertools import chain, permutations, product

import numpy as np
import pytest
import pytrec_eval
import torch
from hypothesis import given
from hypothesis import strategies as st

from hyperbole.engine.evaluation.metrics import TopRanks
from hyperbole.protocols.metric_spec import METRIC_KINDS, Metric

TREC_MEASURES = {"precision": "P", "recall": "recall", "ndcg": "ndcg_cut", "hit": "success", "map": "map_cut"}


def make_top_ranks(scores, is_relevant, k):
    rows, columns = torch.tensor(is_relevant).nonzero(as_tuple=True)
    return TopRanks.from_scores(torch.tensor(scores, dtype=torch.float32), rows, columns, k)


def compute_reference_metrics(is_relevant, k):
    """Return the value of each of `METRIC_KINDS` for one ranking without ties."""
    hit_ranks = [rank for rank, is_hit in enumerate(is_relevant[:k], 1) if is_hit]
    relevant_count = sum(is_relevant)
    ideal_dcg = sum(1 / np.log2(rank + 1) for rank in range(1, min(k, relevant_count) + 1))
    ndcg = sum(1 / np.log2(rank + 1) for rank in hit_ranks) / ideal_dcg
    reciprocal_rank = 1 / hit_ranks[0] if hit_ranks else 0
    average_precision = sum(hit_count / rank for hit_count, rank in enumerate(hit_ranks, 1)) / relevant_count
    precision = len(hit_ranks) / k
    recall = len(hit_ranks) / relevant_count
    return [precision, recall, ndcg, bool(hit_ranks), reciprocal_rank, average_precision]


@given(st.integers(0, 10**6), st.integers(1, 35))
def test_metrics_without_ties_match_trec_eval(seed, k):
    rng = np.random.default_rng(seed)
    scores = rng.permuted(np.tile(np.arange(30.0), (6, 1)), axis=1)
    is_relevant = rng.random((6, 30)) < 0.2
    is_relevant[:, 0] = True
    qrels = {}
    trec_run = {}
    for query in range(6):
        qrels[str(query)] = {str(item): 1 for item in np.flatnonzero(is_relevant[query])}
        trec_run[str(query)] = {str(item): scores[query, item] for item in np.argsort(-scores[query])[:k]}
    measures = {"recip_rank", *(f"{name}.{k}" for name in TREC_MEASURES.values())}
    trec_values = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(trec_run)
    top_ranks = make_top_ranks(scores, is_relevant, k + 2)
    for kind in METRIC_KINDS:
        measure = f"{TREC_MEASURES[kind]}_{k}" if kind in TREC_MEASURES else "recip_rank"
        expected = [trec_values[str(query)][measure] for query in range(6)]
        assert top_ranks.compute_metric(Metric(kind, k)).tolist() == pytest.approx(expected)


@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(0, 2))
def test_metrics_with_ties_equal_the_mean_over_all_permutations(seed, k, extra_rank_count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 3, (4, 6))
    is_relevant = rng.random((4, 6)) < 0.35
    is_relevant[:, 0] = True
    top_ranks = make_top_ranks(scores, is_relevant, k + extra_rank_count)
    optimistic_ranks = top_ranks.resolve_ties_favourably()
    metrics = [Metric(kind, k) for kind in METRIC_KINDS]
    for query in range(4):
        tie_permutations = [permutations(is_relevant[query][scores[query] == score]) for score in (2, 1, 0)]
        reference_values = [compute_reference_metrics(list(chain(*ties)), k) for ties in product(*tie_permutations)]
        values = [top_ranks.compute_metric(metric)[query] for metric in metrics]
        optimistic_values = [optimistic_ranks.compute_metric(metric)[query] for metric in metrics]
        assert values == pytest.approx(np.mean(reference_values, axis=0))
        assert optimistic_values == pytest.approx(np.max(reference_values, axis=0))


def test_constant_scores_get_the_expected_value_of_a_random_ranking():
    top_ranks = make_top_ranks(np.zeros((1, 100)), np.eye(1, 100, dtype=bool), 10)
    assert top_ranks.compute_metric(Metric("hit", 10)).item() == pytest.approx(0.1, abs=1e-15)
    assert top_ranks.is_tied.item()
