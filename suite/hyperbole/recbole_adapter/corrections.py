"""Corrections to RecBole's models, applied to the classes themselves so that a user's subclass inherits them."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from numpy.typing import ArrayLike
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from hyperbole.recbole_adapter import model_overrides
from hyperbole.recbole_adapter.module_proxy import ModuleProxy
from hyperbole.recbole_adapter.registry import FAULTY_PREDICT_MODELS, LEGACY_CONSTRUCTOR_MODELS, list_recbole_models


@cache
def load_override_modules() -> dict[str, ModuleType]:
    """Import the modules of `model_overrides`, and return them by model name in lower case."""
    names = [module.name for module in pkgutil.iter_modules(model_overrides.__path__)]
    return {name: import_module(f"{model_overrides.__name__}.{name}") for name in names if not name.startswith("_")}


def correct_models() -> None:
    """Patch RecBole's model classes. A second call would wrap methods twice."""
    _replace_legacy_constructors()
    for name, module_name in list_recbole_models().items():
        if name in FAULTY_PREDICT_MODELS:
            _derive_predict(getattr(import_module(module_name), name))
    for module in load_override_modules().values():
        if hasattr(module, "apply_patches"):
            module.apply_patches()


def _make_sparse_tensor(indices: Tensor, values: Tensor, size: torch.Size | None = None) -> Tensor:
    with torch.sparse.check_sparse_tensor_invariants():  # torch 2.11 warns even with `check_invariants=True`.
        if size is None:
            return torch.sparse_coo_tensor(indices, values)
        return torch.sparse_coo_tensor(indices, values, size)


def _make_long_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int64))


def _replace_legacy_constructors() -> None:
    """`torch.sparse.FloatTensor` is deprecated, and `torch.LongTensor` is slow on a list of arrays."""
    sparse_proxy = ModuleProxy(torch.sparse, FloatTensor=_make_sparse_tensor)
    torch_proxy = ModuleProxy(torch, sparse=sparse_proxy, LongTensor=_make_long_tensor)
    for name in LEGACY_CONSTRUCTOR_MODELS:
        vars(import_module(list_recbole_models()[name]))["torch"] = torch_proxy
    vars(import_module("recbole.model.layers"))["torch"] = ModuleProxy(torch, sparse=sparse_proxy)


def _derive_predict(model_class: type[AbstractRecommender]) -> None:
    """Make `predict` select from RecBole's `full_sort_predict`. A subclass's override of that might call `predict`."""
    full_sort_predict = model_class.full_sort_predict

    def predict(self: AbstractRecommender, interaction: Interaction) -> Tensor:
        item_ids = interaction[self.ITEM_ID]
        scores = full_sort_predict(self, interaction).view(len(item_ids), -1)
        return scores.gather(1, item_ids[:, None]).squeeze(1)

    model_class.predict = predict
