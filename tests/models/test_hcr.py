from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers.builders import compute_metrics, make_trainer
from helpers.datasets import make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.data.interactions import Ids, Interactions, Rows, Target, prepend_padding_id
from hyperbole.recbole_adapter.config import USER

FIRST_GROUP_ID = 121
USER_COUNT = 181
ITEM_COUNT = 145


@pytest.fixture(scope="module")
def split():
    """Sixty groups with 1 to 40 members."""
    data = make_synthetic_interactions("groups")
    rng = np.random.default_rng(0)
    pairs = []
    for group_id in range(FIRST_GROUP_ID, USER_COUNT):
        member_ids = rng.choice(120, 1 + group_id % 40, replace=False) + 1
        pairs += [(group_id, member_id) for member_id in member_ids]
    members = Rows(*np.array(pairs).T).drop_duplicates()
    return make_test_split(replace(data, ids=replace(data.ids, members=members)))


def aggregate_layers(operator, embeddings, layers, layer_aggregation):
    outputs = [embeddings]
    for layer in layers:
        outputs.append(layer(operator @ outputs[-1]))
    return {"mean": torch.mean, "sum": torch.sum}[layer_aggregation](torch.stack(outputs), dim=0)


@pytest.mark.parametrize("levels", ["both", "member", "group"])
@pytest.mark.parametrize(
    ("layer_weights", "n_layers", "layer_aggregation", "fusion"),
    [(True, 3, "mean", "gate"), (False, 1, "mean", "add"), (True, 3, "sum", "gate"), (False, 2, "sum", "add")],
)
@torch.no_grad()
def test_scores_equal_the_dense_formulas(split, levels, layer_weights, n_layers, layer_aggregation, fusion):
    reading = {"layer_aggregation": layer_aggregation, "fusion": fusion}
    trainer = make_trainer("HCR", split, levels=levels, layer_weights=layer_weights, n_layers=n_layers, **reading)
    model = trainer.model.eval()
    for layers in (model.member_layers, model.group_layers):
        assert len(layers) == n_layers
        assert len(list(layers.parameters())) == n_layers * layer_weights
    members = split.ids.members
    group_rows = split.test.train[split.test.train.user >= FIRST_GROUP_ID]
    incidence = torch.zeros(USER_COUNT + ITEM_COUNT, USER_COUNT - FIRST_GROUP_ID)
    incidence[members.item, members.user - FIRST_GROUP_ID] = 1
    incidence[USER_COUNT + group_rows.item, group_rows.user - FIRST_GROUP_ID] = 1

    initial = torch.cat([model.user_embedding, model.item_embedding])
    member_operator = (incidence / incidence.sum(1, keepdim=True).clamp(min=1)) @ (incidence / incidence.sum(0)).T
    convolved = aggregate_layers(member_operator, initial, model.member_layers, layer_aggregation)
    hyperedges = [set(column.nonzero()[:, 0].tolist()) for column in incidence.T]
    overlap = torch.eye(len(hyperedges))
    for index, first in enumerate(hyperedges):
        overlap[index] = torch.tensor([len(first & second) / len(first | second) for second in hyperedges])
    group_operator = overlap / overlap.sum(1, keepdim=True)
    initial_groups = initial[FIRST_GROUP_ID:USER_COUNT]
    convolved_groups = aggregate_layers(group_operator, initial_groups, model.group_layers, layer_aggregation)

    def apply_mlp(query, item):
        return model.mlp(torch.cat([query * item, query, item]))[0]

    scores = trainer.scorer.score_all_items({USER: torch.arange(USER_COUNT)})
    keys = torch.cat([initial, convolved], 1)
    for group_id, item_id in [(121, 3), (159, 70), (160, 144)]:
        member_ids = members.item[members.user == group_id]
        item_vertex = USER_COUNT + item_id
        hidden = (model.attention.member(keys[member_ids]) + model.attention.item(keys[item_vertex])).relu()
        member_level = model.attention.output(hidden)[:, 0].softmax(0) @ convolved[member_ids]
        group_level = convolved_groups[group_id - FIRST_GROUP_ID]
        fused = member_level + group_level
        if fusion == "gate":
            gate = model.gate(torch.cat([member_level, group_level])).sigmoid()
            fused = gate * member_level + (1 - gate) * group_level
        expected = {
            "both": apply_mlp(fused, convolved[item_vertex]),
            "member": apply_mlp(member_level, convolved[item_vertex]),
            "group": apply_mlp(group_level, initial[item_vertex]),
        }
        torch.testing.assert_close(scores[group_id, item_id], expected[levels])
    torch.testing.assert_close(scores[7, 5], apply_mlp(initial[7], initial[USER_COUNT + 5]))


@pytest.mark.parametrize("model", ["HCR", "AGREE"])
@torch.no_grad()
def test_sigmoid_switch_applies_a_sigmoid_to_the_scores(split, model):
    queries = {USER: torch.tensor([7, FIRST_GROUP_ID])}
    logits = make_trainer(model, split).scorer.score_all_items(queries)
    actual = make_trainer(model, split, sigmoid=True).scorer.score_all_items(queries)
    torch.testing.assert_close(actual, logits.sigmoid())


def test_member_attention_learns_item_dependent_weights():
    """Each group has two members, and chooses member k's preferred item in category k, for k in (0, 1).

    Each member also has a preference in the other category. The test groups have no training rows.
    """
    rng = np.random.default_rng(0)
    user_count = 64
    group_count = 400
    category_size = 8
    preferred_items = rng.integers(0, category_size, (user_count + 1, 2)) + np.array([1, 1 + category_size])
    group_ids = np.arange(group_count) + user_count + 1
    member_ids = np.column_stack([rng.integers(1, 33, group_count), rng.integers(33, 65, group_count)])
    rows = []
    for user_id in range(1, user_count + 1):
        rows += [(user_id, item_id, 0) for item_id in preferred_items[user_id]]
    for group_id, members in zip(group_ids, member_ids, strict=True):
        partition = 2 if group_id > 364 else 0
        rows += [(group_id, preferred_items[members[category], category], partition) for category in (0, 1)]
    user_ids, item_ids, partitions = np.array([*rows, (1, 1, 2)]).T
    targets = Target("group", range(65, 465), range(1, 17)), Target("user", range(1, 65), range(1, 17))
    tokens = [prepend_padding_id(np.arange(count).astype(str).astype(object)) for count in (464, 16)]
    ids = Ids(*tokens, targets, Rows(np.repeat(group_ids, 2), member_ids.ravel()))
    split = make_test_split(Interactions(ids, Rows(user_ids, item_ids), partitions), "published")

    settings = {"epochs": 40, "learning_rate": 0.01, "levels": "member", "n_layers": 1}
    assert compute_metrics("HCR", split, ["recall@2"], **settings)["group", "all"][0] > 0.9
    average_metrics = compute_metrics("BPR", split, ["recall@2"], epochs=100, learning_rate=0.01, groups="average")
    assert average_metrics["group", "all"][0] < 0.75

    trainer = make_trainer("HCR", split, **settings)
    trainer.fit_model(40)
    with torch.no_grad():
        trainer.model.attention.item.weight.zero_()
        scores = trainer.scorer.score_all_items({USER: torch.arange(365, 465)})
    top_items = scores[:, 1:].topk(2).indices.sort().values + 1
    expected_items = item_ids[partitions == 2][:-1].reshape(-1, 2)
    assert (top_items.numpy() == expected_items).mean() < 0.9
