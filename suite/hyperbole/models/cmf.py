"""CMF: collective matrix factorisation (Singh and Gordon, KDD 2008), trained with BPR."""

import torch
from pydantic import NonNegativeFloat
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from hyperbole.models.base.cross_domain import DomainEmbeddingModel
from hyperbole.models.base.general import EmbeddingSettings
from hyperbole.ops.layers import make_embedding_table


class CMFSettings(EmbeddingSettings):
    reg_weight: NonNegativeFloat = 0.06


class CMF(DomainEmbeddingModel):
    """`y = u · i`, with one user table shared by both domains."""

    settings_class = CMFSettings
    settings: CMFSettings

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.users = make_embedding_table(self.n_users, self.settings.embedding_size)
        self.items = make_embedding_table(self.n_items, self.settings.embedding_size)

    def propagate_embeddings(self) -> Tensor:
        return torch.cat([self.users, self.users, self.items])
