"""ADMMSLIM with seeded tie-breaking noise."""

import torch
from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from torch import Tensor

from hyperbole.recbole_adapter.model_overrides._noise import SeededNoiseMixin

_NOISE_SCALE = 1e-5


class ADMMSLIM(SeededNoiseMixin, general.ADMMSLIM):
    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID].cpu().numpy()
        item_means = self.item_means if self.center_columns else 0
        centered_rows = self.interaction_matrix[user_ids].toarray() - item_means
        scores = centered_rows @ self.item_similarity + item_means
        return torch.from_numpy(scores + _NOISE_SCALE * self.draw_noise(user_ids)).view(-1)
