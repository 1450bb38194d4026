"""Seeded score noise for ADMMSLIM and Random."""

import numpy as np
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import GeneralRecommender

from hyperbole.core.typing import Array
from hyperbole.models.base.general import CountingModel


class SeededNoiseMixin(GeneralRecommender):
    """Uniform noise that depends on the seed, the user and the item, and not on the evaluation batch."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.noise_seed = config["seed"]

    def draw_noise(self, user_ids: Array) -> Array:
        """Return values in [0, 1), of shape [len(user_ids), n_items]."""
        generators = (np.random.default_rng([self.noise_seed, user_id]) for user_id in user_ids)
        return np.stack([generator.random(self.n_items) for generator in generators])

    predict = CountingModel.predict
