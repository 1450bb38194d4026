"""Patches that let RecBole 1.2 run on current numpy, scipy, pandas and torch."""

from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset, SequentialDataset

from hyperbole.recbole_adapter.corrections import correct_models
from hyperbole.recbole_adapter.module_proxy import ModuleProxy


@cache
def repair_recbole() -> None:
    """Patch RecBole's `Config`, `Dataset`, models and `Trainer`. Call it before using them."""
    repair_models()
    _repair_dataset()
    _repair_checkpoints()


@cache
def repair_models() -> None:
    """Apply the patches that hyperbole's engine also needs."""
    # RecBole uses two aliases that numpy removed, and its `compatibility_settings` raises an error.
    vars(np).update(float=np.float64, str=np.str_)
    Config.compatibility_settings = lambda _: None
    sp.dok_matrix._update = lambda self, entries: self._dict.update(entries)

    # Every sequential model imports SINE, which enables anomaly detection and so slows each backward pass.
    import_module("recbole.model.sequential_recommender.sine")
    torch.autograd.set_detect_anomaly(False)

    correct_models()


class _LegacyFrame(pd.DataFrame):
    """A DataFrame whose columns have the pandas 1 behaviour that RecBole relies on."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return _LegacyFrame

    def __getitem__(self, key: object) -> pd.Series | pd.DataFrame:
        selection = super().__getitem__(key)
        return _LegacyColumn(selection, self) if isinstance(key, str) else selection


class _LegacyColumn(pd.Series):
    def __init__(self, column: pd.Series, frame: pd.DataFrame) -> None:
        super().__init__(column)
        object.__setattr__(self, "frame", frame)

    def agg(self, function: Callable[..., object]) -> object:
        """Apply `len` to each cell, and any other `function` to the whole column."""
        return self.map(len) if function is len else function(self.to_numpy())

    def fillna(self, value: object, inplace: bool = False) -> pd.Series:
        """With `inplace`, also write the filled column to its frame."""
        filled = super().fillna(value)
        if inplace:
            self.frame[self.name] = filled
        return filled


def _read_legacy_frame(*args: object, **kwargs: object) -> pd.DataFrame:
    return _LegacyFrame(pd.read_csv(*args, **kwargs))


def _convert_frames(dataset: Dataset, frame_class: type[pd.DataFrame]) -> None:
    for name in dataset.feat_name_list:
        setattr(dataset, name, frame_class(getattr(dataset, name)))


def _use_legacy_frames(method: Callable[[Dataset], None]) -> Callable[[Dataset], None]:
    @wraps(method)
    def call_method(self: Dataset) -> None:
        _convert_frames(self, _LegacyFrame)
        method(self)
        _convert_frames(self, pd.DataFrame)

    return call_method


def _repair_dataset() -> None:
    for name in ("_remap_ID_all", "_fill_nan", "_normalize", "_discretization"):
        setattr(Dataset, name, _use_legacy_frames(getattr(Dataset, name)))
    SequentialDataset._benchmark_presets = _use_legacy_frames(SequentialDataset._benchmark_presets)
    Dataset._load_feat.__globals__["pd"] = ModuleProxy(pd, read_csv=_read_legacy_frame)


def _repair_checkpoints() -> None:
    """Let RecBole's Trainer load its checkpoints, which hold a pickled Config. Other callers keep `weights_only`."""
    from recbole.trainer import trainer  # Imported late, because it imports TensorBoard.

    trainer.torch = ModuleProxy(torch, load=partial(torch.load, weights_only=False))
