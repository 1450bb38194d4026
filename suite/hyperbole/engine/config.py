"""The specification of one model: its class, its settings and its training settings."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from recbole.model.abstract_recommender import AbstractRecommender

from hyperbole.core.settings import Settings


class TrainingConfig(Settings):
    """The training settings, which every model accepts."""

    epochs: PositiveInt = 100
    train_batch_size: PositiveInt = 2048
    train_negatives: Annotated[int, Field(gt=0, le=1000)] = 1
    learner: Literal["adam", "adamw", "adagrad", "rmsprop", "sgd"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    lr_milestones: list[PositiveInt] = Field(default=[])
    """The epochs after which the learning rate is multiplied by `lr_decay`."""
    lr_decay: PositiveFloat = 0.5
    weight_decay: NonNegativeFloat = 0.0
    stopping_step: NonNegativeInt = 0
    """The number of validations without improvement that stops training. 0 disables early stopping."""
    eval_step: PositiveInt = 1
    mf_epochs: NonNegativeInt = 0
    """The number of BPR pre-training epochs that initialise the embeddings."""
    groups: Literal["users", "average", "least-misery", "most-pleasure"] = "users"
    """How a general model scores a group: as an additional user, or by aggregating its members' scores."""
    domains: Literal["separate", "pooled"] = "separate"
    """Whether a general model is trained once per domain, or once on the rows of both."""


@dataclass(frozen=True)
class ModelSpec:
    """The inputs, besides the data and the seed, that determine a trained model."""

    model: type[AbstractRecommender]
    settings: dict[str, Any]
    """The model's entries in RecBole's `Config`."""
    training: TrainingConfig
