"""The cross-entropy loss of SASRec and GRU4Rec."""

from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import SequentialRecommender
from torch import Tensor

from hyperbole.ops.losses import compute_softmax_loss


class BlockwiseSoftmaxMixin(SequentialRecommender):
    """Computes the cross-entropy in blocks, without the [batch_size, n_items] matrix of logits."""

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if self.loss_type != "CE":
            return super().calculate_loss(interaction)
        states = self.forward(interaction[self.ITEM_SEQ], interaction[self.ITEM_SEQ_LEN])
        total_loss = compute_softmax_loss(states, self.item_embedding.weight, interaction[self.POS_ITEM_ID])
        return total_loss / len(states)
