import pytest
import torch

from helpers.builders import CPU, make_spec
from helpers.datasets import make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.engine.experiment import build_trainer
from hyperbole.recbole_adapter.config import USER


@pytest.mark.parametrize("model", ["BPR", "NeuMF"])
@pytest.mark.parametrize(
    ("strategy", "aggregate"), [("average", torch.mean), ("least-misery", torch.amin), ("most-pleasure", torch.amax)]
)
def test_a_groups_scores_aggregate_its_members_scores(model, strategy, aggregate):
    split = make_test_split(make_synthetic_interactions("groups"))
    trainer, scorer = build_trainer(make_spec(model, groups=strategy), split.ids, split.test, 0, CPU)
    trainer.model.eval()
    # User 3 is an individual, and group 121 has the members 1 and 61.
    query_fields = {USER: torch.tensor([3, 121, 121])}
    items = torch.tensor([[4, 9]] * 3)
    with torch.no_grad():
        user_scores = trainer.scorer.score_all_items({USER: torch.tensor([3, 1, 61])})
        group_scores = aggregate(user_scores[1:], 0)
        expected = torch.stack([user_scores[0], group_scores, group_scores])
        torch.testing.assert_close(scorer.score_all_items(query_fields), expected)
        torch.testing.assert_close(scorer.score_listed_items(query_fields, items), expected.gather(1, items))
    assert trainer.rows.user.max() <= 120
