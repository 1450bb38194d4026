"""A correction to ENMF, which RecBole trains with each padding position of a history as a positive item."""

from functools import wraps

from recbole.model.general_recommender import enmf
from torch import Tensor


def apply_patches() -> None:
    original_forward = enmf.ENMF.forward

    @wraps(original_forward)
    def compute_masked_scores(self: enmf.ENMF, user: Tensor) -> Tensor:
        return original_forward(self, user) * (self.history_item_matrix[user] != 0)

    enmf.ENMF.forward = compute_masked_scores
