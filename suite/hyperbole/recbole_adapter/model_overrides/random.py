"""Random with an independent ranking for each user. RecBole gives all users of a batch the same one."""

import torch
from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from torch import Tensor

from hyperbole.recbole_adapter.model_overrides._noise import SeededNoiseMixin


class Random(SeededNoiseMixin, general.Random):
    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID].cpu().numpy()
        return torch.from_numpy(self.draw_noise(user_ids)).view(-1)
