"""Each supported RecBole model must rank the planted clusters better than a random scorer does."""

import numpy as np
import pytest

from helpers.builders import compute_metrics
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.recbole_adapter.registry import UNSUPPORTED_MODELS, list_recbole_models

USER_COUNT = 64
ITEM_COUNT = 32
ITEMS_PER_USER = 6
CANDIDATE_COUNT = ITEM_COUNT - ITEMS_PER_USER + 1
DISCOUNTS = 1 / np.log2(np.arange(CANDIDATE_COUNT) + 2)
MIN_NDCG = DISCOUNTS.mean() + 5 * DISCOUNTS.std() / np.sqrt(USER_COUNT)
"""Five standard errors above the expected NDCG of a random ranking."""
TRAINING = {"epochs": 12, "learning_rate": 0.01}
SMALL_BATCHES = {"epochs": 8, "train_batch_size": 64}
SMALL_TRANSFORMER = SMALL_BATCHES | {
    "n_layers": 1,
    "hidden_dropout_prob": 0.0,
    "attn_dropout_prob": 0.0,
    "initializer_range": 0.2,
    "learning_rate": 0.003,
}
SETTINGS = {
    **dict.fromkeys(["BPR", "Caser", "LINE", "NeuMF"], SMALL_BATCHES),
    **dict.fromkeys(["CDAE", "DiffRec", "ENMF", "MacridVAE"], SMALL_BATCHES | {"epochs": 40}),
    "BERT4Rec": SMALL_TRANSFORMER | {"mask_ratio": 0.4, "epochs": 25},
    "ConvNCF": SMALL_BATCHES
    | {"embedding_size": 8, "cnn_channels": [1, 32], "cnn_kernels": [4], "cnn_strides": [4], "dropout_prob": 0.0}
    | {"reg_weights": [0.0, 0.0], "learning_rate": 0.03, "epochs": 60},
    "DGCF": {"train_batch_size": 64},
    "DMF": SMALL_BATCHES | {"learning_rate": 0.001},
    "GRU4RecCPR": {"reranker_CAN_NUM": 5},
    "NCEPLRec": {"rank": 4},
    "NextItNet": SMALL_BATCHES | {"embedding_size": 16, "block_num": 1, "reg_weight": 0.0, "epochs": 12},
    "NNCF": SMALL_BATCHES
    | {"neigh_info_method": "random", "num_conv_kernel": 4, "neigh_embedding_size": 4}
    | {"dropout": 0.0, "learning_rate": 0.003, "epochs": 10},
    "SASRecCPR": SMALL_TRANSFORMER | {"reranker_CAN_NUM": 5, "epochs": 20},
    "SpectralCF": SMALL_BATCHES | {"n_layers": 1, "epochs": 30},
}


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_interaction_log(USER_COUNT, ITEM_COUNT, ITEMS_PER_USER))


def compute_ndcg(name, split, seed=0):
    settings = TRAINING | SETTINGS.get(name, {})
    if get_model_traits(get_model_class(name)).is_sequential:
        settings.setdefault("MAX_ITEM_LIST_LENGTH", ITEMS_PER_USER)
    return compute_metrics(name, split, ["ndcg@200"], seed, **settings)["user", "all"][0]


@pytest.mark.parametrize("name", sorted(set(list_recbole_models()) - set(UNSUPPORTED_MODELS) - {"Random"}))
def test_ndcg_exceeds_the_threshold(split, name):
    assert compute_ndcg(name, split) > MIN_NDCG


@pytest.mark.parametrize("seed", range(5))
def test_ndcg_of_a_random_scorer_is_below_the_threshold(split, seed):
    assert compute_ndcg("Random", split, seed) < MIN_NDCG
