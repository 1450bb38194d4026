"""Ranking on logits, for models that end with a sigmoid."""

from collections.abc import Callable, Mapping, Sequence

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _IdentitySigmoidMode(TorchFunctionMode):
    """Replaces `torch.sigmoid` with the identity."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if function is torch.sigmoid:
            return args[0]
        return function(*args, **(kwargs or {}))


class LogitScoresMixin(GeneralRecommender):
    """Skips the sigmoid, which saturates and creates ties. The model's only sigmoid must be on its score."""

    def predict(self, interaction: Interaction) -> Tensor:
        with _IdentitySigmoidMode():
            return super().predict(interaction)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        with _IdentitySigmoidMode():
            return super().full_sort_predict(interaction)
