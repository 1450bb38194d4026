"""RecBole's Dataset, built in memory from training rows."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from hyperbole.core.typing import Array
from hyperbole.data.interactions import PADDING, Ids, Rows, pad_rows
from hyperbole.models.base.general import DOMAIN, MEMBERS
from hyperbole.recbole_adapter.config import ITEM, ITEM_LIST, TIME, USER


class _LazyTokenIndex(Mapping[str, int]):
    """Maps each token to its index in `tokens`. The dictionary is built on first access."""

    def __init__(self, tokens: Array) -> None:
        self._tokens = tokens

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self._tokens)}

    def __getitem__(self, token: str) -> int:
        return self._indices[token]

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class TrainingDataset(Dataset):
    """The only data that a model can read: the training `rows` and the `ids`. It performs no file I/O."""

    def __init__(self, config: Config, ids: Ids, rows: Rows) -> None:
        super().__init__(config)
        # `torch.tensor` copies, so a model that modifies its data cannot affect another run.
        columns = {USER: torch.tensor(rows.user), ITEM: torch.tensor(rows.item)}
        self._add_token_field(USER, FeatureType.TOKEN, FeatureSource.USER_ID, ids.users)
        self._add_token_field(ITEM, FeatureType.TOKEN, FeatureSource.ITEM_ID, ids.items)
        self.field2seqlen[ITEM_LIST] = config["MAX_ITEM_LIST_LENGTH"]
        if rows.time is not None:
            columns[TIME] = torch.tensor(rows.time)  # float64, because RecBole's float32 would round timestamps.
            self.set_field_property(TIME, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
        self.inter_feat = Interaction(columns)
        self.user_feat = None
        self.item_feat = None

        if ids.members is not None:
            members = build_member_table(ids.members, len(ids.users))
            self.user_feat = Interaction({USER: torch.arange(len(ids.users)), MEMBERS: members})
            self._add_token_field(MEMBERS, FeatureType.TOKEN_SEQ, FeatureSource.USER, ids.users, members.shape[1])
        if ids.task == "domains":
            item_domains = torch.from_numpy(ids.item_domain)
            self.item_feat = Interaction({ITEM: torch.arange(len(ids.items)), DOMAIN: item_domains})
            domain_names = np.array([PADDING, *(target.name for target in ids.targets)])
            self._add_token_field(DOMAIN, FeatureType.TOKEN, FeatureSource.ITEM, domain_names)
        self.feat_name_list = self._build_feat_name_list()

    def _from_scratch(self) -> None:
        """Initialise the field tables, and skip RecBole's loading and filtering."""
        self._get_preset()
        self._get_field_from_config()

    def _add_token_field(
        self, field: str, field_type: FeatureType, source: FeatureSource, tokens: Array, length: int = 1
    ) -> None:
        self.set_field_property(field, field_type, source, length)
        self.field2id_token[field] = tokens
        self.field2token_id[field] = _LazyTokenIndex(tokens)


def build_member_table(members: Rows, user_count: int) -> torch.Tensor:
    """Return each group's member ids, of shape [user_count, largest group size] and padded with 0."""
    group_sizes = np.bincount(members.user, minlength=user_count)
    return torch.from_numpy(pad_rows(members.item, group_sizes))
