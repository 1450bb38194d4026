"""A user's class runs as plain torch, on batches that its loss can read."""

import pytest
import torch
from recbole.model import general_recommender as general
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.utils import InputType
from torch.nn import functional

import hyperbole
from helpers.builders import CPU, make_spec, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole import InputError
from hyperbole.data.interactions import Rows
from hyperbole.engine.experiment import run_experiment
from hyperbole.engine.training.checkpoints import Checkpoints
from hyperbole.engine.training.loop import TrainingOptions
from hyperbole.models import DHCF, Popularity
from hyperbole.protocols.metric_spec import Metric
from hyperbole.recbole_adapter.config import ITEM, ITEM_LIST, LABEL, NEGATIVE, USER
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log())


class CapturableModel(general.BPR):
    supports_cuda_graphs = True


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (DHCF, ["operator_overrides", "cuda_graphs", "checkpoints"]),
        (type("DHCF", (DHCF,), {"__module__": DHCF.__module__}), []),
        (general.BPR, []),
        (CapturableModel, ["cuda_graphs"]),
        (type("Child", (CapturableModel,), {}), []),
    ],
)
def test_only_an_exact_class_gets_its_optimizations(split, model, expected):
    checkpoints = []
    options = TrainingOptions(checkpoints=Checkpoints(b"", checkpoints.append, 0))
    result = run_experiment(make_spec(model, epochs=1), split, [Metric("hit", 5)], 0, CPU, options)
    assert result.optimizations == expected
    assert bool(checkpoints) == ("checkpoints" in expected)
    assert make_trainer(model, split).build_loop().options.allows_capture == ("cuda_graphs" in expected)


def test_a_class_name_does_not_make_a_model_deterministic():
    models = [get_model_class("EASE"), type("EASE", (Popularity,), {}), get_model_class("ADMMSLIM")]
    assert [get_model_traits(model).is_stochastic for model in models] == [False, True, True]


class SideEffectModel(general.BPR):
    """Uses dropout, edits its batch in place, and accumulates a gradient before it returns its loss."""

    def calculate_loss(self, interaction):
        users = functional.dropout(self.user_embedding(interaction[USER]))
        interaction[ITEM].sub_(1)
        super().calculate_loss(interaction).backward()
        return (users * self.item_embedding(interaction[ITEM])).square().sum()


def test_a_fit_equals_a_plain_torch_loop(split):
    loop = make_trainer(SideEffectModel, split, learner="sgd", learning_rate=0.1).build_loop()
    loop.run_training(2, None, ())
    reference = make_trainer(SideEffectModel, split).build_loop()
    optimizer = torch.optim.SGD(reference.model.parameters(), lr=0.1)
    for _ in range(2):
        for batch in reference.passes[0][0].iterate_epoch(reference.generator):
            optimizer.zero_grad()
            reference.model.calculate_loss({name: batch[name].clone() for name in batch.columns}).backward()
            optimizer.step()
    torch.testing.assert_close(loop.model.state_dict(), reference.model.state_dict(), rtol=0, atol=0)


class MovingAverageModel(general.BPR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.average = self.item_embedding.weight.detach().clone()

    def calculate_loss(self, interaction):
        self.average.data.lerp_(self.item_embedding.weight.data, 0.5)
        return super().calculate_loss(interaction)


def test_early_stopping_restores_an_undeclared_attribute(split):
    trainer = make_trainer(MovingAverageModel, split, stopping_step=2)
    averages = []

    def record_validation():
        averages.append(trainer.model.average.clone())
        return [0.1, 0.3, 0.2, 0.2][len(averages) - 1]

    trainer.fit_model(10, record_validation)
    assert [torch.equal(trainer.model.average, average) for average in averages] == [False, True, False, False]


class SoftmaxModel(SequentialRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.items = torch.nn.Embedding(self.n_items, 8, padding_idx=0)
        self.output = torch.nn.Linear(8, self.n_items)

    def full_sort_predict(self, batch):
        return self.output(self.items(batch[ITEM_LIST]).sum(dim=1))

    def predict(self, batch, field=ITEM):
        return self.full_sort_predict(batch).gather(1, batch[field][:, None])[:, 0]

    def calculate_loss(self, batch):
        return functional.cross_entropy(self.full_sort_predict(batch), batch[ITEM])


class PointwiseSoftmaxModel(SoftmaxModel):
    input_type = InputType.POINTWISE


class BinaryModel(PointwiseSoftmaxModel):
    def calculate_loss(self, batch):
        return functional.binary_cross_entropy_with_logits(self.predict(batch), batch[LABEL])


class PairwiseModel(SoftmaxModel):
    def calculate_loss(self, batch):
        return functional.softplus(self.predict(batch, NEGATIVE) - self.predict(batch)).mean()


def run_model_class(model, settings):
    entry = {"class": model, "epochs": 20, "learning_rate": 0.05} | settings
    study = {"datasets": ["log.csv"], "protocol": "leave-one-out", "metrics": ["hit@10"], "seeds": 1}
    return hyperbole.run(study | {"models": {"UserModel": entry}}, jobs=1, device="cpu")


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {}) for model in (SoftmaxModel, PointwiseSoftmaxModel, BinaryModel, PairwiseModel)),
        *((model, {"loss_type": "CE"}) for model in (SoftmaxModel, PointwiseSoftmaxModel, BinaryModel)),
        (PairwiseModel, {"loss_type": "BPR"}),
    ],
)
def test_a_valid_sequential_model_learns(log_file, model, settings):
    results = run_model_class(model, settings)
    assert results.failures == []
    assert results.frame["value"].min() > 0.7


@pytest.mark.parametrize("settings", [{}, {"loss_type": "CE"}, {"train_negatives": 3}])
def test_a_loss_that_reads_no_label_gets_no_negative_as_a_target(split, settings):
    (batch,) = make_trainer(PointwiseSoftmaxModel, split, **settings).build_passes()[0][0].iterate_epoch(None)
    assert set(Rows(batch[USER], batch[ITEM]).pairs.tolist()) <= set(split.test.train.pairs)


@pytest.mark.parametrize(("model", "loss_type"), [(SoftmaxModel, "BPR"), (PairwiseModel, "CE"), (SoftmaxModel, "ce")])
def test_a_loss_type_that_the_class_ignores_is_rejected(log_file, model, loss_type):
    with pytest.raises(InputError, match=r"never reads.*loss_type"):
        run_model_class(model, {"loss_type": loss_type})


def test_sample_num_is_set_only_through_train_negatives(split):
    assert make_trainer("SimpleX", split, train_negatives=4).model.neg_seq_len == 4
    with pytest.raises(InputError, match="train_negatives"):
        make_trainer(CapturableModel, split, train_neg_sample_args={"sample_num": 4})
