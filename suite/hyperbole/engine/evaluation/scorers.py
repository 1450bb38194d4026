"""Scorers: the interface, a RecBole model's scores, and their aggregation over a group's members."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from hyperbole.data.interactions import Rows
from hyperbole.engine.op_overrides import OpOverrideMode
from hyperbole.recbole_adapter.config import ITEM, USER
from hyperbole.recbole_adapter.dataset import build_member_table
from hyperbole.recbole_adapter.model_traits import get_model_traits
from hyperbole.recbole_adapter.registry import Optimization

Fields = dict[str, Tensor]
QUERY = "query"
"""The field with each query's index."""
_PAIR_CHUNK_SIZE = {"cpu": 2**12, "cuda": 2**18}
_MIN_GROUP_CHUNK_SIZE = 8
_REDUCTIONS = {"average": "mean", "least-misery": "amin", "most-pleasure": "amax"}


@dataclass(eq=False)
class Scorer:
    """Base class of the score sources that `Evaluator` accepts."""

    device: torch.device
    n_users: int
    n_items: int
    history_length: int | None = None
    """The width of the history fields that the scorer requires. None if it requires no history."""

    def score_all_items(self, query_fields: Fields) -> Tensor:
        """Return scores of shape [queries, n_items], in which column 0 is the padding item."""
        raise NotImplementedError

    def score_listed_items(self, query_fields: Fields, items: Tensor) -> Tensor:
        """Return the scores of `items`, of shape [queries, candidates]."""
        return self.score_all_items(query_fields).gather(1, items)


class ModelScorer(Scorer):
    """Scores a model in evaluation mode with `full_sort_predict` or `predict`, whichever is cheaper."""

    def __init__(self, model: AbstractRecommender, config: Config, dataset: Dataset) -> None:
        self.traits = get_model_traits(type(model))
        history_length = config["MAX_ITEM_LIST_LENGTH"] if self.traits.is_sequential else None
        super().__init__(config["device"], dataset.user_num, dataset.item_num, history_length)
        self.model = model
        self.dataset = dataset
        uses_overrides = Optimization.OPERATOR_OVERRIDES in self.traits.optimizations and self.device.type == "cpu"
        self.op_overrides = OpOverrideMode() if uses_overrides else nullcontext()
        self.transform = construct_transform(config)
        self.prefers_pairs = self.traits.scores_pairs
        """Whether `predict` on a short candidate list is cheaper than scoring all items."""

    def call_model[T](self, method: Callable[[Interaction], T], batch: Interaction) -> T:
        """Call the model's `method` on `batch`, with its `transform` setting and the operator overrides applied."""
        if Optimization.OPERATOR_OVERRIDES not in self.traits.optimizations:
            # The fields are views of the engine's tensors, and an unverified model may modify them in place.
            batch = Interaction({name: values.clone() for name, values in batch.interaction.items()})
        batch = self.transform(self.dataset, batch)
        with self.op_overrides:
            return method(batch)

    def score_all_items(self, query_fields: Fields) -> Tensor:
        if self.history_length is not None:
            # Some models also compute a loss when predicting, and require a target item. They get the padding item.
            return self._predict_all_items(query_fields | {ITEM: torch.zeros_like(query_fields[USER])})
        users, user_indices = torch.unique_consecutive(query_fields[USER], return_inverse=True)
        scores = self._predict_all_items({USER: users})
        return scores if len(users) == len(user_indices) else scores[user_indices]

    def score_listed_items(self, query_fields: Fields, items: Tensor) -> Tensor:
        if self.prefers_pairs:
            return self.score_pairs(query_fields, items)
        return super().score_listed_items(query_fields, items)

    def score_pairs(self, query_fields: Fields, items: Tensor) -> Tensor:
        """Return the scores of `items`, of shape [queries, candidates], from the model's `predict`."""
        chunk_scores = []
        pair_indices = torch.arange(items.numel(), device=self.device)
        for chunk in pair_indices.split(_PAIR_CHUNK_SIZE[self.device.type]):
            rows = chunk // items.shape[1]
            columns = chunk % items.shape[1]
            fields = {name: values[rows] for name, values in query_fields.items()}
            fields[ITEM] = items[rows, columns]
            chunk_scores.append(self.call_model(self.model.predict, Interaction(fields)).reshape(-1))
        scores = torch.cat(chunk_scores).to(self.device)
        return _to_floating_point(scores).view(items.shape)

    def _predict_all_items(self, query_fields: Fields) -> Tensor:
        """Call `full_sort_predict`, or `predict` on every item if the model does not implement it."""
        query_count = len(query_fields[USER])
        try:
            scores = self.call_model(self.model.full_sort_predict, Interaction(query_fields))
        except NotImplementedError:
            self.prefers_pairs = True
            all_items = torch.arange(self.n_items, device=self.device).expand(query_count, -1)
            return self.score_pairs(query_fields, all_items)
        return _to_floating_point(scores.to(self.device)).reshape(query_count, self.n_items)


def _to_floating_point(scores: Tensor) -> Tensor:
    """Convert integer scores to float64, because the evaluator masks items with -inf."""
    return scores if scores.is_floating_point() else scores.double()


class MemberScorer(Scorer):
    """Aggregates the raw scores of each group's members. An individual user is treated as a group of one."""

    def __init__(self, user_scorer: ModelScorer, members: Rows, strategy: str) -> None:
        super().__init__(user_scorer.device, user_scorer.n_users, user_scorer.n_items)
        self.user_scorer = user_scorer
        self.reduction = _REDUCTIONS[strategy]
        member_table = build_member_table(members, self.n_users)
        first_members = member_table[:, 0]
        member_table[:, 0] = torch.where(first_members > 0, first_members, torch.arange(self.n_users))
        self.member_table = member_table.to(self.device)

    def score_all_items(self, query_fields: Fields) -> Tensor:
        groups, group_indices = torch.unique_consecutive(query_fields[USER], return_inverse=True)
        # Limit the memory of the members' scores to about that of the result.
        chunk_size = max(len(group_indices) // self.member_table.shape[1], _MIN_GROUP_CHUNK_SIZE)
        chunk_scores = []
        for chunk in groups.split(chunk_size):
            rows, users = self._list_members(chunk)
            chunk_scores.append(
                self._aggregate_scores(self.user_scorer.score_all_items({USER: users}), rows, len(chunk))
            )
        return torch.cat(chunk_scores)[group_indices]

    def score_listed_items(self, query_fields: Fields, items: Tensor) -> Tensor:
        if not self.user_scorer.prefers_pairs:
            return super().score_listed_items(query_fields, items)
        rows, users = self._list_members(query_fields[USER])
        member_scores = self.user_scorer.score_pairs({USER: users}, items[rows])
        return self._aggregate_scores(member_scores, rows, len(items))

    def _list_members(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Return each membership's index into `groups`, and its user."""
        members = self.member_table[groups]
        rows, columns = members.nonzero(as_tuple=True)
        return rows, members[rows, columns]

    def _aggregate_scores(self, member_scores: Tensor, rows: Tensor, group_count: int) -> Tensor:
        group_scores = member_scores.new_zeros(group_count, member_scores.shape[1])
        index = rows[:, None].expand_as(member_scores)
        return group_scores.scatter_reduce_(0, index, member_scores, self.reduction, include_self=False)
