"""RP3beta: Paudel, Christoffel, Newell and Bernstein. Updatable, Accurate, Diverse, and Scalable
Recommendations for Interactive Applications. TiiS 2016."""

import torch
from pydantic import NonNegativeFloat
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor

from hyperbole.core.settings import Settings
from hyperbole.models.base.general import CountingModel, build_training_matrix
from hyperbole.ops.sparse import SparseMatrix, invert_degrees, normalize_adjacency


class RP3betaSettings(Settings):
    alpha: NonNegativeFloat = 1.0
    """The exponent of each transition probability."""
    beta: NonNegativeFloat = 0.0
    """The exponent of the item degree. With 0, the model is P3α."""


class RP3beta(CountingModel):
    """The three-step random walk user → item → user → item.

        S = (Du^-α R) (Di^-α Rᵀ) (Du^-α R) Di^-β

    Unreachable items rank last, in order of popularity.
    """

    is_deterministic = True
    settings_class = RP3betaSettings
    settings: RP3betaSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        training_matrix = build_training_matrix(dataset)
        item_degrees = training_matrix.sum(axis=0)
        self.first_step = normalize_adjacency(training_matrix, row_power=self.settings.alpha)
        # The second and third steps are stored transposed, because they multiply column vectors.
        second_step = normalize_adjacency(training_matrix, column_power=self.settings.alpha)
        third_step = self.first_step * invert_degrees(item_degrees, self.settings.beta)
        self.second_step = SparseMatrix.from_scipy(second_step, self.device)
        self.third_step = SparseMatrix.from_scipy(third_step, self.device).T
        fallback_scores = item_degrees - item_degrees.max() - 1
        self.fallback_scores = torch.tensor(fallback_scores, dtype=torch.float32, device=self.device)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID].cpu().numpy()
        first_step = self.first_step[user_ids].astype("float32").T
        item_probabilities = torch.from_numpy(first_step.toarray(order="C")).to(self.device)
        scores = (self.third_step @ (self.second_step @ item_probabilities)).T
        return torch.where(scores > 0, scores, self.fallback_scores).reshape(-1)
