"""EASE without the dense item-item weight matrix."""

import numpy as np
import scipy.linalg
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model import general_recommender as general
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor, nn

from hyperbole.core.typing import Array
from hyperbole.models.base.general import CountingModel, build_training_matrix

_ITEM_CHUNK_SIZE = 1024


class EASE(general.EASE):
    """Scores `X B = X - X P / diag(P)`, for `P = (XᵀX + λI)⁻¹`.

    With fewer users than items it inverts `K = X Xᵀ + λI`. By Woodbury's identity, `P = (I - Xᵀ K⁻¹ X) / λ` and
    `X P = K⁻¹ X`.
    """

    def __init__(self, config: Config, dataset: Dataset) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        self.dummy_param = nn.Parameter(torch.zeros(1))
        self.training_matrix = build_training_matrix(dataset)
        self.uses_user_gram = self.n_users < self.n_items
        reg_weight = config["reg_weight"]
        factor = self.training_matrix if self.uses_user_gram else self.training_matrix.T.tocsr()
        gram = (factor @ factor.T).toarray(order="F")
        gram[np.diag_indices_from(gram)] += reg_weight
        self.inverse_gram = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False).T
        if self.uses_user_gram:
            self.precision_diagonal = (1 - self._compute_leverages()) / reg_weight
        else:
            self.precision_diagonal = self.inverse_gram.diagonal()

    def _compute_leverages(self) -> Array:
        """Return `diag(Xᵀ K⁻¹ X)`."""
        item_rows = self.training_matrix.T.tocsr()
        leverages = []
        for start in range(0, self.n_items, _ITEM_CHUNK_SIZE):
            chunk = item_rows[start : start + _ITEM_CHUNK_SIZE]
            leverages.append((chunk * (chunk @ self.inverse_gram)).sum(axis=1))
        return np.concatenate(leverages)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        user_ids = interaction[self.USER_ID].cpu().numpy()
        user_rows = self.training_matrix[user_ids]
        if self.uses_user_gram:
            product = self.inverse_gram[user_ids] @ self.training_matrix
        else:
            product = user_rows @ self.inverse_gram
        scores = user_rows.toarray() - product / self.precision_diagonal
        return torch.from_numpy(scores).float().reshape(-1)

    predict = CountingModel.predict
