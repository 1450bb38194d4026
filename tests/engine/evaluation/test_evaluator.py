import pytest
import torch
from recbole.model.general_recommender import BPR

from helpers.builders import compute_metrics
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.engine.evaluation import evaluator


@pytest.mark.parametrize("protocol", ["ratio", "leave-one-out"])
def test_metric_values_do_not_depend_on_the_chunk_size(monkeypatch, protocol):
    split = make_test_split(make_interaction_log(), protocol)
    metrics = ["ndcg@5", "map@100"]
    expected = compute_metrics("BPR", split, metrics, epochs=2)
    monkeypatch.setitem(evaluator.SCORE_CHUNK_SIZE, "cpu", 350)
    assert compute_metrics("BPR", split, metrics, epochs=2) == expected


@pytest.mark.parametrize("score", [torch.nan, torch.inf, -torch.inf])
def test_a_score_that_is_not_finite_fails_the_run(score):
    class NonFiniteScoreModel(BPR):
        def full_sort_predict(self, interaction):
            return super().full_sort_predict(interaction).index_fill(0, torch.tensor([7]), score)

    with pytest.raises(FloatingPointError, match="score that is not finite"):
        compute_metrics(NonFiniteScoreModel, make_test_split(make_interaction_log()), epochs=1)
