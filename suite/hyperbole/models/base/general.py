"""Extensions of RecBole's base classes: typed settings, an evaluation cache and inner-product scoring."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, cast

import scipy.sparse as sp
import torch
from pydantic import NonNegativeFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType
from torch import Tensor, nn

from hyperbole.core.settings import Settings
from hyperbole.ops.losses import compute_bpr_loss
from hyperbole.ops.sparse import binarize_matrix

NodeIndex = Tensor | slice
ALL_NODES = slice(None)
MEMBERS = "members"
"""The user field that lists a group's members."""
DOMAIN = "domain"
"""The item field that holds an item's domain."""


class Model(nn.Module):
    """A mixin with typed settings and an evaluation cache. It must precede RecBole's base class in the bases."""

    settings_class: ClassVar[type[Settings]] = Settings
    training_defaults: ClassVar[Mapping[str, float]] = {}
    """Default values of the training settings that a study omits."""
    tasks: ClassVar[tuple[str, ...]] = ("general",)
    """The tasks that the model supports natively: `general`, `groups` or `domains`."""
    settings: Settings
    device: torch.device
    n_items: int
    USER_ID: str
    ITEM_ID: str
    NEG_ITEM_ID: str
    full_sort_predict: Callable[..., Tensor]

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        raw_settings = {key: config[key] for key in self.settings_class.model_fields if config[key] is not None}
        self.settings = self.settings_class.from_mapping(raw_settings, type(self).__name__)
        self._evaluation_cache: dict[str, object] = {}

    def train(self, mode: bool = True) -> Self:
        self._evaluation_cache.clear()
        return super().train(mode)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._evaluation_cache.clear()
        return super().load_state_dict(*args, **kwargs)

    def get_cached_output[T](self, method: Callable[[], T]) -> T:
        """Return `method()`, which must depend only on the weights. It is cached in eval mode under `no_grad`."""
        if self.training or torch.is_grad_enabled():
            return method()
        if method.__name__ not in self._evaluation_cache:
            self._evaluation_cache[method.__name__] = method()
        return cast(T, self._evaluation_cache[method.__name__])


class GeneralModel(Model, GeneralRecommender):
    """A non-sequential model with pairwise training batches."""

    input_type = InputType.PAIRWISE
    n_users: int


class CountingModel(GeneralModel):
    """A model that requires no training. Subclasses define `full_sort_predict`."""

    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.unused = nn.Parameter(torch.zeros(1))  # RecBole's optimiser requires at least one parameter.

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return self.unused.sum() * 0

    def predict(self, interaction: Interaction) -> Tensor:
        user_ids, row_indices = torch.unique(interaction[self.USER_ID], return_inverse=True)
        scores = self.full_sort_predict({self.USER_ID: user_ids})
        scores = scores.view(len(user_ids), -1).to(user_ids.device)
        return scores[row_indices, interaction[self.ITEM_ID]]


class EmbeddingSettings(Settings):
    embedding_size: PositiveInt = 64
    reg_weight: NonNegativeFloat = 1e-5
    """The weight of the L2 term on the batch's final embeddings."""


class InnerProductModel(GeneralModel):
    """Scores by the inner product of final embeddings, and trains with BPR and L2."""

    settings: EmbeddingSettings

    def propagate_embeddings(self, node_ids: NodeIndex = ALL_NODES) -> Tensor:
        """Return the final embeddings, of shape [node_count, d].

        Args:
            node_ids: Indices into the joint table, in which item `i` has the index `n_users + i`.
        """
        raise NotImplementedError

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        positive_nodes = interaction[self.ITEM_ID] + self.n_users
        negative_nodes = interaction[self.NEG_ITEM_ID] + self.n_users
        node_ids = torch.stack([interaction[self.USER_ID], positive_nodes, negative_nodes])
        # Evaluate the last layer on the batch or on the whole table, whichever has fewer rows.
        if node_ids.numel() < self.n_users + self.n_items:
            triples = self.propagate_embeddings(node_ids.flatten()).unflatten(0, node_ids.shape)
        else:
            triples = self.propagate_embeddings()[node_ids]
        return compute_bpr_loss(triples, self.settings.reg_weight).mean()

    def predict(self, interaction: Interaction) -> Tensor:
        embeddings = self.get_cached_output(self.propagate_embeddings)
        users = embeddings[interaction[self.USER_ID]]
        items = embeddings[interaction[self.ITEM_ID] + self.n_users]
        return (users * items).sum(dim=1)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        embeddings = self.get_cached_output(self.propagate_embeddings)
        users = embeddings[interaction[self.USER_ID]]
        items = embeddings[self.n_users :]
        return (users @ items.T).view(-1)


def build_training_matrix(dataset: Dataset) -> sp.csr_array:
    """Return the binary matrix R of shape [n_users, n_items], with 1 for each training pair of `dataset`."""
    return binarize_matrix(dataset.inter_matrix(form="csr"))


def get_group_members(config: Config, dataset: Dataset) -> Tensor | None:
    """Return the zero-padded member ids, of shape [n_users, max_group_size], or None if `dataset` has no groups.

    Raises:
        ValueError: If `config` does not declare `members` as an alias of the user id.
    """
    user_features = dataset.get_user_feature()
    if MEMBERS not in user_features:
        return None
    aliases = config["alias_of_user_id"]
    if MEMBERS not in (aliases or ()):
        raise ValueError(
            f"alias_of_user_id = {aliases!r} lacks {MEMBERS!r}, so member ids would not match user ids. "
            f"Set alias_of_user_id = [{MEMBERS!r}]."
        )
    return user_features[MEMBERS]
