from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy, logsigmoid

from helpers.builders import CPU, compute_metrics, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.data.interactions import Rows
from hyperbole.engine.devices import flush_subnormals
from hyperbole.engine.training.trainer import Trainer
from hyperbole.models.hyperrec.time_slices import TimeSlices, compute_end_times
from hyperbole.recbole_adapter.config import ITEM, NEGATIVE, TIME

DETERMINISTIC_SETTINGS = {"dropout": 0.0, "graph_dropout": 0.0, "n_slices": 5, "mf_epochs": 0}


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log())


def get_first_batch(trainer):
    return next(trainer.build_passes()[0][0].iterate_epoch(torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("first_modified_slice", [0, 2, 4])
@pytest.mark.parametrize("settings", [{}, {"static_embedding": False}, {"slice_days": 100.0}])
def test_scores_are_independent_of_graph_rows_from_the_target_slice_on(split, training, first_modified_slice, settings):
    trainer = make_trainer("HyperRec", split, **DETERMINISTIC_SETTINGS, **settings)
    rows = split.test.train
    is_modified = trainer.model.slices.get_slice_index(torch.tensor(rows.time)).numpy() >= first_modified_slice
    random_items = np.random.default_rng(0).integers(1, 49, len(rows))
    modified_rows = replace(rows, item=np.where(is_modified, random_items, rows.item))
    modified_trainer = Trainer(trainer.spec, split.ids, modified_rows, 0, CPU)
    batch = get_first_batch(trainer)
    expected = trainer.scorer.call_model(trainer.model.train(training).full_sort_predict, batch)
    actual = modified_trainer.scorer.call_model(modified_trainer.model.train(training).full_sort_predict, batch)
    is_unaffected = trainer.model.slices.get_slice_index(batch[TIME]) <= first_modified_slice
    assert is_unaffected.any()
    assert torch.equal(actual[is_unaffected], expected[is_unaffected])
    assert is_unaffected.all() or not torch.equal(actual[~is_unaffected], expected[~is_unaffected])


def test_static_shape_scores_equal_per_slice_scores(split):
    trainer = make_trainer("HyperRec", split, n_slices=4)
    batch = get_first_batch(trainer)
    model = trainer.model.eval()
    torch.testing.assert_close(model.score_all_items(batch), model.full_sort_predict(batch))


def test_hit_rate_on_random_items_is_at_chance_level():
    rng = np.random.default_rng(0)
    user_count = 1000
    items = np.concatenate([rng.choice(150, 6, replace=False) for _ in range(user_count)])
    log = pd.DataFrame({"user": np.repeat(range(user_count), 6), "item": items, "time": rng.permutation(len(items))})
    settings = {"epochs": 8, "embedding_size": 16, "train_batch_size": 512, "mf_epochs": 2}
    hit_rate = compute_metrics("HyperRec", make_test_split(log), **settings)["user", "sampled"][0]
    assert abs(hit_rate - 0.1) < 3 * (0.1 * 0.9 / user_count) ** 0.5


def mix_dense(compute_logits, *vectors):
    operands = torch.stack([vector for vector in vectors if vector is not None])
    return compute_logits(operands)[:, 0].softmax(0) @ operands


@torch.no_grad()
def test_dynamic_embeddings_and_fusion_equal_the_dense_formulas(split):
    model = make_trainer("HyperRec", split, **DETERMINISTIC_SETTINGS).model
    slice_indices = model.slices.get_slice_index(torch.tensor(split.test.train.time)).numpy()
    static = model.item_embedding.weight
    dynamic = model.compute_dynamic_embeddings()
    latest_items = {}
    latest_intents = {}
    ids = torch.arange(1, 49)
    for slice_index in range(5):
        rows = split.test.train[slice_indices == slice_index]
        incidence = torch.zeros(61, 49)
        incidence[rows.user, rows.item] = 1
        incidence /= (incidence.sum(1, keepdim=True) * incidence.sum(0)).clamp(min=1).sqrt()
        items = torch.stack([mix_dense(model.gate, static[item], latest_items.get(item)) for item in range(49)])
        for convolution in model.convolutions:
            items = convolution(incidence.T @ incidence @ items).relu()
        intents = model.intent(incidence @ items).relu()
        latest_items |= {item: items[item] for item in rows.item}
        latest_intents |= {user: intents[user] for user in rows.user}
        expected = [
            mix_dense(model.fusion, static[index], latest_items.get(index), latest_intents.get(index))
            for index in ids.tolist()
        ]
        actual = model.fuse_embeddings(dynamic, ids, ids, torch.full_like(ids, slice_index + 1))
        torch.testing.assert_close(actual, torch.stack(expected))


@pytest.mark.parametrize("switch", ["hypergraph", "residual_gate", "static_embedding", "intent", "dynamic_score"])
@torch.no_grad()
def test_switch_changes_the_scores_with_fixed_weights(split, switch):
    trainer = make_trainer("HyperRec", split, **DETERMINISTIC_SETTINGS)
    batch = get_first_batch(trainer)

    def compute_scores(enabled):
        model = make_trainer("HyperRec", split, **DETERMINISTIC_SETTINGS, **{switch: enabled}).model
        assert not model.load_state_dict(trainer.model.state_dict(), strict=False).missing_keys
        return model.full_sort_predict(batch)

    default_scores = trainer.model.full_sort_predict(batch)
    assert torch.equal(compute_scores(enabled=True), default_scores)
    assert not torch.allclose(compute_scores(enabled=False), default_scores, atol=1e-5)


@pytest.mark.parametrize("loss_type", ["CE", "BPR", "BCE"])
def test_loss_equals_its_formula(split, loss_type):
    trainer = make_trainer("HyperRec", split, loss_type=loss_type, **DETERMINISTIC_SETTINGS)
    batch = get_first_batch(trainer)
    scores = trainer.model.score_all_items(batch)
    if loss_type == "CE":
        expected = cross_entropy(scores, batch[ITEM])
    else:
        positive = scores.gather(1, batch[ITEM][:, None])
        negative = scores.gather(1, batch[NEGATIVE][:, None])
        log_likelihoods = {"BPR": logsigmoid(positive - negative), "BCE": logsigmoid(positive) + logsigmoid(-negative)}
        expected = -log_likelihoods[loss_type].mean()
    torch.testing.assert_close(trainer.model.calculate_loss(batch), expected)


@pytest.mark.parametrize(
    ("transform_times", "settings", "slice_count"),
    [
        (lambda times: times * 0 + 5, {}, 1),
        (lambda times: times, {"n_slices": 1}, 1),
        (lambda times: times % 7 * 10**8, {"slice_days": 30.0}, 7),
    ],
    ids=["equal times", "one slice", "empty slices"],
)
def test_degenerate_slices_give_finite_losses_and_scores(transform_times, settings, slice_count):
    log = make_interaction_log()
    short_histories = pd.DataFrame({"user": ["a", "b", "b"], "item": ["i1", "i1", "i2"], "time": log["time"][:3]})
    log = pd.concat([log, short_histories])
    split = make_test_split(log.assign(time=transform_times(log["time"])))
    trainer = make_trainer("HyperRec", split, mf_epochs=0, **settings)
    assert len(trainer.model.slices.end_times) == slice_count
    assert np.isfinite(trainer.fit_model(1).loss).all()
    assert trainer.model.full_sort_predict(get_first_batch(trainer)).isfinite().all()
    assert compute_metrics("HyperRec", split, ["hit@100"], epochs=1, mf_epochs=0, **settings)["user", "all"] == [1]
    assert any("2 of 62 users" in note for note in split.notes)


def test_a_slice_that_ends_at_time_zero_contains_its_rows():
    rows = Rows(np.arange(1, 5), np.arange(1, 5), np.array([0.0, 0.0, 1.0, 2.0]))
    with flush_subnormals():
        slices = TimeSlices(rows, compute_end_times(rows.time, 2, None), 5, 5, CPU)
        assert slices.get_slice_index(torch.tensor(rows.time)).tolist() == [0, 0, 1, 1]
