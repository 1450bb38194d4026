"""Popularity: the non-personalised baseline."""

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor

from hyperbole.models.base.general import CountingModel, build_training_matrix, get_group_members


class Popularity(CountingModel):
    """Scores an item by its number of distinct training users or, for a group's query, of training groups."""

    tasks = ("general", "groups", "domains")
    is_deterministic = True

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        members = get_group_members(config, dataset)
        is_group = np.zeros(self.n_users, dtype=bool) if members is None else members.any(dim=1).numpy()
        # Row 0 counts single users, and row 1 counts groups.
        item_counts = np.stack([~is_group, is_group]) @ build_training_matrix(dataset)
        self.item_counts = torch.tensor(item_counts, dtype=torch.float32, device=self.device)
        self.count_row_indices = torch.tensor(is_group, dtype=torch.long, device=self.device)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        row_indices = self.count_row_indices[interaction[self.USER_ID]]
        return self.item_counts[row_indices].view(-1)
