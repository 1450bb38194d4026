"""A correction to HGN's BPR loss, in which RecBole scores negatives with the input embeddings that no ranking uses."""

from functools import wraps

from recbole.data.interaction import Interaction
from recbole.model import sequential_recommender as sequential
from torch import Tensor


def _compute_bpr_loss(model: sequential.HGN, interaction: Interaction) -> Tensor:
    histories = interaction[model.ITEM_SEQ]
    user_ids = interaction[model.USER_ID]
    states = model.forward(histories, user_ids)
    positives = model.item_embedding_for_prediction(interaction[model.POS_ITEM_ID])
    negatives = model.item_embedding_for_prediction(interaction[model.NEG_ITEM_ID])
    loss = model.loss_fct((states * positives).sum(dim=-1), (states * negatives).sum(dim=-1))
    return loss + model.reg_loss(model.user_embedding(user_ids), positives, model.item_embedding(histories))


def apply_patches() -> None:
    original_method = sequential.HGN.calculate_loss

    @wraps(original_method)
    def calculate_loss(self: sequential.HGN, interaction: Interaction) -> Tensor:
        if self.loss_type == "BPR":
            return _compute_bpr_loss(self, interaction)
        return original_method(self, interaction)

    sequential.HGN.calculate_loss = calculate_loss
