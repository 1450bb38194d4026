import numpy as np
import pytest
import torch
from recbole.model import sequential_recommender as sequential
from recbole.utils import get_model
from torch.nn import functional

from helpers.builders import make_spec, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole import InputError
from hyperbole.engine.evaluation.evaluator import Evaluator
from hyperbole.protocols.metric_spec import Metric
from hyperbole.recbole_adapter.config import ITEM, ITEM_LIST, LABEL, LENGTH, NEGATIVE, USER
from hyperbole.recbole_adapter.registry import UNSUPPORTED_MODELS, list_recbole_models

SMALL_SETTINGS = {
    "NCEPLRec": {"rank": 8},
    "DGCF": {"train_batch_size": 16},
    "GRU4RecCPR": {"reranker_CAN_NUM": 5},
    "SASRecCPR": {"reranker_CAN_NUM": 5},
}


@pytest.fixture(scope="module")
def split():
    log = make_interaction_log(12, 24, 6)
    return make_test_split(log[(log.index % 6 < 5) | (log.index < 24)])


@pytest.fixture
def _repeat_torch_warnings():
    """torch emits some warnings only once in a process."""
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


def get_first_batch(trainer):
    batches, _ = trainer.build_passes()[0]
    return next(batches.iterate_epoch(torch.Generator().manual_seed(0)))


def compute_reference_ndcg(scores, queries):
    """Return each query's NDCG over all items, for one relevant item. Tied items share their mean discount."""
    values = []
    for row, user, item in zip(scores, queries.relevant.user, queries.relevant.item, strict=True):
        is_candidate = torch.ones(len(row), dtype=torch.bool)
        is_candidate[[0, *queries.history.item[queries.history.user == user]]] = False
        first_rank = (row[is_candidate] > row[item]).sum().item() + 1
        last_rank = (row[is_candidate] >= row[item]).sum().item()
        values.append(np.mean(1 / np.log2(np.arange(first_rank, last_rank + 1) + 1)))
    return values


@pytest.mark.usefixtures("_repeat_torch_warnings")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(set(list_recbole_models()) - set(UNSUPPORTED_MODELS)))
def test_every_recbole_model_trains_without_a_warning_and_scores_consistently(split, name, caplog):
    settings = SMALL_SETTINGS.get(name, {})
    if "sequential" in list_recbole_models()[name]:
        settings = settings | {"MAX_ITEM_LIST_LENGTH": 10}
    trainer = make_trainer(name, split, **settings)
    trainer.fit_model(2)
    scorer = trainer.scorer
    metric = Metric("ndcg", 200)
    evaluator = Evaluator(split.test.queries[0], scorer)
    ndcg = evaluator.compute_metrics([metric], ["all"])[0].values[metric]
    fields = next(evaluator.iterate_chunks())[1]
    subset = {field: values[[5, 2]] for field, values in fields.items()}
    with torch.no_grad():
        all_scores = scorer.score_all_items(fields)
        assert ndcg.tolist() == pytest.approx(compute_reference_ndcg(all_scores, split.test.queries[0]))
        expected = all_scores[[5, 2], 1:].double()
        pair_scores = scorer.score_pairs(subset, torch.arange(scorer.n_items).expand(2, -1))
        for scores in (scorer.score_all_items(subset), pair_scores):
            torch.testing.assert_close(scores[:, 1:].double(), expected, rtol=1e-4, atol=1e-5 * expected.abs().max())
    # RecBole's Dataset also logs how dense this tiny data is.
    assert [record.message for record in caplog.records if record.module != "dataset"] == []


@pytest.mark.parametrize("name", ["LightGCN", "NGCF"])
@pytest.mark.usefixtures("_repeat_torch_warnings")
@pytest.mark.filterwarnings("error")
def test_a_subclass_of_a_recbole_graph_model_raises_no_warning(split, name):
    subclass = type("Subclass", (get_model(name),), {})
    settings = {"node_dropout": 0.1} if name == "NGCF" else {}
    make_trainer(subclass, split, **settings).fit_model(1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RepeatNet", {"loss_type": "BPR"}),
        ("CORE", {"loss_type": "BPR"}),
        ("FPMC", {"loss_type": "CE"}),
        ("DiffRec", {"sampling_steps": 2}),
        ("DiffRec", {"sampling_noise": True}),
        ("DMF", {"inter_matrix_type": "rating"}),
    ],
)
def test_an_unsupported_setting_raises_input_error(name, settings):
    with pytest.raises(InputError, match=f"{name} does not support {next(iter(settings))}"):
        make_spec(name, **settings)


def test_a_subclass_of_shan_ranks_on_the_field_that_it_trains_on(split):
    trainer = make_trainer(type("Subclass", (sequential.SHAN,), {}), split, reg_weight=[0.0, 0.0])
    torch.nn.init.normal_(trainer.model.item_embedding.weight)
    batch = get_first_batch(trainer)
    expected = functional.cross_entropy(trainer.scorer.score_all_items(batch.interaction), batch[ITEM])
    torch.testing.assert_close(trainer.scorer.call_model(trainer.model.calculate_loss, batch), expected)


def test_fism_trains_on_the_logits_that_it_ranks_on(split):
    trainer = make_trainer("FISM", split, reg_weights=[0.0, 0.0], alpha=0.5)
    batch = get_first_batch(trainer)
    logits = trainer.scorer.score_listed_items({USER: batch[USER]}, batch[ITEM][:, None])[:, 0]
    expected = functional.binary_cross_entropy_with_logits(logits, batch[LABEL])
    torch.testing.assert_close(trainer.model.calculate_loss(batch), expected)


def test_hgn_trains_on_the_negative_scores_that_it_ranks_on(split):
    trainer = make_trainer("HGN", split, loss_type="BPR")
    batch = get_first_batch(trainer)
    item_ids = torch.stack([batch[ITEM], batch[NEGATIVE]], dim=1)
    positive, negative = trainer.scorer.score_listed_items(batch.interaction, item_ids).T
    torch.testing.assert_close(trainer.model.calculate_loss(batch), functional.softplus(negative - positive).mean())


def test_enmf_has_the_weighted_squared_error_of_its_scores(split):
    trainer = make_trainer("ENMF", split, dropout_prob=0.0)
    users = torch.arange(1, trainer.scorer.n_users)
    scores = trainer.scorer.score_all_items({USER: users})
    labels = torch.from_numpy(trainer.scorer.dataset.inter_matrix().toarray()[1:]).float()
    expected = ((0.5 + 0.5 * labels) * (scores - labels).square()).sum() - labels.sum()
    torch.testing.assert_close(trainer.model.calculate_loss({USER: users}), expected, rtol=1e-4, atol=1e-5)


def test_repeatnet_pairs_each_row_with_its_repeat_label(split):
    model = make_trainer("RepeatNet", split, joint_train=True).model
    model.repeat_explore = torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    loss = model.repeat_explore_loss(torch.tensor([[1, 2], [3, 0]]), torch.tensor([2, 4]))
    torch.testing.assert_close(loss, -torch.tensor([0.9, 0.8]).log().mean() / 2)


def test_bert4rec_drops_its_oldest_item_only_from_a_full_history(split):
    trainer = make_trainer("BERT4Rec", split, MAX_ITEM_LIST_LENGTH=3, mask_ratio=0.5)
    model = trainer.model.eval()
    mask = model.mask_token
    histories = torch.tensor([[4, 0, 0], [4, 5, 6]])
    scores = trainer.scorer.score_all_items(
        {USER: torch.tensor([1, 2]), ITEM_LIST: histories, LENGTH: torch.tensor([1, 3])}
    )
    states = model.forward(torch.tensor([[4, mask, 0], [5, 6, mask]]))[torch.arange(2), torch.tensor([1, 2])]
    torch.testing.assert_close(scores, states @ model.item_embedding.weight[:-1].T + model.output_bias)


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_cdae_scores_do_not_saturate(split, activation):
    trainer = make_trainer("CDAE", split, out_activation=activation)
    trainer.model.eval().out_layer.bias.data.fill_(-200)
    items = torch.arange(trainer.scorer.n_items)[None]
    assert len(trainer.scorer.score_pairs({USER: torch.tensor([1])}, items).unique()) > items.numel() / 2


def test_line_raises_on_an_item_that_has_no_negative_user(split):
    model = make_trainer("LINE", split).model
    model.used_ids[1] = set(range(1, model.n_users))
    with pytest.raises(ValueError, match="every user"):
        model.sampler(torch.tensor([1]))
