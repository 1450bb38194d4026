"""CDAE, ranked on logits."""

from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from torch import Tensor

from hyperbole.models.base.general import CountingModel


class CDAE(general.CDAE):
    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        """Return logits, because both values of `out_activation` create ties."""
        user_ids = interaction[self.USER_ID]
        return self.forward(self.get_rating_matrix(user_ids), user_ids).view(-1)

    predict = CountingModel.predict
