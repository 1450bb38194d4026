"""Base classes of the two-domain models."""

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor

from hyperbole.data.interactions import Rows
from hyperbole.models.base.general import DOMAIN, GeneralModel, build_training_matrix
from hyperbole.ops.losses import compute_bpr_loss
from hyperbole.ops.negative_sampling import NegativeSampler


class DomainModel(GeneralModel):
    """Stores each item's domain, and restricts each negative to the domain of its positive."""

    tasks = ("domains",)
    item_domain: Tensor
    """0 or 1 for each item."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        item_features = dataset.get_item_feature()
        if DOMAIN not in item_features or set(item_features[DOMAIN][1:].tolist()) != {1, 2}:
            raise ValueError(
                f"{type(self).__name__} requires an item field `domain` of type token with exactly 2 distinct values."
            )
        domain_tokens = item_features[DOMAIN]
        self.register_buffer("item_domain", (domain_tokens - 1).clamp(min=0), persistent=False)
        self.training_matrix = build_training_matrix(dataset)
        user_ids, item_ids = self.training_matrix.nonzero()
        rows = Rows(user_ids.astype("int64"), item_ids.astype("int64"))
        self.negative_sampler = NegativeSampler(rows, self.n_users, domain_tokens.numpy(), self.device)

    def get_triples(self, interaction: Interaction) -> tuple[Tensor, Tensor, Tensor]:
        """Return the user, positive and negative ids.

        RecBole's sampler ignores domains, so a negative outside the domain of its positive is resampled.
        """
        user_ids = interaction[self.USER_ID]
        positive_ids = interaction[self.ITEM_ID]
        negative_ids = interaction[self.NEG_ITEM_ID]
        draw_negatives = self.negative_sampler.make_draw_function(user_ids, positive_ids)
        resampled_ids = draw_negatives(1, None)[0]
        is_same_domain = self.item_domain[negative_ids] == self.item_domain[positive_ids]
        return user_ids, positive_ids, torch.where(is_same_domain, negative_ids, resampled_ids)

    def sum_domain_means(self, losses: Tensor, item_ids: Tensor) -> Tensor:
        """Average `losses` within each domain of `item_ids`, and return the sum of the two means."""
        domains = self.item_domain[item_ids]
        second_domain_count = domains.sum()
        row_counts = torch.where(domains == 1, second_domain_count, len(item_ids) - second_domain_count)
        return (losses / row_counts).sum()


class DomainEmbeddingModel(DomainModel):
    """Scores by inner product, and trains with the sum of both domains' BPR losses and L2, weighted by `reg_weight`."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.reg_weight: float = self.settings.model_dump()["reg_weight"]

    def propagate_embeddings(self) -> Tensor:
        """Return the final embeddings of the users in domain 0, the users in domain 1 and the items, in that order."""
        raise NotImplementedError

    def get_node_ids(self, user_ids: Tensor, *item_ids: Tensor) -> Tensor:
        """Return indices into the final embeddings, of shape [1 + len(item_ids), batch_size].

        The domain of `item_ids[0]` selects the user's embedding.
        """
        user_nodes = user_ids + self.item_domain[item_ids[0]] * self.n_users
        item_nodes = [ids + 2 * self.n_users for ids in item_ids]
        return torch.stack([user_nodes, *item_nodes])

    def embed_triples(self, node_ids: Tensor) -> Tensor:
        """Return [3, batch_size, d] embeddings for the user, positive and negative `node_ids` of a training batch."""
        return self.propagate_embeddings()[node_ids]

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        user_ids, positive_ids, negative_ids = self.get_triples(interaction)
        triples = self.embed_triples(self.get_node_ids(user_ids, positive_ids, negative_ids))
        losses = compute_bpr_loss(triples, self.reg_weight)
        return self.sum_domain_means(losses, positive_ids)

    def predict(self, interaction: Interaction) -> Tensor:
        embeddings = self.get_cached_output(self.propagate_embeddings)
        users, items = embeddings[self.get_node_ids(interaction[self.USER_ID], interaction[self.ITEM_ID])]
        return (users * items).sum(dim=1)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        embeddings = self.get_cached_output(self.propagate_embeddings)
        *user_tables, items = embeddings.split([self.n_users, self.n_users, self.n_items])
        scores = [table[interaction[self.USER_ID]] @ items.T for table in user_tables]
        return torch.where(self.item_domain == 0, scores[0], scores[1]).view(-1)
