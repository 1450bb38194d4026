"""Change detection and copying for the Python attributes and buffers of a model."""

import random
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_BASE_MODULE_ATTRIBUTES = set(vars(nn.Module()))
_SERIALIZABLE_LEAF_TYPES = (type(None), bool, int, float, str, Tensor)
_MAX_COMPARED_ELEMENTS = 10_000
"""A larger container is compared by identity and length only."""


def is_serializable(value: object) -> bool:
    """Return whether `torch.load(weights_only=True)` can restore `value`."""
    if type(value) is dict:
        return is_serializable(list(value.items()))
    if type(value) is list or type(value) is tuple:
        return all(map(is_serializable, value))
    return type(value) in _SERIALIZABLE_LEAF_TYPES


class ModuleSnapshot:
    """The attributes and buffers of a model's modules at one time, by dotted name.

    Tensors are compared by identity. With `tracks_writes`, an in-place write also counts as a change.
    """

    def __init__(self, model: nn.Module, tracks_writes: bool = False) -> None:
        self.tracks_writes = tracks_writes
        self._references: list[object] = []
        self.values: dict[str, object] = {}
        for path, module in model.named_modules():
            for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]:
                if name not in _BASE_MODULE_ATTRIBUTES:
                    self.values[f"{path}.{name}"] = value
        self.fingerprints = {name: self._compute_fingerprint(value) for name, value in self.values.items()}

    def _compute_fingerprint(self, value: object) -> object:
        """Return a comparable object that changes when `value` does."""
        self._references.append(value)  # Prevents the reuse of `id(value)`.
        match value:
            case None | bool() | int() | float() | str() | np.generic():
                return repr(value)
            case dict() | list() | tuple() | set() if len(value) > _MAX_COMPARED_ELEMENTS:
                return id(value), len(value)
            case dict():
                return [(key, self._compute_fingerprint(element)) for key, element in value.items()]
            case list() | tuple() | set():
                return [self._compute_fingerprint(element) for element in value]
            case np.ndarray() if value.size <= _MAX_COMPARED_ELEMENTS:
                return value.tobytes()
            case np.random.Generator():
                return repr(value.bit_generator.state)
            case np.random.RandomState() | random.Random():
                return repr(value.__getstate__())
            case torch.Generator():
                return value.get_state().tolist()
        version = value._version if self.tracks_writes and type(value) is Tensor else 0
        return id(value), version

    def list_changes_since(self, previous: "ModuleSnapshot") -> list[str]:
        """Return the names of the attributes that were added, removed or changed after `previous`."""
        names = self.fingerprints | previous.fingerprints
        return [name for name in names if self.fingerprints.get(name) != previous.fingerprints.get(name)]


def copy_tensors[T](value: T) -> T:
    """Return `value` with each tensor in its lists, tuples and dictionaries cloned."""
    return tree_map_only(Tensor, _clone_tensor, value)


def _clone_tensor(tensor: Tensor) -> Tensor:
    clone = tensor.detach().clone()
    return nn.Parameter(clone, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else clone


def copy_attributes(model: nn.Module) -> dict[str, object]:
    """Return copies of the attributes that are serializable or numpy arrays, by dotted name."""
    copies: dict[str, object] = {}
    for name, value in ModuleSnapshot(model).values.items():
        if isinstance(value, np.ndarray):
            copies[name] = value.copy()
        elif is_serializable(value):
            copies[name] = copy_tensors(value)
    return copies


def set_attributes(model: nn.Module, values: Mapping[str, object]) -> None:
    """Assign `values` to the attributes of `model` and its submodules, by dotted name."""
    for dotted_name, value in values.items():
        path, _, name = dotted_name.rpartition(".")
        setattr(model.get_submodule(path), name, value)
