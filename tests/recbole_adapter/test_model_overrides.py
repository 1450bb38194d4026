import pytest
import torch
from recbole.utils import get_model

from helpers.builders import make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.ops.sparse import SparseMatrix
from hyperbole.recbole_adapter.config import USER
from hyperbole.recbole_adapter.corrections import load_override_modules
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.recbole_adapter.registry import list_recbole_models

SETTINGS_WITHOUT_DROPOUT = {
    "BPR": {},
    "LightGCN": {"reg_weight": 0.1, "require_pow": True},
    "NGCF": {"message_dropout": 0.0, "reg_weight": 0.1},
    "NeuMF": {"dropout_prob": 0.0},
    "GRU4Rec": {"dropout_prob": 0.0},
    "SASRec": {"hidden_dropout_prob": 0.0, "attn_dropout_prob": 0.0, "initializer_range": 0.2},
}


@pytest.fixture(scope="module")
def split():
    log = make_interaction_log(80, 160, 30)
    return make_test_split(log[log.index % 30 < 3 + log.index // 90])


def compute_gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("module_name", load_override_modules())
def test_each_override_module_is_named_after_a_model_and_takes_effect(module_name):
    names_by_module = {name.lower(): name for name in list_recbole_models()}
    module = load_override_modules()[module_name]
    model_class = get_model_class(names_by_module[module_name])
    assert model_class.__module__ == module.__name__ or hasattr(module, "apply_patches")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in SETTINGS_WITHOUT_DROPOUT),
        ("SASRec", {"loss_type": "BPR"}),
        ("GRU4Rec", {"num_layers": 2}),
    ],
)
def test_loss_and_gradients_equal_those_of_the_recbole_class(split, name, settings):
    trainer = make_trainer(name, split, **SETTINGS_WITHOUT_DROPOUT[name], **settings)
    reference = get_model(name)(trainer.config, trainer.scorer.dataset)
    assert type(trainer.model) is not type(reference)
    reference.load_state_dict(trainer.model.state_dict())
    batches, _ = trainer.build_passes()[0]
    batch = next(batches.iterate_epoch(torch.Generator().manual_seed(0)))
    loss = trainer.scorer.call_model(trainer.model.calculate_loss, batch)
    expected_loss = reference.calculate_loss(batch).sum()
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(
        compute_gradients(loss, trainer.model), compute_gradients(expected_loss, reference), rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize("settings", [{}, {"mf_train": False}, {"mlp_train": False}, {"mlp_hidden_size": [8]}])
@torch.no_grad()
def test_neumf_ranks_on_its_logits(split, settings):
    trainer = make_trainer("NeuMF", split, **settings)
    model = trainer.model.eval()
    item_ids = torch.arange(trainer.scorer.n_items)
    query_fields = {USER: torch.tensor([3])}
    model.predict_layer.bias.fill_(30)
    logits = model.forward(torch.full_like(item_ids, 3), item_ids)[None]
    torch.testing.assert_close(trainer.scorer.score_all_items(query_fields), logits)
    torch.testing.assert_close(trainer.scorer.score_listed_items(query_fields, item_ids[None]), logits)


@pytest.mark.parametrize(("user_count", "uses_user_gram"), [(60, False), (20, True)])
def test_ease_scores_equal_recbole_scores_with_either_gram_matrix(user_count, uses_user_gram):
    split = make_test_split(make_interaction_log(user_count, 48))
    query_fields = {USER: torch.arange(user_count + 1)}
    model = make_trainer("EASE", split, reg_weight=3.0).model
    reference = make_trainer(get_model("EASE"), split, reg_weight=3.0).model
    assert model.uses_user_gram == uses_user_gram
    torch.testing.assert_close(model.full_sort_predict(query_fields), reference.full_sort_predict(query_fields)[0])


def test_node_dropout_applies_one_mask_to_a_matrix_and_its_transpose(split):
    model = make_trainer("NGCF", split, node_dropout=0.5).model
    masked_matrix = model.sparse_dropout(model.norm_adj_matrix)
    identity = torch.eye(model.n_users + model.n_items)
    assert isinstance(masked_matrix, SparseMatrix)
    assert torch.equal((masked_matrix @ identity).T, masked_matrix.T @ identity)
    assert (masked_matrix.values == 0).float().mean().item() == pytest.approx(0.5, abs=0.05)
