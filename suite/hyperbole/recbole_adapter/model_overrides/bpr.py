"""BPR with a fused loss on the CPU."""

from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from torch import Tensor

from hyperbole.ops.losses import FactorisationLoss


class BPR(general.BPR):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID]
        if not user_ids.is_cpu:
            return super().calculate_loss(interaction)
        return FactorisationLoss.apply(
            self.user_embedding.weight,
            self.item_embedding.weight,
            user_ids.numpy(),
            interaction[self.ITEM_ID].numpy(),
            interaction[self.NEG_ITEM_ID].numpy(),
        )
