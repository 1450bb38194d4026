import numpy as np
import pytest
import torch

from helpers.builders import make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.recbole_adapter.config import USER


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log())


@pytest.fixture(scope="module")
def matrix(split):
    matrix = np.zeros((len(split.ids.users), len(split.ids.items)))
    matrix[split.test.train.user, split.test.train.item] = 1
    return matrix


@pytest.fixture(scope="module")
def adjacency(matrix):
    user_count, item_count = matrix.shape
    blocks = [[np.zeros((user_count, user_count)), matrix], [matrix.T, np.zeros((item_count, item_count))]]
    return torch.tensor(np.block(blocks), dtype=torch.float32)


def test_rp3beta_equals_the_dense_walk(split, matrix):
    user_degrees = matrix.sum(1).clip(min=1)
    item_degrees = matrix.sum(0).clip(min=1)
    user_to_item = (matrix / user_degrees[:, None]) ** 0.7
    item_to_user = (matrix.T / item_degrees[:, None]) ** 0.7
    expected = user_to_item @ item_to_user @ user_to_item / item_degrees**0.4
    scorer = make_trainer("RP3beta", split, alpha=0.7, beta=0.4).scorer
    actual = scorer.score_all_items({USER: torch.arange(len(matrix))}).numpy()
    np.testing.assert_allclose(actual.clip(min=0), expected, rtol=1e-5)


@pytest.mark.parametrize("concatenate", [True, False])
def test_gc_mc_equals_the_dense_formula(split, adjacency, concatenate):
    model = make_trainer("GC-MC", split, concatenate=concatenate).model
    scale = adjacency.sum(1).clamp(min=1).rsqrt()
    output = model.dense(scale[:, None] * adjacency * scale @ model.embedding)
    expected = torch.cat([model.embedding, output], dim=1) if concatenate else output
    torch.testing.assert_close(model.propagate_embeddings(), expected)


@pytest.mark.parametrize("concatenate", [True, False])
def test_pinsage_equals_the_dense_formula(split, adjacency, concatenate):
    model = make_trainer("PinSage", split, concatenate=concatenate).model
    mean_operator = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1)
    outputs = [model.embedding]
    for layer in model.layers:
        hidden = layer(torch.cat([outputs[-1], mean_operator @ outputs[-1]], dim=1)).relu()
        outputs.append(hidden / hidden.norm(dim=1, keepdim=True))
    expected = torch.cat(outputs, dim=1) if concatenate else outputs[-1]
    torch.testing.assert_close(model.propagate_embeddings(), expected)
