import pytest
import torch
from recbole.model.general_recommender import BPR

import hyperbole
from hyperbole.models import MODELS


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", [*MODELS, "BPR", "NGCF", "NeuMF", "SASRec", "GRU4Rec"])
def test_every_model_satisfies_the_contract(name, device):
    settings = {"n_walks": 1, "walk_length": 10} if name == "ReCDR" else {}
    assert hyperbole.check_model(name, personal=name != "Popularity", device=device, **settings) is None


class ZeroLossModel(BPR):
    def calculate_loss(self, interaction):
        return super().calculate_loss(interaction) * 0


class InconsistentPredictModel(BPR):
    def predict(self, interaction):
        return -super().predict(interaction)


class BatchDependentModel(BPR):
    def full_sort_predict(self, interaction):
        return super().full_sort_predict(interaction) * len(interaction)


class UnseededModel(BPR):
    def __init__(self, config, dataset):
        torch.seed()
        super().__init__(config, dataset)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ZeroLossModel, "does not learn"),
        (InconsistentPredictModel, "disagrees"),
        (BatchDependentModel, "the batch"),
        (UnseededModel, "same seed"),
    ],
)
def test_check_model_detects_a_contract_violation(model, message):
    with pytest.raises(AssertionError, match=message):
        hyperbole.check_model(model)
