"""A correction to SHAN's full ranking."""

from recbole.data.interaction import Interaction
from recbole.model import sequential_recommender as sequential
from torch import Tensor


def _score_all_items(self: sequential.SHAN, interaction: Interaction) -> Tensor:
    """RecBole's `full_sort_predict` reads `ITEM_SEQ`, but the model trains on `INVERSE_ITEM_SEQ`."""
    states = self.forward(interaction[self.INVERSE_ITEM_SEQ], interaction[self.USER_ID])
    return states @ self.item_embedding.weight.T


def apply_patches() -> None:
    sequential.SHAN.full_sort_predict = _score_all_items
