import pytest
import torch

from helpers.builders import make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.recbole_adapter.config import USER


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log())


def test_early_stopping_restores_the_best_epoch_and_its_propagated_embeddings(split):
    trainer = make_trainer("LightGCN", split, stopping_step=2)
    validation_values = iter([0.1, 0.3, 0.2, 0.3, 0.9])
    epoch_scores = []

    @torch.no_grad()
    def compute_scores():
        return trainer.scorer.score_all_items({USER: torch.arange(5)}).clone()

    def record_validation():
        epoch_scores.append(compute_scores())
        return next(validation_values)

    curve = trainer.fit_model(10, record_validation)
    assert curve.best_epoch == 2
    assert curve.validation == [0.1, 0.3, 0.2, 0.3]
    assert torch.equal(compute_scores(), epoch_scores[1])
    assert not torch.equal(compute_scores(), epoch_scores[3])


@pytest.mark.parametrize(
    ("thresholds", "epoch_count", "is_pruned"),
    [([0.9], 8, True), ([0.9] * 7 + [0.4, 0.6], 16, True), ([0.9, 0.4], 20, False), ([0] * 19 + [0.9], 20, False)],
)
def test_pruning_applies_from_epoch_8_until_before_the_last_epoch(split, thresholds, epoch_count, is_pruned):
    validation_values = iter([0.1, 0.2, 0.4, 0.3, 0.5, 0.6])
    curve = make_trainer("BPR", split).fit_model(20, lambda: next(validation_values), thresholds)
    assert len(curve.loss) == epoch_count
    assert curve.pruned == is_pruned


def test_the_learning_rate_decays_after_each_milestone(split):
    loop = make_trainer("BPR", split, lr_milestones=[1, 3]).build_loop()
    learning_rates = []
    loop.optimizer.register_step_pre_hook(lambda optimizer, *_: learning_rates.append(optimizer.param_groups[0]["lr"]))
    loop.run_training(4, None, ())
    assert learning_rates == [1e-3, 5e-4, 5e-4, 2.5e-4]


@pytest.mark.parametrize("learner", ["adam", "adamw", "adagrad", "rmsprop", "sgd"])
def test_learner_selects_the_optimizer_class(split, learner):
    optimizer = make_trainer("BPR", split, learner=learner).build_loop().optimizer
    assert type(optimizer).__name__.lower() == learner
